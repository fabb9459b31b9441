//! What is asked of any vendor's driver. Every call can hang.

use memprofile_core::units::{Bytes, Pid};

/// The processes on a device, each with its size where the driver gives one.
pub type Listing = Vec<(Pid, Option<Bytes>)>;

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    pub uuid: String,
    pub name: String,
    pub total: Option<Bytes>,
    /// Its place among the driver's whole GPUs, in the order of their bus. `None` for a MIG instance.
    pub index: Option<usize>,
    /// The number of its file in `/dev`.
    pub minor: Option<u32>,
}

pub trait Device {
    /// By all processes, of whatever job. This is cheap.
    fn in_use(&mut self) -> Option<Bytes>;

    /// This is dear. An error is the driver's reason.
    fn processes(&mut self) -> Result<Listing, String>;

    /// The kinds of process that have lists of their own, each as dear as the first.
    fn rarer_processes(&mut self) -> Listing {
        Vec::new()
    }

    /// The most that a process ever held, where the driver keeps that.
    fn most_held_by(&mut self, _: Pid) -> Option<Bytes> {
        None
    }
}

/// One driver's devices.
#[derive(Default)]
pub struct Found {
    pub devices: Vec<(Identity, Box<dyn Device>)>,
    /// Why some or all are missing.
    pub problem: Option<String>,
}

/// A process that is in both lists counts once.
pub fn merge(listing: &mut Listing, more: Listing) {
    for (pid, size) in more {
        match listing.iter_mut().find(|(known, _)| *known == pid) {
            Some((_, known)) => *known = size.max(*known),
            None => listing.push((pid, size)),
        }
    }
}
