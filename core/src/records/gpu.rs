//! The step's share of its GPUs' memory. Nothing here tells of another job's processes or memory.

use crate::stored;
use crate::units::{Bytes, Pid};

/// Eight GPUs of seven MIG instances each, and some to spare.
pub const MOST_GPUS: usize = 64;
const MOST_IN_A_ROW: usize = 16;

stored! {
    pub struct Gpus {
        /// Those that the step was given or used. Later records only add to their end.
        pub devices: Vec<Gpu>,
        /// The most that each of the largest processes held on all devices together.
        pub processes: Vec<(Pid, Bytes)>,
        /// How much of the step's time the drivers answered for.
        pub watched_seconds: f64,
    }

    /// A whole GPU, or a MIG instance.
    pub struct Gpu {
        pub uuid: String,
        pub name: String,
        pub total_bytes: Option<Bytes>,
        /// The most that the step's processes were seen to hold on it. Null where the driver gave no figure.
        pub peak_bytes: Option<Bytes>,
        /// Whether a figure was missing at some time, so that the peak may have been higher.
        pub has_gaps: bool,
        pub was_given: bool,
        /// Whether a process of the step was seen on it.
        pub was_used: bool,
        /// Whether processes outside the step were on it when the step last was.
        pub was_shared: bool,
        /// Whether its memory in use is known never to have risen, so that not even an unseen process began there.
        pub stayed_idle: bool,
    }

    /// The most that was held in a row's time.
    pub struct GpuRow {
        /// On each device, in the order of the `gpus` record.
        pub bytes: Vec<Option<Bytes>>,
        /// By the largest processes, on all devices together.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub top: Vec<(Pid, Bytes)>,
    }
}

impl GpuRow {
    pub fn on(&self, device: usize) -> Option<Bytes> {
        *self.bytes.get(device)?
    }

    pub fn sum(&self) -> Option<Bytes> {
        self.bytes.iter().flatten().copied().reduce(|a, b| a + b)
    }

    /// No maximum is lost.
    pub fn absorb(&mut self, next: &Self) {
        let devices = 0..self.bytes.len().max(next.bytes.len());
        self.bytes = devices.map(|device| self.on(device).max(next.on(device))).collect();
        raise_largest(&mut self.top, next.top.iter().copied(), MOST_IN_A_ROW);
    }
}

/// Raises each process's size to at least the new one, and keeps the `most` largest, the largest first.
pub fn raise_largest(
    sizes: &mut Vec<(Pid, Bytes)>,
    new: impl IntoIterator<Item = (Pid, Bytes)>,
    most: usize,
) {
    for (pid, bytes) in new {
        match sizes.iter_mut().find(|(known, _)| *known == pid) {
            Some((_, known)) => *known = bytes.max(*known),
            None => sizes.push((pid, bytes)),
        }
    }
    sizes.sort_by_key(|(pid, bytes)| (std::cmp::Reverse(*bytes), *pid));
    sizes.truncate(most);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_rows_keep_each_devices_and_each_processs_maximum() {
        let mut row = GpuRow { bytes: vec![Some(Bytes(9)), None], top: vec![(Pid(1), Bytes(9))] };
        let top = vec![(Pid(1), Bytes(2)), (Pid(2), Bytes(30))];
        row.absorb(&GpuRow { bytes: vec![Some(Bytes(2)), None, Some(Bytes(30))], top });
        assert_eq!(row.bytes, [Some(Bytes(9)), None, Some(Bytes(30))]);
        assert_eq!(row.top, [(Pid(2), Bytes(30)), (Pid(1), Bytes(9))]);
    }
}
