//! What differs between slurmstepd and `memprofile run`.

use crate::destination::Destination;
use crate::kernel::hierarchy::StepCgroups;
use crate::records::End;
use crate::step_info::StepInfo;
use crate::track::Signal;
use crate::track::sample::{Opening, Sample};
use crate::units::Bytes;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

/// Why there is no recorder to talk to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    NotStarted,
    Died,
}

/// It is called on the sampling thread.
pub trait Host: Send + 'static {
    /// A link to a new recorder, if there is to be one.
    fn recorder(&mut self, loss: Loss, cgroups: Option<&StepCgroups>) -> Option<UnixStream>;

    /// Readable when [`Host::destination`] has an answer.
    fn destination_is_ready(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn destination(&mut self) -> Option<Destination>;

    /// The step has ended, and the recorder is about to be waited for until the deadline.
    fn rouse_recorder(&mut self, _deadline: Instant) {}

    /// Called after each sample, with the room that was left under the nearest limit.
    fn sampled(&mut self, _opening: &Opening, _sample: &Sample, _room: Option<Bytes>) {}

    fn heard(&mut self, _signal: Signal) {}

    /// Called last, with the link to the recorder. `end` is missing if sampling failed.
    fn finish(&mut self, _info: &StepInfo, _end: Option<&End>, _link: Option<UnixStream>) {}
}
