//! Joins one thread's touches with its stacks, which are read a moment later. Pure.
//!
//! By then the thread may be at another line. A stack is surely a sweep's own if the sweep went on after it was read.

use super::lessons::Lessons;
use super::stack_id::StackId;
use super::sweeps::{LONGEST_BREAK, Touch, is_same_loop};
use crate::code::clock::{MICROSECOND, MILLISECOND};
use std::collections::VecDeque;

const MOST_READINGS: usize = 16;
const MOST_WAITING: usize = 16_384;
const MOST_UNEXPLAINED: usize = 2048;

/// As soon after a fault as a stack can be read at all.
pub const AT_ONCE: u64 = 250 * MICROSECOND;
const SOON: u64 = 2 * MILLISECOND;

/// For the stack after a touch. One that still has no stack waits for as long as its sweep may go on.
pub const LONGEST_WAIT: u64 = 30 * MILLISECOND;

/// Less than this may go to another pass of the same loop. More is likely a line of its own, which was missed.
const SMALL_SWEEP: u64 = 8 << 20;
const SAME_PHASE: u64 = 300 * MILLISECOND;

/// A sweep of this much is an array, whose end is often its line's end too.
const ARRAY_SWEEP: u64 = 1 << 20;

#[derive(Default)]
pub struct Join {
    readings: VecDeque<ReadStack>,
    /// Each with the stack that it gets if no reading fits.
    waiting: VecDeque<(Touch, StackId)>,
    /// The same, of a thread that was outside its interpreter at the last reading.
    outside: Vec<(Touch, StackId)>,
    latest: Option<Touch>,
    /// Of the lessons, when `unexplained` was last gone through.
    lessons_version: u64,
    /// Touches that got no stack, each with the size of its sweep.
    unexplained: VecDeque<(Touch, u64)>,
}

pub enum Placement {
    First,
    /// Of a touch that had been placed without a stack.
    Correction,
}

struct ReadStack {
    time: u64,
    stack: StackId,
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
    pub fn touched(&mut self, touch: Touch, fallback: StackId) {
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
        self.waiting.push_back((touch, fallback));
    }

    /// `stack` is the sample's own. It stands, unless the next reading finds the thread in its interpreter.
    pub fn touched_outside(&mut self, touch: Touch, stack: StackId) {
        self.latest = Some(touch.clone());
        self.outside.push((touch, stack));
    }

    /// The time of the latest touch, if no stack has been read since.
    pub fn unread_since(&self) -> Option<u64> {
        let latest = self.latest.as_ref()?.time;
        self.readings.back().is_none_or(|reading| reading.cause.time < latest).then_some(latest)
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty() || !self.outside.is_empty()
    }

    pub fn read(&mut self, time: u64, stack: StackId) {
        let Some(cause) = self.latest.clone() else { return };
        // On a busy node, the recorder often gets the CPU just as the thread goes to sleep at its next line.
        let may_have_ended_line = !cause.is_huge && cause.swept >= ARRAY_SWEEP;
        let is_prompt = time <= cause.time + AT_ONCE && !may_have_ended_line;
        let trust = if is_prompt { Trust::Prompt } else { Trust::Late };
        if self.readings.len() == MOST_READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back(ReadStack { time, stack, cause, trust });
    }

    /// Gives the touches about which nothing more will be learned. In a hurry, also those that have a likely stack.
    pub fn place_touches(
        &mut self,
        now: u64,
        is_hurried: bool,
        lessons: &mut Lessons,
        mut place: impl FnMut(&Touch, StackId, Placement),
    ) {
        if self.readings.back().is_some_and(|reading| reading.stack.is_known()) {
            self.waiting.extend(self.outside.drain(..));
        }
        for (touch, stack) in self.outside.drain(..) {
            place(&touch, stack, Placement::First);
        }
        self.explain_earlier_touches(lessons, &mut place);
        let second_latest = self.readings.iter().nth_back(1).map_or(0, |reading| reading.cause.time);
        let mut sweep = (0, 0);
        while let Some((touch, fallback)) = self.waiting.front().cloned() {
            let is_final = touch.time <= second_latest
                || now > touch.time + LONGEST_WAIT
                || self.waiting.len() > MOST_WAITING;
            if !is_final && !is_hurried {
                return;
            }
            if sweep.0 != touch.sweep {
                let same = self.waiting.iter().take(256).filter(|(other, _)| other.sweep == touch.sweep);
                sweep = (touch.sweep, same.map(|(other, _)| other.bytes).sum());
            }
            let may_go_on = self.latest.as_ref().is_some_and(|latest| {
                latest.sweep == touch.sweep
                    && now < latest.time + LONGEST_BREAK
                    && self.waiting.len() <= MOST_WAITING
            });
            let read = self.stack_of(&touch, sweep.1).filter(|stack| stack.is_known());
            if read.is_none() && (!is_final || may_go_on) {
                return;
            }
            let swept = touch.swept.max(sweep.1);
            let stack = read.or_else(|| lessons.stack_of(&touch, swept)).unwrap_or(fallback);
            place(&touch, stack, Placement::First);
            self.waiting.pop_front();
            if !stack.is_known() {
                self.unexplained.truncate(MOST_UNEXPLAINED - 1);
                self.unexplained.push_front((touch, swept));
            } else if self.is_sure_of(&touch, stack) {
                lessons.learn(&touch, stack);
                self.explain_earlier_touches(lessons, &mut place);
            }
        }
    }

    fn is_sure_of(&self, touch: &Touch, stack: StackId) -> bool {
        self.readings
            .iter()
            .any(|it| it.stack == stack && it.trust > Trust::Late && it.cause.sweep == touch.sweep)
    }

    fn explain_earlier_touches(
        &mut self,
        lessons: &Lessons,
        place: &mut impl FnMut(&Touch, StackId, Placement),
    ) {
        if std::mem::replace(&mut self.lessons_version, lessons.version) == lessons.version {
            return;
        }
        self.unexplained.retain(|(touch, swept)| {
            let stack = lessons.stack_of(touch, *swept);
            stack.inspect(|stack| place(touch, *stack, Placement::Correction)).is_none()
        });
    }

    fn stack_of(&self, touch: &Touch, sweep_bytes: u64) -> Option<StackId> {
        let nearest = |within: u64, fits: &dyn Fn(&ReadStack) -> bool| {
            let fitting = self.readings.iter().filter(|reading| fits(reading));
            let (distance, stack) =
                fitting.map(|reading| (reading.time.abs_diff(touch.time), reading.stack)).min()?;
            (distance <= within).then_some(stack)
        };
        let of_sweep = |trust| {
            nearest(u64::MAX, &|reading| reading.trust == trust && reading.cause.sweep == touch.sweep)
        };
        let unchanged = || {
            let next = self.readings.iter().position(|reading| reading.time >= touch.time)?;
            let (before, after) = (self.readings.get(next.checked_sub(1)?)?, &self.readings[next]);
            (before.stack == after.stack && before.trust.max(after.trust) > Trust::Late)
                .then_some(after.stack)
        };
        let same_loop =
            |reading: &ReadStack| reading.trust > Trust::Late && is_same_loop(reading.cause.ip, touch.ip);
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
        /// The sweep, and the sample's own stack.
        Outside(u64, u32),
        Read(u32),
    }
    use Step::{Outside, Read, Touch as Touched};

    /// Takes steps with their milliseconds.
    fn stacks(steps: &[(u64, Step)]) -> Vec<StackId> {
        let (mut join, mut stacks) = (Join::default(), Vec::new());
        for (time, step) in steps {
            let time = time * MILLISECOND;
            match *step {
                Touched(sweep, mib) => {
                    let (bytes, is_huge) = (mib << 20, mib > 1);
                    let touch = Touch { time, bytes, is_huge, sweep, swept: bytes, ..Touch::default() };
                    join.touched(touch, StackId::UNKNOWN);
                }
                Outside(sweep, stack) => {
                    let touch = Touch { time, bytes: 26 << 20, is_huge: true, sweep, ..Touch::default() };
                    join.touched_outside(touch, StackId(stack));
                }
                Read(stack) => join.read(time, StackId(stack)),
            }
        }
        join.place_touches(u64::MAX, false, &mut Lessons::default(), |_, stack, _| stacks.push(stack));
        stacks
    }

    #[test]
    fn the_line_after_a_sweep_is_not_blamed_for_its_end() {
        let steps = [(0, Touched(1, 26)), (1, Read(7)), (5, Touched(1, 26)), (6, Read(8))];
        assert_eq!(stacks(&steps), [StackId(7); 2]);
    }

    #[test]
    fn a_stack_that_is_read_just_after_an_array_was_filled_may_be_the_next_lines() {
        let seen = [(0, Touched(1, 1)), (0, Read(7)), (1, Touched(1, 1))];
        let missed = [(60, Touched(2, 1)), (61, Touched(2, 1)), (61, Read(8))];
        let steps: Vec<_> = seen.into_iter().chain(missed).collect();
        assert_eq!(stacks(&steps), [StackId(7); 4]);
    }

    #[test]
    fn a_slow_sweep_over_huge_pages_has_its_line() {
        assert_eq!(
            stacks(&[(0, Touched(1, 26)), (3, Read(7)), (900, Touched(1, 26)), (905, Read(8))]),
            [StackId(7); 2]
        );
    }

    #[test]
    fn the_start_of_a_sweep_is_not_the_line_before() {
        let first = [(0, Touched(1, 26)), (1, Read(7)), (2, Touched(1, 26))];
        let second = [(3, Touched(2, 26)), (9, Read(8)), (10, Touched(2, 26))];
        let steps: Vec<_> = first.into_iter().chain(second).collect();
        assert_eq!(stacks(&steps), [StackId(7), StackId(7), StackId(8), StackId(8)]);
    }

    #[test]
    fn a_sweep_that_began_while_the_interpreter_was_thought_idle_has_its_line() {
        let steps = [(0, Outside(1, 3)), (9, Outside(1, 3)), (20, Read(7)), (21, Touched(1, 26))];
        assert_eq!(stacks(&steps), [StackId(7); 3]);
    }

    #[test]
    fn a_thread_that_stays_outside_the_interpreter_keeps_its_samples_stacks() {
        let steps = [(0, Outside(1, 3)), (9, Outside(1, 4)), (20, Read(StackId::UNKNOWN.0))];
        assert_eq!(stacks(&steps), [StackId(3), StackId(4)]);
    }

    #[test]
    fn a_sweep_that_was_over_before_a_stack_was_read_has_no_stack() {
        let steps =
            [(0, Touched(1, 26)), (0, Read(7)), (5, Touched(2, 26)), (9, Touched(2, 26)), (40, Read(9))];
        assert_eq!(stacks(&steps), [StackId(7), StackId::UNKNOWN, StackId::UNKNOWN]);
    }
}
