//! What a thread's earlier sweeps teach about those whose stacks were read too late.
//!
//! A loop makes the same call again and again. Each time the same instruction faults at the same depth of the stack,
//! over about as much memory. Once two such sweeps have shown the same stack, and none another, the rest have it too.

use super::stack_id::StackId;
use super::sweeps::{Touch, is_same_loop};
use crate::code::MIB;

const MOST_LESSONS: usize = 64;

/// A sample of huge pages stands for so much, however small the array.
const LEAST_SPREAD: u64 = 28 * MIB;

#[derive(Default)]
pub struct Lessons(Vec<Lesson>);

struct Lesson {
    ip: u64,
    sp: u64,
    stack: StackId,
    longest_sweep: u64,
    sweeps: u32,
    last_sweep: u64,
}

impl Lessons {
    /// Takes a touch whose stack is sure. Says whether touches that had none may have one now.
    pub fn learn(&mut self, touch: &Touch, stack: StackId) -> bool {
        let place = self.0.iter().position(|lesson| lesson.stack == stack && lesson.is_about(touch));
        let mut lesson = match place {
            Some(place) => self.0.remove(place),
            None => Lesson { ip: touch.ip, sp: touch.sp, stack, longest_sweep: 0, sweeps: 0, last_sweep: 0 },
        };
        let is_new_sweep = std::mem::replace(&mut lesson.last_sweep, touch.sweep) != touch.sweep;
        lesson.sweeps += u32::from(is_new_sweep);
        lesson.longest_sweep = lesson.longest_sweep.max(touch.swept);
        let has_become_sure = is_new_sweep && lesson.sweeps == 2;
        self.0.truncate(MOST_LESSONS - 1);
        self.0.insert(0, lesson);
        has_become_sure
    }

    /// `swept` is the whole of the touch's sweep.
    pub fn stack_of(&self, touch: &Touch, swept: u64) -> Option<StackId> {
        let is_alike = |lesson: &&Lesson| {
            let longest = lesson.longest_sweep;
            lesson.is_about(touch)
                && swept <= 2 * longest + LEAST_SPREAD
                && longest <= 4 * swept + LEAST_SPREAD
        };
        let alike: Vec<&Lesson> = self.0.iter().filter(is_alike).collect();
        let all_sweeps: u32 = alike.iter().map(|lesson| lesson.sweeps).sum();
        // A stack that is read just after its sweep is sometimes the next line's.
        let usual =
            alike.into_iter().find(|lesson| lesson.sweeps >= 2 && lesson.sweeps * 4 >= all_sweeps * 3)?;
        Some(usual.stack)
    }
}

impl Lesson {
    fn is_about(&self, touch: &Touch) -> bool {
        self.sp == touch.sp && is_same_loop(self.ip, touch.ip)
    }
}
