//! The step's share of one device, and when that is worth a new list of its processes. No I/O and no clock.
//!
//! A device's total includes other jobs, so it only ever says when to look. Every figure comes from a list.

use super::driver::Identity;
use super::members::Owner;
use memprofile_core::records::Gpu;
use memprofile_core::text::shorten;
use memprofile_core::units::{Bytes, Pid};

/// An idle device's total moves by less, and a process's context takes more.
const NOISE: Bytes = Bytes::mib(8);

/// A total that is so many times the highest listed does not wait its turn: it may be gone by then.
const LEAP: f64 = 1.05;

const SECONDS_BETWEEN_LISTS: f64 = 0.9;
const LONGEST_WITHOUT_A_LIST: f64 = 30.0;

/// Why a list is due, the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Reason {
    /// The total is higher than at any list, so this may be the peak.
    NewHigh,
    Moved,
    /// The same, but it was listed a moment ago, or is not known to be the step's.
    MovedAgain,
    /// One process may have taken what another gave up.
    Stale,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub pid: Pid,
    pub size: Option<Bytes>,
    pub owner: Owner,
}

pub struct Share {
    pub gpu: Gpu,
    /// Of the last list. `None` if that failed.
    pub entries: Option<Vec<Entry>>,
    pub listed_t: f64,
    in_use: Option<Bytes>,
    in_use_at_list: Option<Bytes>,
    highest_listed: Option<Bytes>,
    highest: Option<Bytes>,
    lowest: Option<Bytes>,
    /// Whether a list ever failed, or left the step's share in doubt.
    has_lacked_a_figure: bool,
    /// Whether the total was ever missing, or above an earlier one.
    may_have_risen: bool,
    /// Whether pids that we cannot find may be the step's.
    has_foreign_pids: bool,
}

impl Share {
    pub fn new(identity: &Identity, was_given: bool, has_foreign_pids: bool) -> Self {
        let (uuid, name) = (shorten(&identity.uuid, 96), shorten(&identity.name, 96));
        Self {
            gpu: Gpu { uuid, name, total_bytes: identity.total, was_given, ..Gpu::default() },
            entries: None,
            listed_t: f64::MIN,
            in_use: None,
            in_use_at_list: None,
            highest_listed: None,
            highest: None,
            lowest: None,
            has_lacked_a_figure: false,
            may_have_risen: false,
            has_foreign_pids,
        }
    }

    pub fn is_the_steps(&self) -> bool {
        self.gpu.was_given || self.gpu.was_used
    }

    pub fn take_total(&mut self, in_use: Option<Bytes>) {
        self.may_have_risen |=
            in_use.is_none_or(|now| self.lowest.is_some_and(|lowest| now > lowest + NOISE));
        self.lowest = self.lowest.into_iter().chain(in_use).min();
        self.highest = self.highest.max(in_use);
        self.in_use = in_use;
    }

    pub fn reason_to_list(&self, t: f64) -> Option<Reason> {
        let waited = t - self.listed_t;
        let is_pressing = self.is_the_steps() && waited >= SECONDS_BETWEEN_LISTS;
        let has_moved = match self.in_use.filter(|_| self.entries.is_some()) {
            Some(_) => self.in_use != self.in_use_at_list,
            None => waited >= SECONDS_BETWEEN_LISTS,
        };
        let is_new_high = self.in_use > self.highest_listed.map(|highest| highest + NOISE);
        match has_moved {
            true if is_pressing && is_new_high => Some(Reason::NewHigh),
            true if self.is_a_leap(self.in_use) => Some(Reason::Moved),
            // Where it is not known which devices the step has, any that fills may be one.
            true if is_pressing || is_new_high && waited >= SECONDS_BETWEEN_LISTS => Some(Reason::Moved),
            true => Some(Reason::MovedAgain),
            false => (waited >= (t / 4.0).clamp(SECONDS_BETWEEN_LISTS, LONGEST_WITHOUT_A_LIST))
                .then_some(Reason::Stale),
        }
    }

    fn is_a_leap(&self, total: Option<Bytes>) -> bool {
        total > self.highest_listed.map(|highest| highest.times(LEAP) + NOISE)
    }

    /// Whether these, from the usual list, account for all of the total's move since the last one.
    pub fn is_explained_by(&self, entries: &[Entry]) -> bool {
        let rest = |total: Option<Bytes>, entries: &[Entry]| Some(total? - sum(entries).unwrap_or_default());
        let before = self.entries.as_deref().and_then(|entries| rest(self.in_use_at_list, entries));
        let is_empty = self.in_use.is_some_and(|total| total <= NOISE);
        let is_kept = |old: &Entry| entries.iter().any(|new| new.pid == old.pid);
        let rests = before.zip(rest(self.in_use, entries));
        is_empty
            || own(self.entries.as_deref().unwrap_or_default()).all(is_kept)
                && rests.is_some_and(|(before, now)| before.distance(now) <= NOISE)
    }

    pub fn take_list(&mut self, t: f64, mut entries: Option<Vec<Entry>>) {
        // A driver lists a process until it has freed its memory, which is after its end.
        for entry in entries.iter_mut().flatten().filter(|entry| entry.owner == Owner::Unknown) {
            if self.own().any(|old| old.pid == entry.pid) {
                entry.owner = Owner::Step;
            }
        }
        self.listed_t = t;
        self.in_use_at_list = self.in_use;
        self.entries = entries;
        self.highest_listed = self.highest_listed.max(self.in_use);
    }

    pub fn own(&self) -> impl Iterator<Item = &Entry> {
        own(self.entries.as_deref().unwrap_or_default())
    }

    /// Notes and returns what the step holds now. `at_least` is what one process is known to have held since last time.
    pub fn measure(&mut self, at_least: Option<Bytes>) -> Option<Bytes> {
        let has_unlisted_high = self.is_a_leap(self.highest);
        let entries = self.entries.as_deref().unwrap_or_default();
        let (is_used, gpu) = (own(entries).next().is_some(), &mut self.gpu);
        if is_used || !gpu.was_used {
            gpu.was_shared = entries.iter().any(|entry| entry.owner != Owner::Step);
        }
        let was_used = std::mem::replace(&mut gpu.was_used, is_used);
        gpu.was_used |= was_used;
        let may_be_own = self.has_foreign_pids && self.may_have_risen && !gpu.was_used;
        let is_in_doubt = may_be_own && entries.iter().any(|entry| entry.owner == Owner::Unknown);
        let has_failed = self.entries.is_none() && self.listed_t > f64::MIN;
        self.has_lacked_a_figure |= has_failed || is_in_doubt || own(entries).any(|it| it.size.is_none());
        gpu.has_gaps = self.has_lacked_a_figure || gpu.was_used && has_unlisted_high;
        gpu.stayed_idle = self.entries.is_some() && !(gpu.was_used || gpu.has_gaps || self.may_have_risen);

        let listed = match is_used {
            true => sum(entries),
            false => (self.entries.is_some() && !is_in_doubt).then_some(Bytes::ZERO),
        };
        // Until there is time for a new list, the step holds no more than the whole device does.
        let fallen_to = self.in_use.filter(|_| self.in_use < self.in_use_at_list);
        let held = listed.map(|listed| fallen_to.map_or(listed, |total| listed.min(total))).max(at_least);
        gpu.peak_bytes = gpu.peak_bytes.max(held).filter(|peak| *peak > Bytes::ZERO || !gpu.has_gaps);
        held
    }
}

fn own(entries: &[Entry]) -> impl Iterator<Item = &Entry> {
    entries.iter().filter(|entry| entry.owner == Owner::Step)
}

fn sum(entries: &[Entry]) -> Option<Bytes> {
    own(entries).filter_map(|entry| entry.size).reduce(|a, b| a + b)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(pid: i32, mib: u64, owner: Owner) -> Entry {
        Entry { pid: Pid(pid), size: Some(Bytes::mib(mib)), owner }
    }

    /// Given to the step, and found empty.
    fn fresh(has_foreign_pids: bool) -> Share {
        let mut share = Share::new(&Identity::default(), true, has_foreign_pids);
        see(&mut share, 0.0, 0, &[]);
        share
    }

    fn see(share: &mut Share, t: f64, total: u64, entries: &[Entry]) -> Option<u64> {
        share.take_total(Some(Bytes::mib(total)));
        share.take_list(t, Some(entries.into()));
        share.measure(None).map(Bytes::whole_mib)
    }

    #[test]
    fn a_total_that_moves_without_a_list_never_raises_the_share() {
        let mut share = fresh(false);
        assert_eq!(
            see(&mut share, 1.0, 900, &[entry(1, 300, Owner::Step), entry(2, 600, Owner::Other)]),
            Some(300)
        );
        for (total, held) in [(5000, 300), (200, 200)] {
            share.take_total(Some(Bytes::mib(total)));
            assert_eq!(share.measure(None), Some(Bytes::mib(held)));
        }
        assert_eq!((share.gpu.peak_bytes, share.gpu.was_shared), (Some(Bytes::mib(300)), true));
    }

    #[test]
    fn a_new_high_is_listed_first_and_a_steady_device_seldom() {
        let mut share = fresh(false);
        see(&mut share, 200.0, 500, &[entry(1, 500, Owner::Step)]);
        assert_eq!([201.0, 231.0].map(|t| share.reason_to_list(t)), [None, Some(Reason::Stale)]);
        share.take_total(Some(Bytes::mib(400)));
        assert_eq!(
            [200.2, 201.0].map(|t| share.reason_to_list(t)),
            [Some(Reason::MovedAgain), Some(Reason::Moved)]
        );
        share.take_total(Some(Bytes::mib(600)));
        assert_eq!(share.reason_to_list(201.0), Some(Reason::NewHigh));
        assert!(share.is_explained_by(&[entry(1, 600, Owner::Step)]));
        assert!(!share.is_explained_by(&[entry(1, 500, Owner::Step)]));
    }

    #[test]
    fn a_leap_does_not_wait_behind_the_last_list() {
        let mut share = fresh(false);
        see(&mut share, 2.0, 500, &[entry(1, 500, Owner::Step)]);
        for (total, reason) in [(520, Reason::MovedAgain), (4600, Reason::Moved)] {
            share.take_total(Some(Bytes::mib(total)));
            assert_eq!(share.reason_to_list(2.25), Some(reason));
        }
    }

    #[test]
    fn a_high_that_no_list_saw_makes_the_peak_a_floor_until_one_as_high_is_listed() {
        let mut share = fresh(false);
        see(&mut share, 1.0, 500, &[entry(1, 500, Owner::Step)]);
        share.take_total(Some(Bytes::mib(9000)));
        for (t, mib, has_gaps) in [(2.0, 600, true), (3.0, 8900, false)] {
            see(&mut share, t, mib, &[entry(1, mib, Owner::Step)]);
            assert_eq!((share.gpu.peak_bytes, share.gpu.has_gaps), (Some(Bytes::mib(mib)), has_gaps));
        }
    }

    #[test]
    fn a_device_that_filled_and_emptied_between_two_lists_was_not_idle() {
        let mut share = fresh(false);
        assert!(share.gpu.stayed_idle);
        share.take_total(Some(Bytes::mib(400)));
        see(&mut share, 5.0, 0, &[]);
        assert!(!share.gpu.stayed_idle && !share.gpu.was_used);
    }

    #[test]
    fn in_a_container_a_newcomer_whose_pid_is_not_found_leaves_the_share_unknown() {
        for (has_foreign_pids, peak) in [(true, None), (false, Some(Bytes::ZERO))] {
            let mut share = fresh(has_foreign_pids);
            see(&mut share, 1.0, 700, &[entry(90_000, 700, Owner::Unknown)]);
            see(&mut share, 2.0, 0, &[]);
            assert_eq!(share.gpu.peak_bytes, peak);
        }
    }

    #[test]
    fn a_process_that_has_ended_is_still_the_steps_while_the_driver_lists_it() {
        let mut share = fresh(false);
        see(&mut share, 1.0, 300, &[entry(1, 300, Owner::Step)]);
        assert_eq!(see(&mut share, 2.0, 350, &[entry(1, 350, Owner::Unknown)]), Some(350));
        assert!(!share.gpu.was_shared);
    }
}
