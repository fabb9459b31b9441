//! What has been learned about the step's processes: commands, stacks, and the lines under which they grew. Pure.

use memprofile_core::records::{Frame, Holder, LineGrowth, own_frame};
use memprofile_core::sampler::Growth;
use memprofile_core::units::{Bytes, Pid};
use std::collections::{BTreeMap, HashMap, VecDeque};

const MOST_ENDED: usize = 256;
const MOST_KNOWN: usize = 8192;
const MOST_LINES: usize = 1000;
const LINES_REPORTED: usize = 16;

/// A line that was seen allocating is still to blame for growth that is noticed this much later.
const SECONDS_OF_BLAME: f64 = 1.5;

#[derive(Default)]
pub struct ProcessDetails {
    processes: HashMap<Pid, Known>,
    ended: VecDeque<(Pid, u64)>,
    lines: BTreeMap<(String, u32), LineGrowth>,
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Known {
    start_ticks: u64,
    command: Option<String>,
    latest: Option<Blame>,
    /// The latest that accounts for a good part of the process.
    weighty: Option<Blame>,
}

/// A stack under which a process grew.
#[derive(Clone)]
struct Blame {
    stack: Vec<Frame>,
    t: f64,
    /// How much it grew there without a break, and the size that it reached.
    grown: Bytes,
    size: Bytes,
    was_caught_growing: bool,
}

/// What a process was doing just after it had grown.
pub enum Activity {
    Growing(Vec<Frame>),
    Running(Vec<Frame>),
    Unknown,
}

impl ProcessDetails {
    pub fn set_command(&mut self, pid: Pid, start_ticks: u64, command: Option<String>) {
        if self.processes.len() >= MOST_KNOWN {
            self.processes.retain(|_, known| known.latest.is_some());
        }
        let known = self.processes.entry(pid).or_default();
        if known.start_ticks != start_ticks || command.is_some() && known.command != command {
            *known = Known { start_ticks, command, ..Known::default() };
        }
    }

    pub fn command(&self, pid: Pid) -> Option<String> {
        self.processes.get(&pid)?.command.clone()
    }

    pub fn name_holders(&self, holders: &mut [Holder]) {
        holders
            .iter_mut()
            .for_each(|holder| holder.command = holder.command.take().or_else(|| self.command(holder.pid)));
    }

    /// It is remembered for a while, as word of a kill can come after word of the end.
    pub fn note_end(&mut self, pid: Pid, start_ticks: u64) {
        self.ended.push_back((pid, start_ticks));
        if self.ended.len() > MOST_ENDED
            && let Some((pid, start_ticks)) = self.ended.pop_front()
            && self.processes.get(&pid).is_some_and(|known| known.start_ticks == start_ticks)
        {
            self.processes.remove(&pid);
        }
    }

    pub fn source_of(&self, frame: &Frame) -> Option<Option<String>> {
        self.lines.get(&(frame.file.clone(), frame.line)).map(|line| line.frame.source.clone())
    }

    /// Growth is seen after the fact, so a stack counts most when the process was still growing under it.
    pub fn blame(&mut self, growth: Growth, activity: Activity) {
        let known = self.processes.entry(growth.pid).or_default();
        let just_before = known
            .latest
            .clone()
            .filter(|blame| blame.was_caught_growing && growth.t - blame.t < SECONDS_OF_BLAME);
        let (stack, t, was_caught_growing) = match (activity, just_before) {
            (Activity::Growing(stack), _) => (stack, growth.t, true),
            (_, Some(blame)) => (blame.stack, blame.t, true),
            (Activity::Running(stack), None) => (stack, growth.t, false),
            (Activity::Unknown, None) => return,
        };
        let Some(frame) = own_frame(&stack).cloned() else { return };
        let earlier = known.latest.as_ref().filter(|blame| own_frame(&blame.stack) == Some(&frame));
        let grown = growth.grown + earlier.map_or(Bytes::ZERO, |blame| blame.grown);
        let blame = Blame { stack, t, grown, size: growth.size, was_caught_growing };
        if grown >= growth.size.times(0.1)
            || known.weighty.as_ref().is_none_or(|weighty| growth.size > weighty.size.times(1.5))
        {
            known.weighty = Some(blame.clone());
        }
        known.latest = Some(blame);

        let place = (frame.file.clone(), frame.line);
        if self.lines.len() < MOST_LINES || self.lines.contains_key(&place) {
            let line = self.lines.entry(place).or_insert(LineGrowth { frame, ..LineGrowth::default() });
            (line.grown_bytes, line.samples) =
                (line.grown_bytes + growth.grown, line.samples.saturating_add(1));
        }
    }

    /// The stack and its age, unless the process grew far beyond it unseen.
    pub fn stack_before_kill(&self, pid: Pid, t: f64, size: Bytes) -> Option<(Vec<Frame>, f64)> {
        let blame = self.processes.get(&pid)?.latest.as_ref()?;
        let age = ((t - blame.t).max(0.0) * 1000.0).round() / 1000.0;
        (blame.size >= size.times(0.3) || blame.was_caught_growing && age < 0.3)
            .then(|| (blame.stack.clone(), age))
    }

    /// Of the largest holder that has one, if that is a large holder at all.
    pub fn stack_at_peak(&self, holders: &[Holder]) -> Option<(Pid, Vec<Frame>)> {
        let least = holders.first()?.bytes.times(0.5);
        holders.iter().take_while(|holder| holder.bytes >= least).find_map(|holder| {
            let blame = self.processes.get(&holder.pid)?.weighty.as_ref()?;
            (blame.size >= holder.bytes.times(0.5)).then(|| (holder.pid, blame.stack.clone()))
        })
    }

    pub fn top_lines(&self) -> Vec<LineGrowth> {
        let mut lines: Vec<&LineGrowth> = self.lines.values().collect();
        lines.sort_by_key(|line| std::cmp::Reverse(line.grown_bytes));
        lines.into_iter().take(LINES_REPORTED).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grow(
        details: &mut ProcessDetails,
        t: f64,
        from: u64,
        to: u64,
        activity: fn(Vec<Frame>) -> Activity,
        line: u32,
    ) {
        let growth =
            Growth { t, pid: Pid(1), start_ticks: 0, size: Bytes::mib(to), grown: Bytes::mib(to - from) };
        details.blame(growth, activity(vec![Frame { line, ..Frame::default() }]));
    }

    fn line_at_peak(details: &ProcessDetails, mib: u64) -> Option<u32> {
        let holder = Holder { pid: Pid(1), bytes: Bytes::mib(mib), ..Holder::default() };
        details.stack_at_peak(&[holder]).map(|(_, stack)| stack[0].line)
    }

    #[test]
    fn the_line_after_an_allocation_is_not_blamed_for_it() {
        let mut details = ProcessDetails::default();
        grow(&mut details, 1.0, 0, 100, Activity::Growing, 7);
        grow(&mut details, 1.1, 100, 300, Activity::Running, 8);
        grow(&mut details, 9.0, 300, 310, Activity::Growing, 9);
        assert_eq!(line_at_peak(&details, 310), Some(7));
        assert_eq!(details.top_lines().iter().map(|line| line.frame.line).collect::<Vec<_>>(), [7, 9]);
    }

    #[test]
    fn an_old_stack_does_not_explain_growth_that_nobody_saw() {
        let mut details = ProcessDetails::default();
        grow(&mut details, 1.0, 0, 30, Activity::Growing, 1);
        assert_eq!(line_at_peak(&details, 500), None);
        assert!(details.stack_before_kill(Pid(1), 5.0, Bytes::mib(500)).is_none());
        assert!(details.stack_before_kill(Pid(1), 5.0, Bytes::mib(40)).is_some());
    }
}
