//! Blames growth that no sample stands for on the stacks that were read around it. Pure.
//!
//! A stack counts only once the process has grown both before and after it was read, so a line that merely follows an
//! allocation gets nothing.

use super::stack_id::StackId;
use crate::code::clock::MILLISECOND;

/// Between polls further apart, whole lines can have come and gone.
pub const LONGEST_GAP: u64 = 25 * MILLISECOND;

#[derive(Default)]
pub struct Polling {
    last_poll: u64,
    last: Option<PolledStack>,
}

#[derive(Clone, Copy)]
struct PolledStack {
    stack: StackId,
    thread: i32,
    /// Growth just before it, which is its own if more follows.
    owed: u64,
    /// When growth was last seen both before and after a reading of this stack.
    confirmed: Option<u64>,
}

impl Polling {
    pub fn is_active(&self) -> bool {
        self.last.is_some()
    }

    /// `grown` is the growth since the poll before. `read` is a thread and its stack, if one was read.
    pub fn poll(
        &mut self,
        time: u64,
        grown: u64,
        read: Option<(i32, StackId)>,
        mut place: impl FnMut(StackId, u64),
    ) {
        let (thread, stack) = read.unzip();
        let is_soon = time <= std::mem::replace(&mut self.last_poll, time) + LONGEST_GAP;
        let last = self.last.take();
        let goes_on = last.filter(|last| Some(last.stack) == stack);
        if grown == 0 {
            // It may only have been waiting for a CPU, or for the disk.
            self.last =
                goes_on.filter(|last| last.confirmed.is_some_and(|then| time < then + 8 * LONGEST_GAP));
        } else if let Some(last) = goes_on.filter(|last| is_soon || last.confirmed.is_some()) {
            place(last.stack, last.owed + grown);
            self.last = Some(PolledStack { owed: 0, confirmed: Some(time), ..last });
        } else {
            let mut owed = if is_soon { grown } else { 0 };
            // A thread's few small faults can be drawn beside another's huge pages, so one reading of it proves nothing.
            let has_moved_on = |last: &PolledStack| Some(last.thread) == thread || last.confirmed.is_some();
            if let Some(last) = last.filter(|last| is_soon && has_moved_on(last)) {
                owed = grown / 2;
                place(last.stack, last.owed + grown - owed);
            }
            self.last = read.map(|(thread, stack)| PolledStack { stack, thread, owed, confirmed: None });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the growth and the stack of polls that are 2 ms apart. Sites from 10 are a second thread's.
    fn blamed(polls: &[(u64, u32)]) -> [u64; 3] {
        let (mut polling, mut blamed) = (Polling::default(), [0; 3]);
        for (number, (grown, stack)) in (0..).zip(polls) {
            let place = |stack: StackId, bytes| blamed[stack.0 as usize] += bytes;
            polling.poll(
                number * 2 * MILLISECOND,
                *grown,
                Some((*stack as i32 / 10, StackId(*stack % 10))),
                place,
            );
        }
        blamed
    }

    #[test]
    fn the_line_after_the_last_growth_gets_nothing() {
        assert_eq!(blamed(&[(10, 0), (10, 0), (10, 1), (10, 1), (10, 2), (0, 2)]), [25, 20, 0]);
    }

    #[test]
    fn the_line_that_starts_a_thread_does_not_get_its_growth() {
        assert_eq!(blamed(&[(10, 0), (10, 11), (10, 11)]), [0, 20, 0]);
    }

    #[test]
    fn a_line_that_runs_between_bursts_gets_nothing() {
        assert_eq!(blamed(&[(10, 2), (0, 2), (10, 2), (0, 2), (10, 2)]), [0; 3]);
    }
}
