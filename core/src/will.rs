//! What root leaves to the reaper, a small process that outlives the step. The last will that it reads counts.

use crate::kernel::process::Stat;
use crate::records::site_log::LogLine;
use crate::units::Pid;
use rustix::process::{self, Signal};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Will {
    pub recorder: Option<Group>,
    /// Whether the recorder may go on with a retry.
    pub lingers: bool,
    pub cgroup: Option<PathBuf>,
    pub log: Option<(PathBuf, LogLine)>,
}

/// A recorder and its commands. The process that root started for it has given the group its pid.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Group {
    pid: Pid,
    start_ticks: u64,
}

impl Group {
    pub fn of(pid: Pid) -> Self {
        Self { pid, start_ticks: Stat::read(pid).map_or(0, |stat| stat.start_ticks) }
    }

    pub fn signal(self, signal: Signal) {
        crate::kernel::process::signal(self.pid, self.start_ticks, signal);
        self.id().map(|id| process::kill_process_group(id, signal));
    }

    pub fn is_alive(self) -> bool {
        self.id().is_some_and(|id| process::test_kill_process_group(id).is_ok())
    }

    /// While the group has a member, its id cannot become a new process's.
    fn id(self) -> Option<process::Pid> {
        let is_a_strangers = Stat::read(self.pid).is_some_and(|stat| stat.start_ticks != self.start_ticks);
        process::Pid::from_raw(self.pid.0).filter(|_| !is_a_strangers)
    }
}
