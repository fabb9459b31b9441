//! The kills of the job that this process is in, as the kernel counts them on this node.

use memprofile_core::kernel::cgroup::{Cgroup, Version};
use memprofile_core::kernel::hierarchy::Position;
use memprofile_core::requests::Request;
use memprofile_core::units::Pid;

#[derive(Clone, Copy)]
pub struct Counted {
    pub kills: u64,
    /// False when a step that has ended may have had kills that are not among these.
    pub covers_ended_steps: bool,
}

impl Counted {
    pub fn now() -> Option<Self> {
        let of_recorder = Request::Count.send().and_then(Result::ok);
        let Some(cgroups) = Position::of(Pid::own()).and_then(|position| position.step()) else {
            return of_recorder.map(|kills| Self { kills, covers_ended_steps: true });
        };
        let kills = cgroups.job.oom_kills().max(of_recorder)?;
        let covers_ended_steps = cgroups.job.version == Version::V2 || !has_lost_a_child(&cgroups.job);
        Some(Self { kills, covers_ended_steps })
    }
}

/// On v1 a cgroup takes its count of kills with it, but its page faults stay in its parent's total.
fn has_lost_a_child(job: &Cgroup) -> bool {
    let faults = |cgroup: &Cgroup, key: &str| {
        let stat = std::fs::read_to_string(cgroup.path.join("memory.stat")).ok()?;
        stat.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok())
    };
    // The total is read first, so that faults in the meantime cannot look like a lost child's.
    let total = faults(job, "total_pgfault ");
    total > Some(job.subtree().iter().filter_map(|cgroup| faults(cgroup, "pgfault ")).sum())
}
