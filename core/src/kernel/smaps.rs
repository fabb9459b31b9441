//! What only a walk of a process's page tables tells. It takes about 6 ms for each GiB.

use super::file::{fields, read_all};
use crate::units::{Bytes, Pid};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Walk {
    /// What it shares with no other process.
    pub private: Bytes,
    /// Given up with `MADV_FREE` and not written since: still resident, but the kernel may drop it.
    pub lazily_freed: Bytes,
    /// How much it has resident of each shared segment, by the segment's device and inode.
    pub segments: BTreeMap<String, Bytes>,
}

impl Walk {
    /// Only the longer file names the segments.
    pub fn read(pid: Pid, with_segments: bool) -> Option<Self> {
        let name = if with_segments { "smaps" } else { "smaps_rollup" };
        Some(Self::parse(&read_all(format!("/proc/{pid}/{name}")).filter(|text| !text.is_empty())?))
    }

    pub(super) fn parse(text: &[u8]) -> Self {
        let mut walk = Self::default();
        let mut segment = None;
        for line in text.split(|byte| *byte == b'\n') {
            if !line.first().is_some_and(u8::is_ascii_uppercase) {
                segment = shared_segment(line);
            }
            match (fields(line).next(), &segment) {
                (Some((b"Private_Dirty", kib)), _) => walk.private += Bytes::kib(kib),
                (Some((b"LazyFree", kib)), _) => walk.lazily_freed += Bytes::kib(kib),
                (Some((b"Rss", kib @ 1..)), Some(name)) => {
                    *walk.segments.entry(name.clone()).or_default() += Bytes::kib(kib)
                }
                _ => {}
            }
        }
        walk
    }
}

/// From a mapping's first line. Shared memory is never on a block device, whose major number is not 0.
fn shared_segment(line: &[u8]) -> Option<String> {
    let mut words = line.split(|byte| *byte == b' ');
    let (access, device, inode) = (words.nth(1)?, words.nth(1)?, words.next()?);
    (access.ends_with(b"s") && device.starts_with(b"00:"))
        .then(|| format!("{} {}", device.escape_ascii(), inode.escape_ascii()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_shared_memory_makes_a_segment() {
        let walk = Walk::parse(
            b"7f-8f rw-s 0 00:01 41   /memfd:a (deleted)\nRss: 8 kB\nPrivate_Dirty: 4 kB\n\
            8f-9f rw-s 0 fe:00 42   /data\nRss: 16 kB\n\
            9f-af rw-p 0 00:00 0\nRss: 32 kB\nPrivate_Dirty: 2 kB\nLazyFree: 30 kB\n",
        );
        let segments = BTreeMap::from([("00:01 41".to_owned(), Bytes::kib(8))]);
        assert_eq!(walk, Walk { private: Bytes::kib(6), lazily_freed: Bytes::kib(30), segments });
    }
}
