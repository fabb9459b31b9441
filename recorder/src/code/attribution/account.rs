//! One process: its faults, stacks and sizes go in, and what each stack holds comes out.

use super::join::{Join, Placement};
use super::ledger::Ledger;
use super::lessons::Lessons;
use super::observation::{Size, StackSource};
use super::polling::Polling;
use super::snapshot::ProcessSnapshot;
use super::stack_id::StackId;
use super::sweeps::{Fault, Pages, Sweeps};
use crate::code::MIB;
use crate::code::clock::MILLISECOND;
use memprofile_core::units::Pid;
use rustc_hash::FxHashMap;

const MOST_THREADS: usize = 512;

/// A process that is killed shrinks for a while before it is gone.
const LONGEST_FALL: u64 = 300 * MILLISECOND;

/// All that a stack has touched, freed since or not.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub touched: u64,
    pub samples: u32,
}

pub type Tallies = FxHashMap<StackId, Tally>;

pub struct Account {
    pub pid: Pid,
    pub start_ticks: u64,
    pub ledger: Ledger,
    threads: FxHashMap<i32, Thread>,
    polling: Polling,
    /// Growth that awaits a polled stack.
    unpolled: Option<u64>,
    /// The stack of its latest fault, and the time.
    latest: Option<(StackId, u64)>,
    has_new_samples: bool,
    before_fall: Option<(ProcessSnapshot, u64)>,
}

struct Thread {
    sweeps: Sweeps,
    join: Join,
}

impl Account {
    pub fn new(pid: Pid, start_ticks: u64, ledger: Ledger) -> Self {
        Self {
            pid,
            start_ticks,
            ledger,
            threads: FxHashMap::default(),
            polling: Polling::default(),
            unpolled: None,
            latest: None,
            has_new_samples: false,
            before_fall: None,
        }
    }

    pub fn has_new_samples(&self) -> bool {
        self.has_new_samples
    }

    /// Whether it needs another round soon, even without a sample.
    pub fn is_unsettled(&self) -> bool {
        self.polling.is_active() || self.threads.values().any(|thread| thread.join.is_waiting())
    }

    /// The threads whose stacks are to be read now, each with the time of its latest fault.
    pub fn unread_threads(&self) -> impl Iterator<Item = (i32, u64)> + '_ {
        self.threads.iter().filter_map(|(tid, thread)| Some((*tid, thread.join.unread_since()?)))
    }

    /// If a stack is to be polled now: by how much the process has just grown, and whether polling is under way.
    pub fn wants_poll(&self) -> Option<(u64, bool)> {
        Some((self.unpolled?, self.polling.is_active()))
    }

    pub(super) fn take_fault(
        &mut self,
        tid: i32,
        fault: Fault,
        source: StackSource,
        pages: Pages,
        tallies: &mut Tallies,
    ) {
        if self.threads.len() > MOST_THREADS {
            self.threads.retain(|_, thread| thread.join.is_waiting());
        }
        let thread = self
            .threads
            .entry(tid)
            .or_insert_with(|| Thread { sweeps: Sweeps::of_thread(tid), join: Join::default() });
        let touch = thread.sweeps.follow(fault, pages);
        self.ledger.notice(&touch);
        self.has_new_samples = true;
        match source {
            StackSource::Reading(fallback) => thread.join.touched(touch, fallback),
            StackSource::SampleForNow(stack) => thread.join.touched_outside(touch, stack),
            StackSource::Sample(stack) => {
                self.ledger.place(&touch, stack);
                count(tallies, stack, touch.bytes);
                self.latest = Some((stack, fault.time));
            }
        }
    }

    pub(super) fn take_stack(&mut self, tid: i32, time: u64, stack: StackId) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.join.read(time, stack);
        }
    }

    pub(super) fn place_touches(
        &mut self,
        now: u64,
        is_hurried: bool,
        lessons: &mut Lessons,
        tallies: &mut Tallies,
    ) {
        for thread in self.threads.values_mut() {
            thread.join.place_touches(now, is_hurried, lessons, |touch, stack, placement| {
                match placement {
                    Placement::First => self.ledger.place(touch, stack),
                    Placement::Correction => self.ledger.correct(touch, stack),
                }
                count(tallies, stack, touch.bytes);
                if stack.is_known() && self.latest.is_none_or(|(_, time)| time < touch.time) {
                    self.latest = Some((stack, touch.time));
                }
            });
        }
    }

    pub fn is_fall(&self, Size { resident, .. }: Size) -> bool {
        resident + (resident / 50).max(MIB) < self.ledger.resident()
    }

    pub(super) fn resize(&mut self, now: u64, size: Size, tallies: &mut Tallies) {
        let grown = size.resident.saturating_sub(self.ledger.resident());
        if self.is_fall(size) {
            self.before_fall = Some((self.last_snapshot(now), now));
        } else if grown > 0 {
            self.before_fall = None;
        }
        let has_samples = std::mem::take(&mut self.has_new_samples);
        self.ledger.resize(size.resident);
        self.ledger.share(size.shared);
        self.unpolled = Some(if has_samples { 0 } else { grown });
        let is_unseen = !has_samples && (self.polling.is_active() || grown > 0 && self.ledger.is_unsampled());
        if !is_unseen {
            self.take_polled(now, None, tallies);
        }
    }

    pub(super) fn take_polled(&mut self, now: u64, read: Option<(i32, StackId)>, tallies: &mut Tallies) {
        self.polling.poll(now, self.unpolled.take().unwrap_or(0), read, |stack, bytes| {
            self.ledger.place_polled(stack, bytes);
            count(tallies, stack, bytes);
            self.latest = Some((stack, now));
        });
    }

    pub(super) fn snapshot(&self) -> ProcessSnapshot {
        let ledger = &self.ledger;
        ProcessSnapshot {
            pid: self.pid,
            size: ledger.size(),
            doubt: ledger.doubt(),
            held: ledger.held().collect(),
            latest: self.latest,
        }
    }

    /// As it was before it began to shrink, if it just has.
    pub(super) fn last_snapshot(&self, now: u64) -> ProcessSnapshot {
        let falling = self.before_fall.as_ref().filter(|(_, time)| now < time + LONGEST_FALL);
        falling.map_or_else(|| self.snapshot(), |(snapshot, _)| snapshot.clone())
    }
}

fn count(tallies: &mut Tallies, stack: StackId, bytes: u64) {
    let tally = tallies.entry(stack).or_default();
    tally.touched += bytes;
    tally.samples = tally.samples.saturating_add(1);
}
