//! What other sweeps teach about those whose stacks were read too late.
//!
//! A loop makes the same call again and again. Each time the same instruction faults at the same depth of the stack,
//! over about as much memory. Once two such sweeps have shown the same stack, and none another, the rest have it too.
//! Forked workers have the same addresses, so they learn from each other. Of those that run together, one is enough.

use super::stack_id::StackId;
use super::sweeps::{Touch, is_same_loop};
use crate::code::MIB;
use crate::code::clock::MILLISECOND;

use rustc_hash::FxHashMap;

const MOST_DEPTHS: usize = 4096;
const MOST_AT_A_DEPTH: usize = 32;

/// A sample of huge pages stands for so much, however small the array.
const LEAST_SPREAD: u64 = 28 * MIB;

/// Workers whose large sweeps are this near in time are taken to run the same line.
const TOGETHER: u64 = 100 * MILLISECOND;
const LARGE_SWEEP: u64 = 8 * MIB;

#[derive(Default)]
pub struct Lessons {
    /// By the stack pointer, with the latest first.
    by_depth: FxHashMap<u64, Vec<Lesson>>,
    /// Rises when one may explain more than before.
    pub version: u64,
}

struct Lesson {
    ip: u64,
    stack: StackId,
    longest_sweep: u64,
    sweeps: u32,
    latest: Touch,
}

impl Lessons {
    /// Takes a touch whose stack is sure.
    pub fn learn(&mut self, touch: &Touch, stack: StackId) {
        if self.by_depth.len() > MOST_DEPTHS {
            self.by_depth.clear();
        }
        let lessons = self.by_depth.entry(touch.sp).or_default();
        let place =
            lessons.iter().position(|lesson| lesson.stack == stack && is_same_loop(lesson.ip, touch.ip));
        let mut lesson = match place {
            Some(place) => lessons.remove(place),
            None => Lesson { ip: touch.ip, stack, longest_sweep: 0, sweeps: 0, latest: Touch::default() },
        };
        let is_new_sweep = std::mem::replace(&mut lesson.latest, touch.clone()).sweep != touch.sweep;
        let doublings = |bytes: u64| (bytes / LARGE_SWEEP).checked_ilog2();
        let has_doubled = doublings(touch.swept) > doublings(lesson.longest_sweep);
        lesson.sweeps += u32::from(is_new_sweep);
        lesson.longest_sweep = lesson.longest_sweep.max(touch.swept);
        self.version += u64::from(is_new_sweep && lesson.sweeps == 2 || has_doubled);
        lessons.truncate(MOST_AT_A_DEPTH - 1);
        lessons.insert(0, lesson);
    }

    /// `swept` is the whole of the touch's sweep.
    pub fn stack_of(&self, touch: &Touch, swept: u64) -> Option<StackId> {
        let is_alike = |lesson: &&Lesson| {
            let longest = lesson.longest_sweep;
            is_same_loop(lesson.ip, touch.ip)
                && swept <= 2 * longest + LEAST_SPREAD
                && longest <= 4 * swept + LEAST_SPREAD
        };
        let alike: Vec<&Lesson> = self.by_depth.get(&touch.sp)?.iter().filter(is_alike).collect();
        let all_sweeps: u32 = alike.iter().map(|lesson| lesson.sweeps).sum();
        let is_beside = |lesson: &Lesson| {
            lesson.longest_sweep >= LARGE_SWEEP
                && lesson.latest.thread() != touch.thread()
                && lesson.latest.time.abs_diff(touch.time) <= TOGETHER
        };
        // A stack that is read just after its sweep is sometimes the next line's.
        let is_usual = |lesson: &&Lesson| {
            (lesson.sweeps >= 2 || is_beside(lesson)) && lesson.sweeps * 4 >= all_sweeps * 3
        };
        alike.into_iter().find(is_usual).map(|lesson| lesson.stack)
    }
}

#[cfg(test)]
mod tests {
    use super::super::sweeps::{Fault, Pages, Sweeps};
    use super::*;

    #[test]
    fn one_sweep_explains_only_another_workers_at_the_same_time() {
        let sweep = |thread: &mut Sweeps, milliseconds: u64| {
            let fault =
                Fault { time: milliseconds * MILLISECOND, page_size: Some(2 * MIB), ..Fault::default() };
            thread.follow(fault, Pages { small: 4096, huge: 2 * MIB })
        };
        let (mut lessons, mut first, mut second) =
            (Lessons::default(), Sweeps::of_thread(1), Sweeps::of_thread(2));
        lessons.learn(&sweep(&mut first, 0), StackId(7));
        let others = [sweep(&mut second, 30), sweep(&mut second, 900), sweep(&mut first, 30)];
        assert_eq!(others.map(|touch| lessons.stack_of(&touch, touch.swept)), [Some(StackId(7)), None, None]);
    }
}
