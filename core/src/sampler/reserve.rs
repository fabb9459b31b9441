//! Memory that is held only so that it can be given back.
//!
//! A job that has filled its limit with tmpfs frees almost nothing by dying. What the step's end then allocates in
//! slurmstepd would set off the OOM killer, with slurmstepd as the only victim left.

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

const LENGTH: usize = 768 << 10;

pub struct Reserve(usize);

impl Reserve {
    pub fn take() -> Option<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::POPULATE);
        // SAFETY: the kernel chooses the address, and nothing ever points into the mapping.
        unsafe { mmap_anonymous(std::ptr::null_mut(), LENGTH, access, flags) }
            .ok()
            .map(|address| Self(address as usize))
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        // SAFETY: it is the mapping that `take` made.
        let _ = unsafe { munmap(self.0 as *mut _, LENGTH) };
    }
}
