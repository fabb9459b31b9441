//! What attribution reads of a process in `/proc`, apart from its address space.

use memprofile_core::kernel::file::Counter;
use memprofile_core::kernel::process::{Stat, Status};
use memprofile_core::units::Pid;
use std::fs;
use std::os::unix::fs::MetadataExt;

/// Orders processes by age, and tells apart two that had the same pid.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    start_ticks: u64,
    pid: Pid,
}

impl Identity {
    pub fn new(pid: Pid, stat: &Stat) -> Self {
        Self { start_ticks: stat.start_ticks, pid }
    }

    pub fn of(pid: Pid) -> Option<Self> {
        living(pid).map(|stat| Self::new(pid, &stat))
    }
}

pub fn living(pid: Pid) -> Option<Stat> {
    Stat::read(pid).filter(|stat| stat.state != b'Z')
}

#[derive(Clone, Copy)]
pub struct Size {
    /// Anonymous, shared and swapped bytes.
    pub resident: u64,
    /// Of that, shared memory.
    pub shared: u64,
}

/// Kept open, it is quick to read, and never another process's.
pub struct SizeFile(Counter);

impl SizeFile {
    pub fn open(pid: Pid) -> Option<Self> {
        Counter::open(format!("/proc/{pid}/status")).map(Self)
    }

    /// `None` once it has let go of its memory.
    pub fn read(&self) -> Option<Size> {
        let Status { anon, shmem, swap, .. } = self.0.parse(Status::parse)?;
        Some(Size { resident: (anon + shmem + swap).0, shared: shmem.0 })
    }
}

/// Whether it is this user's and dumpable: otherwise the kernel gives its files to root.
pub fn is_own(pid: Pid) -> bool {
    fs::metadata(format!("/proc/{pid}/stat"))
        .is_ok_and(|about| about.uid() == rustix::process::geteuid().as_raw())
}

/// A thread's id as it knows it itself, which in a container is not as we do.
pub fn inner_tid(pid: Pid, tid: i32) -> Option<i32> {
    let status = fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?;
    let ids = status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"NSpid:"))?;
    str::from_utf8(ids).ok()?.split_whitespace().last()?.parse().ok()
}
