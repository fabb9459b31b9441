//! What attribution reads of a process in `/proc`, apart from its address space.

use memprofile_core::text::from_bytes;
use memprofile_core::units::Pid;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

/// Orders processes by age, and tells apart two that had the same pid.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    start_ticks: u64,
    pid: Pid,
}

impl Identity {
    pub fn of(pid: Pid) -> Option<Self> {
        Stat::read(pid).map(|stat| stat.identity)
    }
}

pub struct Stat {
    pub identity: Identity,
    pub name: String,
    /// Whether it has not executed a program since it was forked.
    pub is_fork: bool,
    pub faults: u64,
    /// The same for processes that were forked from one another.
    pub family: u64,
}

impl Stat {
    /// `None` for a zombie too.
    pub fn read(pid: Pid) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    pub fn of_thread(pid: Pid, tid: i32) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?)
    }

    fn parse(pid: Pid, line: &[u8]) -> Option<Self> {
        const FORKED_WITHOUT_EXEC: u64 = 0x40;
        let (open, close) = (line.iter().position(|c| *c == b'(')?, line.iter().rposition(|c| *c == b')')?);
        let fields: Vec<&str> = str::from_utf8(&line[close + 1..]).ok()?.split_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        (fields.first() != Some(&"Z")).then_some(Self {
            identity: Identity { start_ticks: field(22)?, pid },
            name: from_bytes(line.get(open + 1..close)?),
            is_fork: field(9)? & FORKED_WITHOUT_EXEC != 0,
            faults: field(10)?,
            family: field(28)?,
        })
    }
}

/// Kept open, it is quick to read, and never another process's.
pub struct Status(File);

impl Status {
    pub fn open(pid: Pid) -> Option<Self> {
        File::open(format!("/proc/{pid}/status")).ok().map(Self)
    }

    /// Anonymous, shared and swapped bytes. `None` once it has let go of its memory.
    pub fn resident(&self) -> Option<u64> {
        let mut buffer = [0; 8192];
        let length = self.0.read_at(&mut buffer, 0).ok()?;
        let mut lines = buffer[..length].split(|byte| *byte == b'\n');
        let mut kib = |key: &[u8]| -> Option<u64> {
            let value = lines.find_map(|line| line.strip_prefix(key))?;
            str::from_utf8(value).ok()?.split_whitespace().next()?.parse().ok()
        };
        Some((kib(b"RssAnon:")? + kib(b"RssShmem:")? + kib(b"VmSwap:").unwrap_or(0)) << 10)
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
