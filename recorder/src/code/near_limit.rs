//! Whether the job is so near its limit that a long read of a process could last into a kill.
//!
//! A read keeps the process's memory alive. If a victim exits meanwhile, its parent wakes in a job that is still full, and
//! the parent's next allocation makes the kernel kill another process.

use super::clock::SECOND;
use memprofile_core::kernel::hierarchy::Position;
use memprofile_core::sampler::Surroundings;
use memprofile_core::track::headroom::Headroom;
use memprofile_core::units::Pid;

pub struct NearLimit {
    cgroups: Surroundings,
    headroom: Headroom,
}

impl NearLimit {
    /// `None` if its cgroup cannot be found.
    pub fn of(pid: Pid) -> Option<Self> {
        Position::of(pid).map(|position| Self::at(&position))
    }

    pub fn at(position: &Position) -> Self {
        Self { cgroups: Surroundings::of(position), headroom: Headroom::default() }
    }

    /// By the sampler's rule, so a job that lives near its limit is still read.
    pub fn may_kill_soon(&mut self, now: u64) -> bool {
        !self.headroom.permits(now as f64 / SECOND as f64, self.cgroups.room(), false)
    }
}
