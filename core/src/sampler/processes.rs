//! The step's processes. Only those that ran are read, the busiest first, for as long as the budget lasts.

use super::budget::{Budget, thread_time};
use super::departures::Departures;
use super::estimator::Excursion;
use super::members::{Members, Scope};
use super::outbox::Outbox;
use super::rest::{Rest, Turn};
use super::tracked::{Change, Tracked};
use crate::kernel::process;
use crate::records::{Holder, Kinds, TaskPeak};
use crate::units::{Bytes, Pid};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Read at each sample, whatever the budget says.
const LEAST_READINGS: usize = 24;
const MOST_HOLDERS: usize = 8;
const PROCESSES_IN_A_ROW: usize = 5;
const MOST_TASKS: usize = 1024;

pub struct Processes {
    members: Members,
    live: BTreeMap<Pid, Tracked>,
    pub departed: Departures,
    pub sums: Sums,
    /// Whether nothing ran or ended before the last sweep.
    pub is_idle: bool,
    pub seen: u64,
    pub max_rss: Option<Bytes>,
    task_peaks: BTreeMap<u32, Bytes>,
    /// For measuring what forks share, where there is no cgroup to count each page once.
    page_walks: Option<Budget>,
    has_unmeasured_forks: bool,
    /// A task ended before it could be tracked.
    has_missed_a_task: bool,
    ran_before: Vec<(Pid, bool)>,
    rest: Rest,
}

#[derive(Clone, Default)]
pub struct Sums {
    pub kinds: Kinds,
    /// Without the processes that ran since they were read.
    pub certain: Bytes,
    /// These three include the children that were waited for.
    pub faults: u64,
    pub cpu_seconds: f64,
    pub io: (Bytes, Bytes),
    pub processes: u32,
    pub threads: u32,
    pub open_files: u32,
    /// The largest first.
    pub holders: Vec<Holder>,
    /// For the timeline. A process keeps its place until another is clearly larger, so that near-equals do not flicker.
    pub top: Vec<(Pid, Bytes)>,
}

/// What changed in one sweep.
#[derive(Default)]
pub struct Sweep {
    pub any_change: bool,
    pub had_births: bool,
    pub faults_by_the_living: u64,
    pub excursion: Option<(Holder, Excursion)>,
}

impl Processes {
    pub fn new(scope: Scope) -> Self {
        let has_cgroup = matches!(scope, Scope::Cgroup(_));
        Self {
            members: Members::new(scope),
            live: BTreeMap::new(),
            departed: Departures::default(),
            sums: Sums::default(),
            is_idle: false,
            seen: 0,
            max_rss: None,
            task_peaks: BTreeMap::new(),
            page_walks: (!has_cgroup).then(|| Budget::new(0.001, Duration::from_millis(30), 0)),
            has_unmeasured_forks: false,
            has_missed_a_task: false,
            ran_before: Vec::new(),
            rest: Rest::new(),
        }
    }

    pub fn add_task(&mut self, pid: Pid, task: u32, t: f64) {
        self.live.extend(Tracked::new(pid, Some(task), t).map(|tracked| (pid, tracked)));
        self.has_missed_a_task |= !self.live.contains_key(&pid);
        self.ask_all_next();
    }

    pub fn ask_all_next(&mut self) {
        self.is_idle = false;
    }

    /// The task of a process that is, or lately was, in the step; `None` for a stranger.
    pub fn task_of(&self, pid: Pid) -> Option<Option<u32>> {
        let departed = || self.departed.of(pid).map(|gone| gone.task);
        self.live.get(&pid).map(|tracked| tracked.task).or_else(departed)
    }

    /// For a kill that came between the sweep and the reading of the kills' counter.
    pub fn notice_fresh_deaths(&mut self, t: f64) {
        for holder in &self.sums.holders {
            if let Some(tracked) = self.live.get_mut(&holder.pid).filter(|tracked| tracked.has_been_killed())
            {
                self.departed.note(tracked, t);
            }
        }
    }

    pub fn largest_survivor(&self) -> Option<&Holder> {
        self.sums.holders.iter().find(|holder| self.live.get(&holder.pid).is_some_and(|it| !it.has_departed))
    }

    pub fn all_now(&self) -> Vec<Pid> {
        self.members.in_cgroup_now().unwrap_or_else(|| self.live.keys().copied().collect())
    }

    pub fn task_peaks(&self) -> Vec<TaskPeak> {
        self.task_peaks
            .iter()
            .take(MOST_TASKS)
            .map(|(task, peak)| TaskPeak { task: *task, peak_bytes: *peak })
            .collect()
    }

    /// Tells the recorder of all that are alive; `anew` when it has not heard of them.
    pub fn announce_all(&mut self, anew: bool, outbox: &mut Outbox) {
        for tracked in self.live.values_mut().filter(|tracked| tracked.was_announced()) {
            if anew {
                tracked.forget_announcement();
            }
            outbox.push(tracked.announcement(None));
        }
    }

    /// `huge_faulted` gives the most that a number of faults can have brought in as huge pages.
    pub fn sweep(
        &mut self,
        t: f64,
        allowance: Duration,
        mut huge_faulted: impl FnMut(u64) -> Bytes,
        outbox: &mut Outbox,
    ) -> Sweep {
        if self.is_idle && !self.has_unmeasured_forks && self.still_sleep() {
            return Sweep::default();
        }
        self.rest.interrupt();
        let began = Instant::now();
        let (mut gone, had_births) = self.update_membership(t);
        let mut unseen: Vec<_> = self
            .live
            .values()
            .filter_map(|tracked| Some((Reverse(tracked.unseen_time()?), tracked.pid)))
            .collect();
        unseen.sort_unstable();

        let mut changes: Vec<(Pid, Change)> = Vec::new();
        for (turn, (_, pid)) in unseen.into_iter().enumerate() {
            if turn >= LEAST_READINGS && began.elapsed() > allowance {
                break;
            }
            match self.live.get_mut(&pid).and_then(|tracked| tracked.read(t)) {
                Some(change) => changes.push((pid, change)),
                None => gone.push(pid),
            }
        }
        let any_ended = std::mem::take(&mut self.has_missed_a_task) || !gone.is_empty();
        let mut sweep =
            Sweep { any_change: any_ended || !changes.is_empty(), had_births, ..Sweep::default() };
        gone.into_iter().for_each(|pid| self.bury(pid, t, outbox));

        // Parents mostly have the lower pid, and must be settled first.
        changes.sort_unstable_by_key(|(pid, _)| *pid);
        for (pid, change) in changes {
            self.settle_inheritance(pid, t);
            let Some(tracked) = self.live.get_mut(&pid) else { continue };
            if tracked.stat.is_killed || tracked.status.watermark == Bytes::ZERO {
                self.departed.note(tracked, t);
            } else {
                self.departed.revoke(tracked);
            }
            // A task is a copy of its launcher until it calls exec, and a zombie holds nothing.
            if tracked.stat.is_fork
                && tracked.stat.parent == Pid::own()
                && tracked.task.is_some()
                && !tracked.was_announced()
                || tracked.status.watermark == Bytes::ZERO
            {
                tracked.status = Default::default();
                continue;
            }
            sweep.faults_by_the_living += change.new_faults;
            let rise = |excursion: &Excursion| excursion.top - excursion.after;
            if let Some(excursion) = tracked.excursion(&change, &mut huge_faulted)
                && sweep.excursion.as_ref().is_none_or(|(_, other)| rise(&excursion) > rise(other))
            {
                sweep.excursion = Some((Holder { bytes: excursion.top, ..tracked.holder() }, excursion));
            }
            self.seen += u64::from(!tracked.was_announced());
            tracked.news(t).for_each(|message| outbox.push(message));
            self.max_rss = self.max_rss.max(Some(tracked.max_rss()));
        }
        self.is_idle = !sweep.any_change;
        sweep.any_change |= self.measure_forks(t);
        if sweep.any_change {
            self.add_up();
        }
        sweep
    }

    fn still_sleep(&mut self) -> bool {
        let Turn { first, stride } = self.rest.next_turn(self.live.len());
        self.live.values().skip(first).step_by(stride).all(Tracked::still_sleeps)
    }

    fn update_membership(&mut self, t: f64) -> (Vec<Pid>, bool) {
        let (mut ran, mut gone) = (Vec::new(), Vec::new());
        for tracked in self.live.values_mut() {
            match tracked.ran() {
                None => gone.push(tracked.pid),
                Some(false) if tracked.was_read() => {}
                Some(_) => ran.push((tracked.pid, tracked.stat.threads > 1)),
            }
        }
        // A clock can lag behind a fork, so the parents of the last sweep are asked again.
        let mut parents = std::mem::replace(&mut self.ran_before, ran.clone());
        parents.extend(ran);
        parents.sort_unstable();
        parents.dedup();
        let known = self.live.len();
        for (pid, task) in
            self.members.candidates(&parents, !gone.is_empty(), |pid| self.live.contains_key(&pid))
        {
            if !self.live.contains_key(&pid) {
                self.live.extend(Tracked::new(pid, task, t).map(|tracked| (pid, tracked)));
            }
        }
        (gone, self.live.len() > known)
    }

    fn bury(&mut self, pid: Pid, t: f64, outbox: &mut Outbox) {
        let Some(mut tracked) = self.live.remove(&pid) else { return };
        if tracked.was_announced() {
            outbox.push(tracked.announcement(Some(t)));
        }
        self.departed.note(&mut tracked, t);
        // What it shared with its forks lives on, and one of them must now count it.
        let is_heir = |other: &&mut Tracked| other.stat.parent == pid && other.inherited > Bytes::ZERO;
        if tracked.own() > Bytes::mib(4)
            && let Some(heir) = self.live.values_mut().find(is_heir)
        {
            (heir.inherited, heir.faults_when_measured) = (tracked.inherited, Some(u64::MAX));
        }
    }

    /// Until it is measured, a fork is taken to share all that its parent ever had. That never counts a page twice.
    fn settle_inheritance(&mut self, pid: Pid, t: f64) {
        let Some(tracked) = self.live.get(&pid) else { return };
        let parent = self.live.get(&tracked.stat.parent);
        let task = tracked.task.or(parent.and_then(|parent| parent.task));
        let is_new_fork = tracked.stat.is_fork && (tracked.first_t == t || !tracked.was_announced());
        let elder_orphan = || {
            let mut forks = self.live.range(..pid).map(|(_, other)| other).filter(|other| other.stat.is_fork);
            forks.find(|other| other.stat.parent == tracked.stat.parent)
        };
        let inherited = is_new_fork.then(|| match parent.or_else(elder_orphan) {
            Some(source) if source.was_read() => source.max_rss().max(source.status.watermark),
            Some(_) => tracked.status.anon,
            None => Bytes::ZERO,
        });
        if let Some(tracked) = self.live.get_mut(&pid) {
            tracked.task = task;
            tracked.inherited =
                inherited.unwrap_or(tracked.inherited).min(tracked.status.anon + tracked.status.swap);
        }
    }

    fn measure_forks(&mut self, t: f64) -> bool {
        let Some(budget) = &mut self.page_walks else { return false };
        let unmeasured =
            |tracked: &Tracked| tracked.stat.faults.saturating_sub(tracked.faults_when_measured.unwrap_or(0));
        // A child of vfork has its parent's very pages as its own, but lasts no longer than one sample.
        let is_due = |tracked: &&mut Tracked| {
            tracked.inherited > Bytes::mib(4) && unmeasured(tracked) > 0 && t > tracked.first_t
        };
        let mut due: Vec<&mut Tracked> = self.live.values_mut().filter(is_due).collect();
        due.sort_by_key(|tracked| Reverse(unmeasured(tracked)));
        self.has_unmeasured_forks = !due.is_empty();
        let mut any = false;
        for tracked in due {
            if budget.credit().is_zero() {
                break;
            }
            let start = thread_time();
            if let Some(private) = process::private_memory(tracked.pid) {
                tracked.inherited = tracked.inherited.min(tracked.status.anon - private);
            }
            (tracked.faults_when_measured, any) = (Some(tracked.stat.faults), true);
            budget.charge_since(start);
        }
        any
    }

    fn add_up(&mut self) {
        let mut sums = Sums::default();
        let (mut own, mut swap, mut hugetlb, mut ticks) = (Bytes::ZERO, Bytes::ZERO, Bytes::ZERO, 0);
        let mut tasks: BTreeMap<u32, Bytes> = BTreeMap::new();
        for tracked in self.live.values() {
            let Tracked { stat, status, .. } = tracked;
            own += tracked.own();
            swap += status.swap.min(tracked.own());
            // Which processes share a segment is not known, so only the largest view counts.
            sums.kinds.shared_bytes = sums.kinds.shared_bytes.max(status.shmem);
            let parents =
                || self.live.get(&stat.parent).filter(|_| stat.is_fork).map(|parent| parent.status.hugetlb);
            if status.hugetlb > Bytes::ZERO {
                hugetlb += status.hugetlb - parents().unwrap_or_default();
            }
            if tracked.unseen_time().is_none() {
                sums.certain += tracked.own();
            }
            sums.faults += stat.faults + stat.childrens_faults;
            sums.cpu_seconds += tracked.cpu.as_secs_f64();
            ticks += stat.childrens_cpu_ticks;
            sums.io = (sums.io.0 + tracked.io.0, sums.io.1 + tracked.io.1);
            sums.processes += u32::from(stat.state != b'Z');
            sums.threads += stat.threads;
            sums.open_files += tracked.open_files;
            if let Some(task) = tracked.task {
                *tasks.entry(task).or_default() += tracked.size();
            }
        }
        sums.cpu_seconds += ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        sums.certain += sums.kinds.shared_bytes;
        (sums.kinds.anon_bytes, sums.kinds.swap_bytes) = (own - swap, Some(swap));
        sums.kinds.hugetlb_bytes = Some(hugetlb).filter(|size| *size > Bytes::ZERO);

        let mut largest: Vec<&Tracked> =
            self.live.values().filter(|tracked| tracked.size() > Bytes::ZERO).collect();
        largest.sort_unstable_by_key(|tracked| (Reverse(tracked.size()), tracked.pid));
        sums.holders = largest.iter().take(MOST_HOLDERS).map(|tracked| tracked.holder()).collect();
        let was_top = |tracked: &Tracked| self.sums.top.iter().any(|(pid, _)| *pid == tracked.pid);
        largest
            .sort_by_key(|tracked| Reverse(tracked.size().times(if was_top(tracked) { 1.15 } else { 1.0 })));
        sums.top =
            largest.iter().take(PROCESSES_IN_A_ROW).map(|tracked| (tracked.pid, tracked.size())).collect();
        for (task, size) in tasks {
            let peak = self.task_peaks.entry(task).or_default();
            *peak = size.max(*peak);
        }
        self.sums = sums;
    }
}

#[cfg(test)]
#[path = "processes_tests.rs"]
mod tests;
