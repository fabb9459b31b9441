//! Asks the kernel whether single pages are resident.

use super::attribution::census::Page;
use memprofile_core::units::Pid;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// It stays bound to the address space for which it was opened.
pub struct Pagemap(File);

impl Pagemap {
    pub fn open(pid: Pid) -> Option<Self> {
        File::open(format!("/proc/{pid}/pagemap")).ok().map(Self)
    }

    /// `None` after an exec or an exit.
    pub fn page(&self, address: u64) -> Option<Page> {
        let mut entry = [0; 8];
        self.0.read_exact_at(&mut entry, address / rustix::param::page_size() as u64 * 8).ok()?;
        let bit = |number: u32| u64::from_ne_bytes(entry) >> number & 1 == 1;
        let (is_present, is_swapped, is_file, is_exclusive) = (bit(63), bit(62), bit(61), bit(56));
        Some(match () {
            () if !is_present && !is_swapped => Page::Absent,
            () if is_file => Page::File,
            () if is_exclusive => Page::Exclusive,
            () => Page::Shared,
        })
    }
}
