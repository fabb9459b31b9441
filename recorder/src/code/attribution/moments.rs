//! What each stack held over the step's whole life, in a bounded number of moments.
//!
//! Time is cut into equal stretches, and each keeps its highest moment. So no stage's high is lost, however short.

use super::snapshot::Snapshot;
use super::stack_id::{ByStack, StackId};
use crate::code::clock::MILLISECOND;

const MOST_MOMENTS: usize = 240;
const MOST_MARKS: usize = 100;
const MOST_STACKS: usize = 800;
const FIRST_STRETCH: u64 = 25 * MILLISECOND;

#[derive(Clone)]
pub struct Moment {
    pub time: u64,
    pub size: u64,
    pub held: Vec<(StackId, u64)>,
}

impl Moment {
    fn of(snapshot: &Snapshot) -> Self {
        let mut by_stack = ByStack::default();
        for (stack, bytes) in snapshot.processes.iter().flat_map(|process| &process.held) {
            *by_stack.entry(*stack).or_default() += bytes;
        }
        let mut held: Vec<_> = by_stack.into_iter().collect();
        held.sort_unstable_by_key(|(stack, bytes)| (std::cmp::Reverse(*bytes), *stack));
        held.truncate(MOST_STACKS);
        Self { time: snapshot.time, size: snapshot.size(), held }
    }
}

#[derive(Default)]
pub struct Moments {
    kept: Vec<Moment>,
    /// A later and lower one of the current stretch. It stands until the next change, so it is kept if that is far.
    latest: Option<Moment>,
    /// How often the stretches have been doubled.
    doublings: u32,
    marks: Vec<u64>,
}

impl Moments {
    /// Whether a snapshot of this time and size would change anything that is kept.
    pub fn wants(&self, time: u64, size: u64) -> bool {
        let Some(last) = self.latest.as_ref().or(self.kept.last()) else { return true };
        self.stretch_of(last.time) != self.stretch_of(time) || size.abs_diff(last.size) > last.size / 50
    }

    pub fn add(&mut self, snapshot: &Snapshot) {
        let moment = Moment::of(snapshot);
        if let Some(latest) =
            self.latest.take().filter(|latest| moment.time > latest.time + 2 * self.length())
        {
            // It belongs to the stretch after its own.
            self.keep(Moment { time: latest.time + self.length(), ..latest });
        }
        self.keep(moment);
        while self.kept.len() > MOST_MOMENTS + self.marks.len() {
            self.doublings += 1;
            let latest = self.latest.take();
            std::mem::take(&mut self.kept).into_iter().chain(latest).for_each(|moment| self.keep(moment));
        }
    }

    fn keep(&mut self, moment: Moment) {
        let is_in_same_stretch =
            self.kept.last().is_some_and(|last| self.stretch_of(last.time) == self.stretch_of(moment.time));
        self.latest = None;
        match self.kept.last_mut().filter(|_| is_in_same_stretch) {
            Some(last) if moment.size >= last.size => *last = moment,
            Some(_) => self.latest = Some(moment),
            None => self.kept.push(moment),
        }
    }

    pub fn mark(&mut self, time: u64) {
        if self.marks.len() < MOST_MARKS {
            self.marks.push(time);
        }
    }

    pub fn all(&self) -> Vec<Moment> {
        self.kept.iter().chain(&self.latest).cloned().collect()
    }

    fn length(&self) -> u64 {
        FIRST_STRETCH << self.doublings
    }

    /// A mark begins a stretch too.
    fn stretch_of(&self, time: u64) -> (u64, usize) {
        (time / self.length(), self.marks.partition_point(|mark| *mark <= time))
    }
}

#[cfg(test)]
mod tests {
    use super::super::snapshot::ProcessSnapshot;
    use super::*;
    use crate::code::clock::SECOND;
    use memprofile_core::units::Pid;

    #[test]
    fn a_stage_of_one_second_survives_a_week() {
        let mut moments = Moments::default();
        for second in 0..7 * 86_400 {
            let size = if second == 5000 { 900 } else { 100 + second % 7 * 10 };
            let held = vec![(StackId(u32::from(second == 5000)), size)];
            let process = ProcessSnapshot { pid: Pid(1), size, doubt: 0, held, latest: None };
            moments.add(&Snapshot { time: second * SECOND, processes: vec![process] });
        }
        let all = moments.all();
        assert!(all.len() <= MOST_MOMENTS + 1 && all.is_sorted_by_key(|moment| moment.time));
        assert!(all.iter().any(|moment| moment.held == [(StackId(1), 900)]));
    }
}
