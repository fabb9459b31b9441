//! What attribution reads of a process in `/proc`, apart from its address space.

use super::attribution::observation::Size;
use memprofile_core::kernel::file::{Counter, field};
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

/// Where a descriptor stands in its file.
pub fn position(pid: Pid, descriptor: i32) -> Option<u64> {
    field(&fs::read(format!("/proc/{pid}/fdinfo/{descriptor}")).ok()?, "pos")
}

/// The name of its largest open file, if that is at least so large.
pub fn largest_open_file(pid: Pid, least: u64) -> Option<String> {
    let descriptors =
        fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().take(64).map(|entry| entry.path());
    let files =
        descriptors.filter_map(|link| Some((link.metadata().ok().filter(|it| it.is_file())?.len(), link)));
    let (_, link) = files.max().filter(|(size, _)| *size >= least)?;
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

/// A thread's id as it knows it itself, which in a container is not as we do.
pub fn inner_tid(pid: Pid, tid: i32) -> Option<i32> {
    let status = fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?;
    let ids = status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"NSpid:"))?;
    str::from_utf8(ids).ok()?.split_whitespace().last()?.parse().ok()
}
