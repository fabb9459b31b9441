//! Joins one thread's touches with its stacks, which are read a moment later. Pure.
//!
//! By then the thread may be at another line. A stack is surely a sweep's own if the sweep went on after it was read.

use crate::code::clock::{MICROSECOND, MILLISECOND};
use crate::code::faults::sweeps::{LONGEST_BREAK, Touch, is_same_loop};
use crate::code::sites::Site;
use std::collections::VecDeque;

const MOST_READINGS: usize = 16;
const MOST_WAITING: usize = 16_384;

/// As soon after a fault as a stack can be read at all.
pub const AT_ONCE: u64 = 250 * MICROSECOND;
const SOON: u64 = 2 * MILLISECOND;

/// For the stack after a touch. One that still has no site waits for as long as its sweep may go on.
pub const LONGEST_WAIT: u64 = 30 * MILLISECOND;

/// Less than this may go to another pass of the same loop. More is likely a line of its own, which was missed.
const SMALL_SWEEP: u64 = 8 << 20;
const SAME_PHASE: u64 = 300 * MILLISECOND;

#[derive(Default)]
pub struct Join {
    readings: VecDeque<Reading>,
    waiting: VecDeque<Touch>,
    latest: Option<Touch>,
}

struct Reading {
    time: u64,
    site: Site,
    /// The touch before it.
    cause: Touch,
    trust: Trust,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    Late,
    /// Read at once, or while faults kept coming.
    Prompt,
    InSweep,
}

impl Join {
    pub fn touched(&mut self, touch: Touch) {
        for reading in self.readings.iter_mut().rev().take(2).filter(|reading| touch.time > reading.time) {
            let wait = touch.time - reading.time;
            // After a long wait, only a reading that came soon shows that the thread had not left the sweep.
            let patience = match touch.bytes > 1 << 20 || reading.cause.is_huge {
                true if reading.time <= reading.cause.time + 5 * SOON => LONGEST_BREAK,
                true => 5 * LONGEST_WAIT,
                false => SOON,
            };
            if touch.sweep == reading.cause.sweep && wait <= patience {
                reading.trust = Trust::InSweep;
            } else if reading.trust == Trust::Late
                && wait <= SOON
                && reading.time <= reading.cause.time + SOON
            {
                reading.trust = Trust::Prompt;
            }
        }
        self.latest = Some(touch.clone());
        self.waiting.push_back(touch);
    }

    /// For a touch that has its site already. The next may be Python's again, so it still calls for a stack.
    pub fn passed(&mut self, touch: Touch) {
        self.latest = Some(touch);
    }

    /// The time of the latest touch, if no stack has been read since.
    pub fn unread_since(&self) -> Option<u64> {
        let latest = self.latest.as_ref()?.time;
        self.readings.back().is_none_or(|reading| reading.cause.time < latest).then_some(latest)
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn read(&mut self, time: u64, site: Site) {
        let Some(cause) = self.latest.clone() else { return };
        let trust = if time <= cause.time + AT_ONCE { Trust::Prompt } else { Trust::Late };
        if self.readings.len() == MOST_READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back(Reading { time, site, cause, trust });
    }

    /// Gives the touches about which nothing more will be learned. In a hurry, also those that have a likely site.
    pub fn settle(&mut self, now: u64, is_hurried: bool, mut place: impl FnMut(&Touch, Site)) {
        let second_latest = self.readings.iter().nth_back(1).map_or(0, |reading| reading.cause.time);
        let mut sweep = (0, 0);
        while let Some(touch) = self.waiting.front() {
            let is_final = touch.time <= second_latest
                || now > touch.time + LONGEST_WAIT
                || self.waiting.len() > MOST_WAITING;
            if !is_final && !is_hurried {
                return;
            }
            if sweep.0 != touch.sweep {
                let same = self.waiting.iter().take(256).filter(|other| other.sweep == touch.sweep);
                sweep = (touch.sweep, same.map(|other| other.bytes).sum());
            }
            let may_go_on = self.latest.as_ref().is_some_and(|latest| {
                latest.sweep == touch.sweep
                    && now < latest.time + LONGEST_BREAK
                    && self.waiting.len() <= MOST_WAITING
            });
            match self.site_of(touch, sweep.1) {
                None if !is_final || may_go_on => return,
                site => place(touch, site.unwrap_or(Site::UNKNOWN)),
            }
            self.waiting.pop_front();
        }
    }

    fn site_of(&self, touch: &Touch, sweep_bytes: u64) -> Option<Site> {
        let nearest = |within: u64, fits: &dyn Fn(&Reading) -> bool| {
            let fitting = self.readings.iter().filter(|reading| fits(reading));
            let (distance, site) =
                fitting.map(|reading| (reading.time.abs_diff(touch.time), reading.site)).min()?;
            (distance <= within).then_some(site)
        };
        let of_sweep = |trust| {
            nearest(u64::MAX, &|reading| reading.trust == trust && reading.cause.sweep == touch.sweep)
        };
        let unchanged = || {
            let next = self.readings.iter().position(|reading| reading.time >= touch.time)?;
            let (before, after) = (self.readings.get(next.checked_sub(1)?)?, &self.readings[next]);
            (before.site == after.site && before.trust.max(after.trust) > Trust::Late).then_some(after.site)
        };
        let same_loop =
            |reading: &Reading| reading.trust > Trust::Late && is_same_loop(reading.cause.ip, touch.ip);
        of_sweep(Trust::InSweep).or_else(|| of_sweep(Trust::Prompt)).or_else(unchanged).or_else(|| {
            (sweep_bytes < SMALL_SWEEP).then_some(())?;
            nearest(SAME_PHASE, &same_loop)
                .or_else(|| nearest(2 * SOON, &|reading| reading.trust > Trust::Late))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    enum Step {
        /// The sweep, and its MiB.
        Touch(u64, u64),
        Read(u32),
    }
    use Step::{Read, Touch as Touched};

    /// Takes steps with their milliseconds.
    fn sites(steps: &[(u64, Step)]) -> Vec<Site> {
        let (mut join, mut sites) = (Join::default(), Vec::new());
        for (time, step) in steps {
            let time = time * MILLISECOND;
            match *step {
                Touched(sweep, mib) => join.touched(Touch {
                    time,
                    ip: 0,
                    range: 0..0,
                    bytes: mib << 20,
                    is_huge: mib > 1,
                    sweep,
                }),
                Read(site) => join.read(time, Site(site)),
            }
        }
        join.settle(u64::MAX, false, |_, site| sites.push(site));
        sites
    }

    #[test]
    fn the_line_after_a_sweep_is_not_blamed_for_its_end() {
        let steps = [(0, Touched(1, 26)), (1, Read(7)), (5, Touched(1, 26)), (6, Read(8))];
        assert_eq!(sites(&steps), [Site(7); 2]);
    }

    #[test]
    fn a_slow_sweep_over_huge_pages_has_its_line() {
        assert_eq!(
            sites(&[(0, Touched(1, 26)), (3, Read(7)), (900, Touched(1, 26)), (905, Read(8))]),
            [Site(7); 2]
        );
    }

    #[test]
    fn the_start_of_a_sweep_is_not_the_line_before() {
        let first = [(0, Touched(1, 26)), (1, Read(7)), (2, Touched(1, 26))];
        let second = [(3, Touched(2, 26)), (9, Read(8)), (10, Touched(2, 26))];
        let steps: Vec<_> = first.into_iter().chain(second).collect();
        assert_eq!(sites(&steps), [Site(7), Site(7), Site(8), Site(8)]);
    }

    #[test]
    fn a_sweep_that_was_over_before_a_stack_was_read_has_no_site() {
        let steps =
            [(0, Touched(1, 26)), (0, Read(7)), (5, Touched(2, 26)), (9, Touched(2, 26)), (40, Read(9))];
        assert_eq!(sites(&steps), [Site(7), Site::UNKNOWN, Site::UNKNOWN]);
    }
}
