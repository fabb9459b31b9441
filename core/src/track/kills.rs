//! OOM kills. A counter gives their number; the kernel's log, which other jobs share, gives the names.

use super::processes::Processes;
use super::sample::{KillReading, Log, Opening, Tally};
use super::shared_counter::SharedCounter;
use crate::kernel::cgroup::Version;
use crate::kernel::kmsg::{Exhausted, LoggedKill};
use crate::records::{Holder, LimitHit, OomEvent};
use crate::units::{Bytes, Pid};
use std::collections::VecDeque;
use std::path::Path;

/// The kernel counts a kill before it logs it, and before the victim dies.
pub const SECONDS_TO_WAIT_FOR_NAMES: f64 = 0.5;
const MOST_REMEMBERED: usize = 512;

/// After this, a victim's pid may be another process's.
const SECONDS_TO_REMEMBER: f64 = 10.0;

pub struct Kills {
    tally: Tally,
    log: Log,
    uid: u32,
    /// The last reading, with what it left out filled in from earlier ones.
    last: KillReading,
    pub count: Option<u64>,
    told: u64,
    waiting_since: Option<f64>,
    named: VecDeque<LoggedKill>,
    /// Kills of this user's that could be any job's.
    unplaced: Vec<LoggedKill>,
    /// Some kill that is yet to be told may have no line left, so that counting lines proves nothing.
    may_lack_a_line: bool,
    victims: VecDeque<Told>,
    /// Each limit above the step, and how often it had run out by the last kill.
    limits: Vec<(LimitHit, Version, u64)>,
    shared: SharedCounter,
    /// Rises of a shared counter for which no line has been taken.
    unspent: u64,
}

/// A victim as the log names it, or as it was inferred.
struct Told {
    t: f64,
    pid: Pid,
    is_inferred: bool,
}

impl Kills {
    pub fn new(opening: &Opening) -> Self {
        let baseline = &opening.baseline.kills;
        let limits = opening.limits.iter().zip(&baseline.exhausted);
        Self {
            tally: opening.tally.clone(),
            log: opening.log,
            uid: opening.uid,
            last: baseline.clone(),
            count: baseline.counter.map(|_| 0),
            told: 0,
            waiting_since: None,
            named: VecDeque::new(),
            unplaced: Vec::new(),
            may_lack_a_line: false,
            victims: VecDeque::new(),
            limits: limits.map(|((hit, version), times)| (*hit, *version, *times)).collect(),
            shared: SharedCounter::default(),
            unspent: 0,
        }
    }

    /// When to look again for a kill that has no name yet.
    pub fn due(&self) -> Option<f64> {
        self.waiting_since.map(|since| since + SECONDS_TO_WAIT_FOR_NAMES)
    }

    /// The kills that are ready to be told. `vanished` is what processes that are gone took with them just now.
    pub fn update(
        &mut self,
        t: f64,
        reading: &KillReading,
        vanished: Bytes,
        processes: &Processes,
    ) -> Vec<OomEvent> {
        self.victims.retain(|victim| t - victim.t < SECONDS_TO_REMEMBER);
        self.sort_lines(reading, processes);
        let before = self.count;
        self.count_kills(t, reading, vanished, processes);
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
            let is_early = t < since + SECONDS_TO_WAIT_FOR_NAMES;
            let (mut event, pid) = match self.named.pop_front() {
                // The inference may have taken this victim for an earlier kill.
                Some(kill) if self.confirms_an_inference(kill.pid) => {
                    self.may_lack_a_line = true;
                    continue;
                }
                // With memory.oom.group, the first victim is killed and counted a second time.
                Some(kill)
                    if self.last.is_grouped && self.victims.iter().any(|told| told.pid == kill.pid) =>
                {
                    self.count = self.count.map(|count| count - 1);
                    continue;
                }
                Some(kill) => (self.named_event(&kill, processes, &events), Some(kill.pid)),
                None if self.log != Log::Unreadable && is_early => return events,
                None if has_all_lines && !self.may_lack_a_line && self.unplaced.len() as u64 == missing => {
                    self.named.extend(self.unplaced.drain(..));
                    continue;
                }
                None => match self.inferred_event(processes, &events) {
                    event if event.pid.is_none() && is_early && self.tally != Tally::Shared => return events,
                    event @ OomEvent { pid, .. } => (event, pid.filter(|_| self.log != Log::WithOtherPids)),
                },
            };
            self.told += 1;
            event.number = self.told;
            event.t = since;
            self.victims.extend(pid.map(|pid| Told { t, pid, is_inferred: event.inferred }));
            self.victims.drain(..self.victims.len().saturating_sub(MOST_REMEMBERED));
            events.push(event);
        }
        // All that the counter knows of are told, so what is left is other jobs', or no kill at all.
        self.named.clear();
        self.unplaced.clear();
        self.may_lack_a_line = false;
        if self.waiting_since.take().is_some() {
            self.limits.iter_mut().zip(&self.last.exhausted).for_each(|(limit, times)| limit.2 = *times);
        }
        events
    }

    fn sort_lines(&mut self, reading: &KillReading, processes: &Processes) {
        self.may_lack_a_line |= reading.has_gap;
        for kill in &reading.logged {
            let is_the_users = kill.uid.is_none_or(|uid| uid == self.uid);
            let is_ours = match (&self.tally, &kill.scene) {
                (Tally::Exact { tasks, .. }, Some(scene)) => {
                    Some(Path::new(&scene.victims_cgroup).starts_with(tasks))
                }
                _ if self.log == Log::Readable && processes.known(kill.pid).is_some() => Some(true),
                (Tally::Exact { .. }, None) if is_the_users => None,
                (Tally::Shared, _) => Some(
                    is_the_users && self.own_pid(kill, processes, &[]).is_some_and(|pid| pid != kill.pid),
                ),
                _ => Some(false),
            };
            match is_ours {
                Some(true) if self.named.len() < MOST_REMEMBERED => self.named.push_back(kill.clone()),
                None if self.unplaced.len() < MOST_REMEMBERED => self.unplaced.push(kill.clone()),
                _ => {}
            }
        }
    }

    fn count_kills(&mut self, t: f64, reading: &KillReading, vanished: Bytes, processes: &Processes) {
        let counter = reading.counter.max(self.last.counter);
        let risen = counter.unwrap_or(0) - std::mem::replace(&mut self.last.counter, counter).unwrap_or(0);
        if risen > 0 {
            self.last.exhausted = reading.exhausted.clone();
            self.last.is_grouped = reading.is_grouped;
        }
        let ours = match (&self.tally, self.log) {
            (Tally::Exact { .. }, _) => risen,
            (Tally::Shared, Log::Unreadable) => {
                let largest_since = |since| {
                    let lately =
                        processes.departed.all().filter(|gone| gone.t >= since && !gone.is_known_victim);
                    lately.map(|gone| gone.process.size_when_alive).fold(vanished, Bytes::max)
                };
                self.shared.count_ours(t, risen.saturating_sub(reading.own), largest_since)
            }
            // The log names every victim, and those that we know are ours.
            (Tally::Shared, _) => {
                let taken = (self.unspent + risen).min(self.named.len() as u64);
                self.unspent = (self.unspent + risen - taken).min(risen);
                taken
            }
        };
        self.count = self.count.map(|count| count + ours);
    }

    /// A line that came too late is no second kill.
    fn confirms_an_inference(&mut self, pid: Pid) -> bool {
        self.victims
            .iter_mut()
            .filter(|told| told.pid == pid)
            .any(|told| std::mem::take(&mut told.is_inferred))
    }

    /// The victim's pid as the job sees it. Across namespaces, only its name, its size and its death tell.
    fn own_pid(&self, kill: &LoggedKill, processes: &Processes, fresh: &[OomEvent]) -> Option<Pid> {
        if self.log != Log::WithOtherPids {
            return Some(kill.pid);
        }
        let namesakes = suspects(processes, fresh).filter(|process| process.name == kill.name);
        namesakes.min_by_key(|process| process.bytes.distance(kill.size())).map(|process| process.pid)
    }

    fn named_event(&self, kill: &LoggedKill, processes: &Processes, fresh: &[OomEvent]) -> OomEvent {
        let exhausted = kill.scene.as_ref().map(|scene| &scene.exhausted);
        let limit_hit = match (&self.tally, exhausted) {
            (Tally::Exact { tasks, .. }, Some(Exhausted::Cgroup(path)))
                if Path::new(path).starts_with(tasks) =>
            {
                Some(LimitHit::Step)
            }
            (Tally::Exact { job, .. }, Some(Exhausted::Cgroup(path))) if Path::new(path) == job => {
                Some(LimitHit::Job)
            }
            (_, Some(_)) => Some(LimitHit::Node),
            (_, None) => self.exhausted_limit(),
        };
        let task_in_path = || {
            let mut names = kill.scene.as_ref()?.victims_cgroup.split('/');
            names.find_map(|name| name.strip_prefix("task_")?.parse().ok())
        };
        let pid = self.own_pid(kill, processes, fresh);
        let mut event = OomEvent {
            task: pid.and_then(|pid| processes.known(pid)?.task).or_else(task_in_path),
            pid,
            rss_bytes: Some(kill.size()),
            collateral: self.last.is_grouped && self.told > 0,
            limit_hit,
            name: Some(kill.name.clone()),
            ..OomEvent::default()
        };
        match (&kill.scene, exhausted) {
            (_, Some(Exhausted::NumaNodes(nodes))) => event.numa_nodes = Some(nodes.clone()),
            (Some(scene), _) if limit_hit != Some(LimitHit::Node) => {
                event.kinds.anon_bytes = scene.held.anon;
                event.kinds.shared_bytes = scene.held.shmem;
            }
            _ => {}
        }
        event
    }

    fn inferred_event(&self, processes: &Processes, fresh: &[OomEvent]) -> OomEvent {
        // The kernel takes the largest, so a smaller one that vanished just exited.
        let least = Bytes::mib(4).max(processes.largest_survivor().times(0.25));
        let victim = suspects(processes, fresh)
            .max_by_key(|process| process.bytes)
            .filter(|process| process.bytes >= least);
        OomEvent {
            task: victim.as_ref().and_then(|victim| processes.known(victim.pid)?.task),
            pid: victim.as_ref().map(|victim| victim.pid),
            rss_bytes: victim.as_ref().map(|victim| victim.bytes),
            inferred: victim.is_some(),
            name: victim.map(|victim| victim.name),
            limit_hit: self.exhausted_limit(),
            ..OomEvent::default()
        }
    }

    fn exhausted_limit(&self) -> Option<LimitHit> {
        let risen = self.limits.iter().zip(&self.last.exhausted).find(|((.., before), now)| *now > before);
        // Only v2 counts reliably enough for silence to mean that no limit ran out.
        let would_know = self.limits.first().is_some_and(|limit| limit.1 == Version::V2) && self.told == 0;
        risen.map(|((hit, ..), _)| *hit).or(would_know.then_some(LimitHit::Node))
    }
}

/// Those that died lately and are not known as the victim of another kill, with their last sampled size.
fn suspects<'a>(processes: &'a Processes, fresh: &'a [OomEvent]) -> impl Iterator<Item = Holder> + 'a {
    let departed = processes.departed.all().filter(|gone| !gone.is_known_victim).map(|gone| &gone.process);
    departed
        .filter(|process| fresh.iter().all(|event| event.pid != Some(process.pid)))
        .map(|process| process.holder(process.size_when_alive.max(process.size())))
}

#[cfg(test)]
#[path = "kills_tests.rs"]
mod tests;
