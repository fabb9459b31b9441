//! The thread that attributes. Each round takes the samples, reads stacks and sizes, and keeps the picture of the high.

use super::clock::{self, MILLISECOND, SECOND};
use super::faults::access::Access;
use super::faults::record::Record;
use super::faults::ring;
use super::faults::uncovered::Uncovered;
use super::held::census::Census;
use super::held::ledger::{self, Ledger};
use super::pace::Pace;
use super::picture::{Picture, Portrait};
use super::proc::{self, Size, SizeFile};
use super::process::{Process, Tools};
use super::python::join::LONGEST_WAIT;
use super::{Answer, MIB, Question, Request, wording};
use memprofile_core::faults::events::PERIOD;
use memprofile_core::kernel::process::children;
use memprofile_core::records::CodeMethod;
use memprofile_core::units::Pid;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, TryRecvError};

const MOST_PROCESSES: usize = 1024;
const MOST_SMALL: usize = 16_384;
const MOST_ENDED: usize = 256;
const MOST_CLAIMS: usize = 500_000;

/// Most processes end before they have had this many samples, and cost nothing.
const SAMPLES_TO_MATTER: u32 = 24;

pub struct Engine {
    tools: Tools,
    processes: FxHashMap<Pid, Process>,
    /// The samples of each process that does not matter yet, since its exec.
    small: FxHashMap<Pid, u32>,
    ended: Vec<(Portrait, u64)>,
    uncovered: Uncovered,
    /// For each ring, the samples that it lost just now.
    lost: Vec<u64>,
    pace: Pace,
    peak: Picture,
    /// The most that the step has held. The picture may be of a later moment that was nearly as high.
    high: u64,
    /// Counts the pictures.
    version: Arc<AtomicU64>,
    census: Effort,
    poll: Effort,
    last_sample: u64,
    last_growth: u64,
    last_search: u64,
}

/// When something was last done, and the CPU time that it took.
#[derive(Clone, Copy, Default)]
struct Effort {
    time: u64,
    cost: u64,
}

impl Engine {
    pub fn new(tools: Tools, version: Arc<AtomicU64>) -> Self {
        Self {
            tools,
            processes: FxHashMap::default(),
            small: FxHashMap::default(),
            ended: Vec::new(),
            uncovered: Uncovered::default(),
            lost: Vec::new(),
            pace: Pace::new(clock::now()),
            peak: Picture::default(),
            high: 0,
            version,
            census: Effort::default(),
            poll: Effort::default(),
            last_sample: 0,
            last_growth: 0,
            last_search: 0,
        }
    }

    /// Until the requests end. `bell` rings with each.
    pub fn run(&mut self, requests: &Receiver<Request>, bell: &OwnedFd) {
        let (mut spent, mut resume, mut has_skipped_pause) = (clock::spent(), 0, false);
        loop {
            let is_pausing = clock::now() < resume;
            let until = if is_pausing { Some(resume) } else { self.next_round() };
            if wait(&self.tools.access, bell, !is_pausing, until) {
                let _ = rustix::io::read(bell, &mut [0; 8]);
                self.tools.access.receive();
                loop {
                    match requests.try_recv() {
                        Ok(request) => self.serve(request),
                        Err(TryRecvError::Empty) => break,
                        Err(TryRecvError::Disconnected) => return,
                    }
                }
            }
            if clock::now() < resume {
                continue;
            }
            let (had_samples, were_late) = self.round();
            let (now, cost) = (clock::now(), clock::spent() - spent);
            // A census has a spacing of its own, and does not lengthen the pause.
            self.take_census_if_due(now, had_samples);
            let before = std::mem::replace(&mut spent, clock::spent());
            self.pace.allowance.spend(now, spent - before);
            // A stack that is read as the next sample arrives is worth more than one that is read after a pause.
            has_skipped_pause = were_late && !has_skipped_pause && self.pace.allowance.is_ample();
            let least =
                if self.processes.values().any(Process::is_python) { MILLISECOND } else { 2 * MILLISECOND };
            if (had_samples || self.pace.allowance.is_spent()) && !has_skipped_pause {
                resume = now + self.pace.pause(now, cost, least);
            }
        }
    }

    fn serve(&mut self, request: Request) {
        match request {
            Request::Watch(pid) => self.watch(pid),
            Request::Ask(question, answer) => {
                let is_urgent = question != Question::SoFar;
                if is_urgent {
                    self.round();
                    self.settle_all(clock::now());
                    self.keep_if_high(clock::now());
                }
                let reply = self.answer(question);
                let send = move || drop(answer.send(reply));
                if is_urgent { self.tools.sites.namer().hurry(send) } else { send() }
            }
        }
    }

    fn answer(&self, question: Question) -> Answer {
        let (now, mut picture, mut running) = (clock::now(), None, None);
        if let Question::Kill(victim) = question {
            let living: Vec<_> = self.processes.values().map(|process| process.last_portrait(now)).collect();
            let all = living.iter().chain(self.ended.iter().rev().map(|(process, _)| process));
            running = all
                .into_iter()
                .find(|process| Some(process.pid) == victim)
                .and_then(|process| process.latest);
            picture = Picture::at_kill(victim, now, living, &self.ended);
        }
        let (mut picture, sites) = (picture.unwrap_or_else(|| self.peak.clone()), &self.tools.sites);
        let held = picture.processes.iter_mut().flat_map(|process| &mut process.held);
        held.chain(&mut running).for_each(|(site, _)| *site = sites.fullest(*site));
        let mut notes = self.tools.notes.clone();
        self.tools.access.refusal().into_iter().for_each(|why| notes.add(wording::no_faults(why)));
        Answer { picture, running, tallies: sites.tallies(), method: self.tools.access.method(), notes }
    }

    /// The sampler has seen it start or grow.
    fn watch(&mut self, pid: Pid) {
        let has_samples = self.small.contains_key(&pid) || self.processes.contains_key(&pid);
        let is_sampling = self.tools.access.method() != CodeMethod::Polling;
        let Some(stat) = proc::living(pid).filter(|_| !self.pace.allowance.is_spent()) else { return };
        if is_sampling && !has_samples && stat.faults > 50 * PERIOD && self.uncovered.is_new(pid) {
            self.tools.access.cover(pid);
        }
        // Without samples, or with none from system calls, even a small process must be watched for growth.
        let is_large =
            || SizeFile::open(pid).and_then(|file| file.read()).is_some_and(|size| size.resident > 8 * MIB);
        if !is_sampling || is_large() {
            self.track(pid);
        }
    }

    fn track(&mut self, pid: Pid) {
        if self.processes.get(&pid).is_some_and(|process| !process.is_same_program()) {
            self.end(pid, clock::now());
        }
        if !self.processes.contains_key(&pid) && self.processes.len() < MOST_PROCESSES {
            self.processes.extend(Process::open(pid, &mut self.tools).map(|process| (pid, process)));
        }
    }

    fn end(&mut self, pid: Pid, now: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.settle(u64::MAX, true, &mut self.tools.sites);
        process.ledger.close();
        let portrait = process.last_portrait(now);
        self.keep_if_high(now);
        self.processes.remove(&pid);
        self.ended.push((portrait, now));
        if self.ended.len() > MOST_ENDED {
            self.ended.remove(0);
        }
    }

    fn next_round(&self) -> Option<u64> {
        let now = clock::now();
        let is_unsettled = self.processes.values().any(Process::is_unsettled);
        let next_census = self.census_spacing(true).map(|spacing| self.census.time + spacing);
        let soon =
            [is_unsettled.then_some(now), next_census].map(|time| Some(time?.max(now + LONGEST_WAIT / 3)));
        soon.into_iter().chain([self.next_poll(now), self.uncovered.next_look()]).flatten().min()
    }

    fn next_poll(&self, now: u64) -> Option<u64> {
        let is_blind = self.tools.access.method() != CodeMethod::Faults;
        let is_needed = |process: &Process| is_blind || process.is_unsettled() || process.ledger.unseen() > 0;
        if self.processes.values().any(is_needed) {
            return Some(self.poll.time + self.pace.poll_interval(now, self.poll.cost));
        }
        // A sweep goes on beyond its last sample, by many MiB on huge pages, and only the size shows that.
        let at_rest = self.last_growth + LONGEST_WAIT;
        (self.poll.time < at_rest).then(|| at_rest.max(self.poll.time + 100 * self.poll.cost))
    }

    /// Says whether there were samples, and whether their stacks were read late.
    fn round(&mut self) -> (bool, bool) {
        let had_samples = self.take_samples();
        let stirred = self.processes.values_mut().filter(|process| process.has_new_samples());
        let late = stirred.map(|process| process.read_stacks(&mut self.tools.sites));
        let were_late = late.filter(|is_late| *is_late).count() > 0;
        let now = clock::now();
        if had_samples {
            self.last_sample = now;
        }
        self.uncovered.look(now).into_iter().for_each(|pid| self.tools.access.cover(pid));
        self.processes.values_mut().for_each(|process| process.settle(now, false, &mut self.tools.sites));
        // Near the high, what the others have freed must not be added to what one has gained.
        let spacing =
            if had_samples && self.size() > self.high / 2 { self.poll.cost * 20 } else { SECOND / 5 };
        let is_poll = self.next_poll(now).is_some_and(|time| time <= now) || now > self.poll.time + spacing;
        let size_before = self.size();
        self.read_sizes(now, is_poll);
        if self.size() > size_before + MIB {
            self.last_growth = now;
        }
        if is_poll && self.tools.access.method() == CodeMethod::Polling {
            self.search(now);
        }
        self.keep_if_high(now);
        (had_samples, were_late)
    }

    fn take_samples(&mut self) -> bool {
        let (rings, mut had_samples) = (self.tools.access.rings().to_vec(), false);
        self.lost.resize(rings.len(), 0);
        ring::drain(&rings, |ring, record| {
            had_samples = true;
            self.take(ring, record);
        });
        had_samples
    }

    fn take(&mut self, ring: usize, record: Record) {
        if self.small.len() > MOST_SMALL {
            self.small.clear();
        }
        match record {
            Record::Lost(count) => self.lost[ring] += count,
            Record::Exec(pid) => {
                self.end(pid, clock::now());
                self.small.insert(pid, 0);
            }
            // Loading any program takes faults, so one that has had none lost its events as it began.
            Record::Exit(pid) if self.small.remove(&pid) == Some(0) => {
                self.uncovered.watch(pid, clock::now())
            }
            Record::Exit(pid) => self.end(pid, clock::now()),
            Record::Sample(sample) => {
                if !self.processes.contains_key(&sample.pid) {
                    let count = self.small.entry(sample.pid).or_default();
                    let is_huge = self.tools.pages.is_huge(sample.address, sample.page_size);
                    *count += if is_huge { SAMPLES_TO_MATTER } else { 1 };
                    if *count >= SAMPLES_TO_MATTER {
                        *count = 1;
                        self.track(sample.pid);
                    }
                }
                if let Some(process) = self.processes.get_mut(&sample.pid) {
                    let lost = if sample.is_deep { 0 } else { std::mem::take(&mut self.lost[ring]) };
                    process.take(&sample, 1 + lost, &mut self.tools);
                }
            }
        }
    }

    fn read_sizes(&mut self, now: u64, of_all: bool) {
        let start = clock::spent();
        let due = self.processes.iter().filter(|(_, process)| of_all || process.has_new_samples());
        let sizes: Vec<(Pid, Option<Size>)> = due.map(|(pid, process)| (*pid, process.read_size())).collect();
        if of_all {
            self.poll = Effort { time: now, cost: clock::spent() - start };
        }
        // The high may be over, and its last touches must be in its picture.
        if sizes.iter().any(|(pid, size)| size.is_none_or(|size| self.processes[pid].is_fall(size))) {
            self.settle_all(now);
            self.keep_if_high(now);
        }
        // Those that have gone come first, so that they are not added to what the others have gained since.
        sizes.iter().filter(|(_, size)| size.is_none()).for_each(|(pid, _)| self.end(*pid, now));
        for (pid, size) in sizes {
            if let Some((process, size)) = self.processes.get_mut(&pid).zip(size) {
                process.resize(now, size, &mut self.tools.sites);
            }
        }
        self.pace.note_size(now, self.size());
    }

    /// Without events nothing tells of a fork or an exec, and the sampler notices them too late.
    fn search(&mut self, now: u64) {
        if now > self.last_search + 4 * self.pace.poll_interval(now, self.poll.cost) {
            self.last_search = now;
            let known: Vec<Pid> = self.processes.keys().copied().collect();
            known
                .iter()
                .flat_map(|pid| children(*pid, false))
                .chain(known.clone())
                .for_each(|pid| self.track(pid));
        }
    }

    fn settle_all(&mut self, now: u64) {
        self.processes.values_mut().for_each(|process| process.settle(now, true, &mut self.tools.sites));
    }

    fn size(&self) -> u64 {
        self.processes.values().map(|process| process.ledger.size()).sum()
    }

    fn is_in_doubt(&self) -> bool {
        let ledgers = self.processes.values().map(|process| &process.ledger);
        ledgers.clone().map(Ledger::doubt).sum::<u64>() + ledger::overlap(ledgers)
            > (self.size() / 25).max(4 * MIB)
    }

    fn is_near_high(&self) -> bool {
        self.size() >= self.high - self.high / 100
    }

    fn keep_if_high(&mut self, now: u64) {
        let is_changed = self.processes.values().any(|process| process.ledger.is_changed());
        if is_changed && self.is_near_high() && !self.is_in_doubt() {
            self.high = self.high.max(self.size());
            self.processes.values_mut().for_each(|process| process.ledger.mark_seen());
            self.peak =
                Picture { time: now, processes: self.processes.values().map(Process::portrait).collect() };
            self.version.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// How long after the last census the next is due, if there is a reason for one.
    fn census_spacing(&self, is_quiet: bool) -> Option<u64> {
        let ledgers = || self.processes.values().map(|process| &process.ledger);
        let is_higher = self.size() > self.high + self.high / 100 + MIB;
        // Old claims on freed addresses would take memory that arrives there unsampled.
        let needs_addresses =
            ledgers().any(|ledger| ledger.unseen() > if ledger.freed() > MIB { 0 } else { 16 * MIB });
        let has_freed_much = ledgers().any(|ledger| ledger.doubt() > (ledger.size() / 10).max(16 * MIB));
        let changed: u64 = ledgers().map(|ledger| ledger.changed()).sum();
        let times_its_cost = match () {
            () if is_higher && self.is_in_doubt() => 3,
            () if needs_addresses => 8,
            () if is_quiet && self.is_near_high() && changed > (self.size() / 50).max(4 * MIB) => 30,
            () if has_freed_much => 300,
            () => return None,
        };
        Some(
            self.census.cost
                * if self.pace.allowance.is_ample() { times_its_cost } else { times_its_cost.max(100) },
        )
    }

    fn take_census_if_due(&mut self, now: u64, had_samples: bool) {
        let claims: usize = self.processes.values().map(|process| process.ledger.claims.len()).sum();
        if claims > MOST_CLAIMS {
            let crowded = self.processes.values_mut().max_by_key(|process| process.ledger.claims.len());
            crowded.into_iter().for_each(|process| process.ledger.claims.coarsen());
        }
        let is_quiet = !had_samples && now > self.last_sample + LONGEST_WAIT / 4;
        if self.census_spacing(is_quiet).is_none_or(|spacing| now < self.census.time + spacing)
            || self.pace.allowance.is_spent()
        {
            return;
        }
        let start = clock::spent();
        self.settle_all(now);
        let mut processes: Vec<&mut Process> = self.processes.values_mut().collect();
        processes.sort_by_key(|process| process.identity);
        let largest = processes
            .iter()
            .map(|process| process.ledger.resident().max(process.ledger.claims.bytes() / 4))
            .max();
        let mut census = Census::new(processes.len(), largest.unwrap_or(0));
        for process in processes {
            if now > self.census.time + SECOND / 5 {
                process.ledger.forget_just_before();
            }
            process.take_census(&mut census, &mut self.tools);
        }
        self.census = Effort { time: clock::now(), cost: clock::spent() - start };
        self.keep_if_high(now);
    }
}

/// Says whether there is a request, or word from root.
fn wait(access: &Access, bell: &OwnedFd, for_samples: bool, until: Option<u64>) -> bool {
    let others: Vec<_> = [bell.as_fd()].into_iter().chain(access.root()).collect();
    let rings = access.rings().iter().filter(|_| for_samples).map(|ring| ring.bell.as_fd());
    let mut waits: Vec<_> =
        others.iter().copied().chain(rings).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let left = until.map(|time| time.saturating_sub(clock::now()));
    let timeout =
        left.map(|left| Timespec { tv_sec: (left / SECOND) as i64, tv_nsec: (left % SECOND) as i64 });
    let _ = poll(&mut waits, timeout.as_ref());
    waits[..others.len()].iter().any(|wait| !wait.revents().is_empty())
}

/// Many ranks take many descriptors. And since Linux 6.12, a thread that asks for short turns gets them sooner.
pub fn prepare_thread() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: MILLISECOND / 5,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the structure is as large as it says, and outlives the call.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
