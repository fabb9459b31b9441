//! What other sweeps teach about those whose stacks were read too late.
//!
//! A loop makes the same call again and again. Each time the same instruction faults at the same depth of the stack,
//! over about as much memory. Once two such sweeps have shown the same stack, and none another, the rest have it too.
//! Forked workers have the same addresses, so they learn from each other.

use super::stack_id::StackId;
use super::sweeps::{Touch, is_same_loop};
use crate::code::MIB;

use rustc_hash::FxHashMap;

const MOST_DEPTHS: usize = 4096;
const MOST_AT_A_DEPTH: usize = 32;

/// A sample of huge pages stands for so much, however small the array.
const LEAST_SPREAD: u64 = 28 * MIB;

#[derive(Default)]
pub struct Lessons {
    /// By the stack pointer, with the latest first.
    by_depth: FxHashMap<u64, Vec<Lesson>>,
    /// Counts those that have become sure.
    pub version: u64,
}

struct Lesson {
    ip: u64,
    stack: StackId,
    longest_sweep: u64,
    sweeps: u32,
    last_sweep: u64,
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
            None => Lesson { ip: touch.ip, stack, longest_sweep: 0, sweeps: 0, last_sweep: 0 },
        };
        let is_new_sweep = std::mem::replace(&mut lesson.last_sweep, touch.sweep) != touch.sweep;
        lesson.sweeps += u32::from(is_new_sweep);
        lesson.longest_sweep = lesson.longest_sweep.max(touch.swept);
        self.version += u64::from(is_new_sweep && lesson.sweeps == 2);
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
        // A stack that is read just after its sweep is sometimes the next line's.
        let usual =
            alike.into_iter().find(|lesson| lesson.sweeps >= 2 && lesson.sweeps * 4 >= all_sweeps * 3)?;
        Some(usual.stack)
    }
}
