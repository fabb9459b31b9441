//! What differs between slurmstepd and `memprofile run`.

use crate::destination::Destination;
use crate::kernel::hierarchy::StepCgroups;
use crate::records::End;
use crate::step_info::StepInfo;
use crate::time::Time;
use crate::track::Signal;
use crate::track::sample::{Opening, Sample};
use crate::units::Bytes;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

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

    /// The step's tasks have ended, and the last samples are about to be taken.
    fn rouse_recorder(&mut self) {}

    /// Gives a link if a new recorder is to hear of the end.
    fn ended(&mut self, at: Time, info: &StepInfo, end: &End) -> Option<UnixStream>;

    /// After the end: until when to wait for the recorder before asking again. `None` lets the step go.
    fn next_timeout(&mut self) -> Option<Time>;

    /// For how long after its end the step would wait, as things stand.
    fn patience(&self) -> Duration;

    /// Called after each sample, with the room that was left under the nearest limit.
    fn sampled(&mut self, _opening: &Opening, _sample: &Sample, _room: Option<Bytes>) {}

    fn heard(&mut self, _signal: Signal) {}

    /// Called last, also when sampling has failed.
    fn finish(&mut self, _info: &StepInfo, _has_failed: bool) {}
}
