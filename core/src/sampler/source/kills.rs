//! Reads what tells of OOM kills: the kernel's log, a counter, and which limits have run out.

use crate::kernel::cgroup::{Cgroup, Version};
use crate::kernel::hierarchy::{Position, StepCgroups};
use crate::kernel::kmsg::KernelLog;
use crate::kernel::node::{self, VmStat};
use crate::kernel::process::Stat;
use crate::records::LimitHit;
use crate::track::sample::{KillReading, Log, Tally};
use crate::units::Pid;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

const MOST_LINES: usize = 1024;

/// The counter is read this often even when nothing hints at a kill.
const SECONDS_BETWEEN_COUNTS: f64 = 3.9;

#[derive(Default)]
pub struct KillSource {
    pub tally: Tally,
    /// Whose counter is read; `None` for the node's.
    counted: Option<Cgroup>,
    limits: Vec<(LimitHit, Cgroup)>,
    log: Option<KernelLog>,
    /// Whether the log's pids are those of another namespace.
    has_other_pids: bool,
    uid: u32,
    companion: Option<Pid>,
    /// What the log has said since the last sample.
    next: KillReading,
    counter: Option<u64>,
    counted_t: f64,
}

impl KillSource {
    pub fn of_step(cgroups: &StepCgroups, uid: u32) -> Self {
        Self {
            tally: Tally::Exact {
                tasks: cgroups.as_logged(&cgroups.tasks),
                job: cgroups.as_logged(&cgroups.job),
            },
            counted: Some(cgroups.tasks.clone()),
            limits: vec![(LimitHit::Step, cgroups.tasks.clone()), (LimitHit::Job, cgroups.job.clone())],
            log: KernelLog::open().ok(),
            has_other_pids: node::is_in_a_pid_namespace(),
            uid,
            ..Self::default()
        }
    }

    pub fn of_session(position: Option<&Position>, uid: u32) -> Self {
        Self {
            log: KernelLog::open().ok(),
            has_other_pids: node::is_in_a_pid_namespace(),
            uid,
            ..Self::of_surroundings(position, None)
        }
    }

    pub fn of_surroundings(position: Option<&Position>, companion: Option<Pid>) -> Self {
        let limited =
            position.into_iter().flat_map(Position::ancestors).filter(|cgroup| cgroup.limit().is_some());
        Self {
            counted: position.and_then(Position::counting_kills).cloned(),
            limits: limited.map(|cgroup| (LimitHit::Job, cgroup)).collect(),
            companion,
            ..Self::default()
        }
    }

    pub fn log(&self) -> Log {
        match self.log {
            None => Log::Unreadable,
            Some(_) if self.has_other_pids => Log::WithOtherPids,
            Some(_) => Log::Readable,
        }
    }

    pub fn log_fd(&self) -> Option<BorrowedFd<'_>> {
        self.log.as_ref().map(AsFd::as_fd)
    }

    pub fn limits(&self) -> Vec<(LimitHit, Version)> {
        self.limits.iter().map(|(hit, cgroup)| (*hit, cgroup.version)).collect()
    }

    pub fn baseline(&mut self) -> KillReading {
        self.read(0.0, true, None)
    }

    pub fn read_log(&mut self) {
        if let Some(log) = &mut self.log {
            let (kills, has_gap) = log.new_kills();
            self.next.has_gap |= has_gap || self.next.logged.len() + kills.len() > MOST_LINES;
            self.next.logged.extend(kills);
            self.next.logged.truncate(MOST_LINES);
        }
    }

    /// Among the kills that wait for the next sample.
    pub fn has_one_of_the_users(&self) -> bool {
        self.next.logged.iter().any(|kill| kill.uid.is_none_or(|uid| uid == self.uid))
    }

    /// Whether one of those is the step's for certain.
    pub fn has_one_of_the_steps(&self, is_member: impl Fn(Pid) -> bool) -> bool {
        self.next.logged.iter().any(|kill| match (&kill.scene, &self.tally) {
            (Some(scene), Tally::Exact { tasks, .. }) => Path::new(&scene.victims_cgroup).starts_with(tasks),
            _ => !self.has_other_pids && kill.uid == Some(self.uid) && is_member(kill.pid),
        })
    }

    /// The node's counters come with a sample in which something stirred, as a victim does in order to die.
    pub fn read(&mut self, t: f64, is_urgent: bool, node: Option<VmStat>) -> KillReading {
        let mut reading = std::mem::take(&mut self.next);
        // The log has a line for every kill, so while it is silent the counter stands.
        let may_have_risen =
            !reading.logged.is_empty() || reading.has_gap || self.log.is_none() && node.is_some();
        if !is_urgent && !may_have_risen && t - self.counted_t < SECONDS_BETWEEN_COUNTS {
            return reading;
        }
        self.counted_t = t;
        reading.counter = match (&self.counted, &self.tally) {
            (Some(cgroup), Tally::Exact { .. }) => cgroup.oom_kills(),
            (Some(cgroup), Tally::Shared) => cgroup.own_oom_kills(),
            (None, _) => node.unwrap_or_else(VmStat::read).oom_kills,
        };
        if reading.counter > self.counter {
            self.counter = reading.counter;
            reading.exhausted = self.limits.iter().map(|(_, cgroup)| cgroup.times_exhausted()).collect();
            reading.is_grouped = self.counted.as_ref().is_some_and(Cgroup::kills_as_a_group);
            reading.own = self
                .companion
                .take_if(|pid| Stat::read(*pid).is_none_or(|stat| stat.is_killed))
                .is_some()
                .into();
        }
        reading
    }
}
