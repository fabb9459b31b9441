//! OOM kills. The cgroup gives the count; the kernel's log, which other jobs share, gives the names.

use super::claims::Claims;
use super::processes::Processes;
use crate::kernel::cgroup::{Cgroup, Version};
use crate::kernel::hierarchy::{Position, StepCgroups};
use crate::kernel::kmsg::{KernelLog, LoggedKill};
use crate::kernel::node::VmStat;
use crate::records::{LimitHit, OomEvent};
use crate::units::{Bytes, Pid};
use std::collections::VecDeque;

/// The kernel counts a kill before it logs it.
pub const SECONDS_TO_WAIT_FOR_NAMES: f64 = 0.5;
const SECONDS_TO_REMEMBER: f64 = 2.5;
const MOST_REMEMBERED: usize = 512;

pub enum Tally {
    /// The step's own cgroup.
    Exact(StepCgroups),
    /// The log names every victim, and those that we know are ours.
    Log,
    /// The cgroup that this process is in, or else the node, either of which may hold others too.
    Shared(Option<Position>),
}

pub struct Kills {
    tally: Tally,
    pub log: Option<KernelLog>,
    uid: u32,
    counter: Option<u64>,
    count: Option<u64>,
    told: u64,
    waiting_since: Option<f64>,
    named: VecDeque<LoggedKill>,
    /// Kills of this user's that could be any job's.
    unplaced: Vec<LoggedKill>,
    /// Some kill that is yet to be told may have no line left, so that counting lines proves nothing.
    may_lack_a_line: bool,
    /// Those that were told, and whether by inference.
    victims: VecDeque<(Pid, bool)>,
    /// Each limit above the step, and how often it had run out.
    limits: Vec<(LimitHit, Cgroup, u64)>,
    log_had_kills: bool,
    claims: Claims,
}

impl Kills {
    pub fn new(tally: Tally, log: Option<KernelLog>, uid: u32) -> Self {
        let limits = match &tally {
            Tally::Exact(cgroups) => {
                vec![(LimitHit::Step, cgroups.tasks.clone()), (LimitHit::Job, cgroups.job.clone())]
            }
            Tally::Shared(Some(position)) => position
                .ancestors()
                .filter(|cgroup| cgroup.limit().is_some())
                .map(|cgroup| (LimitHit::Job, cgroup))
                .collect(),
            _ => Vec::new(),
        };
        let with_count = |(hit, cgroup): (LimitHit, Cgroup)| (hit, cgroup.clone(), cgroup.times_exhausted());
        let mut kills = Self {
            tally,
            log,
            uid,
            counter: None,
            count: None,
            told: 0,
            waiting_since: None,
            named: VecDeque::new(),
            unplaced: Vec::new(),
            may_lack_a_line: false,
            victims: VecDeque::new(),
            limits: limits.into_iter().map(with_count).collect(),
            log_had_kills: false,
            claims: Claims::default(),
        };
        kills.counter = kills.read_counter();
        kills.count = (kills.counter.is_some() || kills.log.is_some()).then_some(0);
        kills
    }

    pub fn count(&self) -> Option<u64> {
        self.count
    }

    /// When to look again for a kill that has no name yet.
    pub fn due(&self) -> Option<f64> {
        self.waiting_since.map(|since| since + SECONDS_TO_WAIT_FOR_NAMES)
    }

    /// Returns whether the log shows a victim that is, or may be, this step's.
    pub fn read_log(&mut self, t: f64, processes: &Processes) -> bool {
        let mut is_news = false;
        for kill in self.log.as_mut().map(KernelLog::new_kills).unwrap_or_default() {
            let is_ours = match (&self.tally, &kill.scene) {
                (Tally::Exact(_), Some(scene)) => Some(self.holds(&scene.victims_cgroup)),
                _ if processes.task_of(kill.pid).is_some() => Some(true),
                (Tally::Exact(_), None) if kill.uid.is_none_or(|uid| uid == self.uid) => None,
                _ => Some(false),
            };
            match is_ours {
                Some(true) if self.named.len() < MOST_REMEMBERED => self.named.push_back(kill),
                None if self.unplaced.len() < MOST_REMEMBERED => self.unplaced.push(kill),
                _ => continue,
            }
            is_news = true;
        }
        self.log_had_kills |= is_news;
        self.may_lack_a_line |= self.log.as_mut().is_some_and(|log| std::mem::take(&mut log.has_gap));
        if !self.named.is_empty() {
            self.waiting_since.get_or_insert(t);
        }
        is_news
    }

    pub fn has_victim(&self) -> bool {
        self.count > Some(0) || !self.named.is_empty() || self.has_chosen_victim()
    }

    /// Whether the kernel is about to kill a process of this step.
    fn has_chosen_victim(&self) -> bool {
        self.log.as_ref().and_then(|log| log.parser.chosen_cgroup()).is_some_and(|cgroup| self.holds(cgroup))
    }

    /// The kills that are ready to be told. `vanished` is what processes that are gone took with them just now.
    pub fn poll(
        &mut self,
        t: f64,
        is_urgent: bool,
        vanished: Bytes,
        processes: &mut Processes,
    ) -> Vec<OomEvent> {
        let before = self.count;
        self.update_count(t, is_urgent, vanished, processes);
        // The line of a kill that was only just counted may be missing, and another job's would take its place.
        let has_all_lines = self.count == before;
        let mut events = Vec::new();
        while let Some(missing) = self.count.and_then(|count| count.checked_sub(self.told)).filter(|n| *n > 0)
        {
            // In a run of kills, each has its own time to be named.
            if self.named.is_empty() && before <= Some(self.told) {
                self.waiting_since = None;
            }
            let since = *self.waiting_since.get_or_insert(t);
            let mut event = match self.named.pop_front() {
                // The inference may have taken this victim for an earlier kill.
                Some(kill) if self.confirms_an_inference(kill.pid) => {
                    self.may_lack_a_line = true;
                    continue;
                }
                // With memory.oom.group, the first victim is killed and counted a second time.
                Some(kill) if self.was_told(kill.pid) && matches!(self.tally, Tally::Exact(_)) => {
                    self.count = self.count.map(|count| count - 1);
                    continue;
                }
                Some(kill) => self.named_event(kill, processes),
                None if self.log.is_some() && t < since + SECONDS_TO_WAIT_FOR_NAMES => return events,
                None if has_all_lines && !self.may_lack_a_line && self.unplaced.len() as u64 == missing => {
                    self.named.extend(self.unplaced.drain(..));
                    continue;
                }
                None => {
                    processes.notice_fresh_deaths(t);
                    self.inferred_event(t, processes)
                }
            };
            self.told += 1;
            (event.number, event.t) = (self.told, since);
            self.victims.extend(event.pid.map(|pid| (pid, event.inferred)));
            self.victims.drain(..self.victims.len().saturating_sub(MOST_REMEMBERED));
            events.push(event);
        }
        // All of ours are told, so what is left is other jobs'.
        self.unplaced.clear();
        self.may_lack_a_line = false;
        if self.waiting_since.take().is_some() {
            self.limits.iter_mut().for_each(|(_, cgroup, times)| *times = cgroup.times_exhausted());
        }
        events
    }

    fn was_told(&self, pid: Pid) -> bool {
        self.victims.iter().any(|(victim, _)| *victim == pid)
    }

    /// A line that came too late is no second kill.
    fn confirms_an_inference(&mut self, pid: Pid) -> bool {
        let mut told = self.victims.iter_mut().filter(|(victim, _)| *victim == pid);
        told.any(|(_, is_inferred)| std::mem::take(is_inferred))
    }

    fn read_counter(&self) -> Option<u64> {
        match &self.tally {
            Tally::Exact(cgroups) => cgroups.tasks.oom_kills(),
            Tally::Log => None,
            Tally::Shared(position) => {
                position.as_ref().and_then(Position::oom_kills).or_else(|| VmStat::read().oom_kills)
            }
        }
    }

    fn update_count(&mut self, t: f64, is_urgent: bool, vanished: Bytes, processes: &mut Processes) {
        if self.counter.is_none() {
            self.count = self.count.map(|_| self.told + self.named.len() as u64);
            return;
        }
        // A victim runs in order to die. The log has a line for every kill, so while it is silent the counter stands.
        let is_quiet = self.log.is_some() || processes.is_idle && !self.claims.is_pending();
        if !std::mem::take(&mut self.log_had_kills) && is_quiet && !is_urgent && !(t as u64).is_multiple_of(4)
        {
            return;
        }
        let counter = self.read_counter().max(self.counter);
        let mut risen = counter.unwrap_or(0) - std::mem::replace(&mut self.counter, counter).unwrap_or(0);
        if matches!(self.tally, Tally::Shared(_)) {
            if risen > 0 {
                processes.notice_fresh_deaths(t);
            }
            let largest_since = |since| {
                processes.departed.since(since).map(|gone| gone.holder.bytes).fold(vanished, Bytes::max)
            };
            risen = self.claims.settle(t, risen, largest_since);
        }
        self.count = self.count.map(|count| count + risen);
    }

    fn holds(&self, cgroup: &str) -> bool {
        matches!(&self.tally, Tally::Exact(cgroups) if cgroups.named(cgroup).path.starts_with(&cgroups.tasks.path))
    }

    fn named_event(&self, kill: LoggedKill, processes: &Processes) -> OomEvent {
        let limit_hit =
            match (&self.tally, kill.scene.as_ref().map(|scene| scene.exhausted_cgroup.as_deref())) {
                (Tally::Exact(_), Some(Some(cgroup))) if self.holds(cgroup) => Some(LimitHit::Step),
                (Tally::Exact(cgroups), Some(Some(cgroup))) if cgroups.named(cgroup) == cgroups.job => {
                    Some(LimitHit::Job)
                }
                (_, Some(_)) => Some(LimitHit::Node),
                (_, None) => self.exhausted_limit(),
            };
        let task_in_path = || {
            let mut names = kill.scene.as_ref()?.victims_cgroup.split('/');
            names.find_map(|name| name.strip_prefix("task_")?.parse().ok())
        };
        let is_grouped = matches!(&self.tally, Tally::Exact(cgroups) if cgroups.tasks.kills_as_a_group());
        let mut event = OomEvent {
            task: processes.task_of(kill.pid).flatten().or_else(task_in_path),
            pid: Some(kill.pid),
            rss_bytes: Some(kill.anon + kill.shmem),
            collateral: is_grouped && self.told > 0,
            limit_hit,
            name: Some(kill.name),
            ..OomEvent::default()
        };
        let is_the_jobs = matches!(limit_hit, Some(LimitHit::Step | LimitHit::Job));
        let held = kill.scene.filter(|_| is_the_jobs).map(|scene| scene.held).unwrap_or_default();
        (event.kinds.anon_bytes, event.kinds.shared_bytes) = (kill.anon.max(held.anon), held.shmem);
        event
    }

    fn inferred_event(&self, t: f64, processes: &Processes) -> OomEvent {
        let lately = processes.departed.since(t - SECONDS_TO_REMEMBER);
        let suspects = lately.filter(|gone| !self.was_told(gone.holder.pid));
        // The kernel takes the largest, so a smaller one that vanished just exited.
        let largest_alive = processes.largest_survivor().map_or(Bytes::ZERO, |holder| holder.bytes);
        let least = Bytes::mib(4).max(largest_alive.times(0.25));
        let victim = suspects.max_by_key(|gone| gone.holder.bytes).filter(|gone| gone.holder.bytes >= least);
        OomEvent {
            task: victim.and_then(|gone| gone.task),
            pid: victim.map(|gone| gone.holder.pid),
            name: victim.map(|gone| gone.holder.name.clone()),
            rss_bytes: victim.map(|gone| gone.holder.bytes),
            inferred: victim.is_some(),
            limit_hit: self.exhausted_limit(),
            ..OomEvent::default()
        }
    }

    fn exhausted_limit(&self) -> Option<LimitHit> {
        let risen = self.limits.iter().find(|(_, cgroup, times)| cgroup.times_exhausted() > *times);
        // Only v2 counts reliably enough for silence to mean that no limit ran out.
        let would_know =
            self.limits.first().is_some_and(|(_, cgroup, _)| cgroup.version == Version::V2) && self.told == 0;
        risen.map(|(hit, ..)| *hit).or(would_know.then_some(LimitHit::Node))
    }
}

#[cfg(test)]
#[path = "kills_tests.rs"]
mod tests;
