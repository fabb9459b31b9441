//! What the lines did over time: the stage that comes next to the peak, and lines that only ever grew.

use super::LineTable;
use memprofile_core::records::{CodeLine, CodeProfile};
use memprofile_core::units::Bytes;

/// A stage limits the gain if mending the top line would bring less than this share of what that line holds.
const LEAST_GAIN: f64 = 0.5;

const FEWEST_RISES: usize = 8;
const SECONDS_OF_GROWTH: f64 = 5.0;

/// Another time at which the step held much, without the line that makes its peak.
pub struct Stage {
    pub t: f64,
    pub bytes: Bytes,
    /// Its largest, with what that held then.
    pub line: CodeLine,
}

pub fn next_highest(profile: &CodeProfile, table: &LineTable, top: usize) -> Option<Stage> {
    let top_bytes = table.lines[top].held_bytes;
    let others = profile
        .moments
        .iter()
        .map(|moment| (moment, table.at(moment)))
        .filter(|(_, held)| held[top] < top_bytes.times(0.1));
    let (moment, held) = others.max_by_key(|(moment, held)| moment.bytes - held[top])?;
    let (place, bytes) = held.iter().enumerate().max_by_key(|(_, bytes)| **bytes)?;
    let limits_the_gain = profile.bytes - moment.bytes < top_bytes.times(LEAST_GAIN);
    (limits_the_gain && *bytes > moment.bytes.times(0.1)).then(|| Stage {
        t: moment.t,
        bytes: moment.bytes,
        line: CodeLine { held_bytes: *bytes, ..table.lines[place].clone() },
    })
}

/// For how many seconds the line rose, if it never fell and was still rising at the profile's own moment.
pub fn only_grew(profile: &CodeProfile, table: &LineTable, line: usize) -> Option<f64> {
    let until_then = profile.moments.iter().take_while(|moment| moment.t <= profile.t);
    let curve: Vec<(f64, Bytes)> = until_then
        .map(|moment| (moment.t, table.at(moment)[line]))
        .skip_while(|(_, bytes)| *bytes == Bytes::ZERO)
        .collect();
    let (began, (ended, most)) = (curve.first()?.0, *curve.last()?);
    let mut highest = Bytes::ZERO;
    let mut rises = 0;
    for (_, bytes) in &curve {
        if *bytes + most.times(0.15) < highest {
            return None;
        }
        if *bytes > highest + most.times(0.03) {
            rises += 1;
            highest = *bytes;
        }
    }
    let at = |share: f64| memprofile_core::growth::size_at(&curve, began + (ended - began) * share);
    let is_steady = at(0.5) < most.times(0.8) && at(0.75) < most.times(0.93);
    // One long allocation is no loop, and a step that went on for long after it has kept what it loaded.
    let lasted = profile.moments.last().is_some_and(|last| ended - began >= last.t * 0.5);
    (rises >= FEWEST_RISES && ended - began >= SECONDS_OF_GROWTH && is_steady && lasted)
        .then_some(ended - began)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::Ownership;
    use memprofile_core::records::{CodeMoment, Frame, HeldStack};

    /// Each second, what lines 1 and 2 hold. The profile is of the last.
    fn profile(held: &[[u64; 2]]) -> (CodeProfile, LineTable) {
        let moment = |(t, sizes): (usize, &[u64; 2])| CodeMoment {
            t: t as f64,
            bytes: Bytes::mib(sizes[0] + sizes[1]),
            held: vec![(0, Bytes::mib(sizes[0])), (1, Bytes::mib(sizes[1]))],
        };
        let moments: Vec<CodeMoment> = held.iter().enumerate().map(moment).collect();
        let last = moments.last().unwrap().clone();
        let stack = |(frame, held_bytes): &(u32, Bytes)| HeldStack {
            frames: vec![*frame],
            held_bytes: *held_bytes,
            ..HeldStack::default()
        };
        let frames = [1, 2].map(|line| Frame { file: "a.R".into(), line, ..Frame::default() }).into();
        let profile = CodeProfile {
            t: last.t,
            bytes: last.bytes,
            stacks: last.held.iter().map(stack).collect(),
            frames,
            moments,
            ..CodeProfile::default()
        };
        let table = LineTable::of(&profile, &Ownership::default());
        (profile, table)
    }

    #[test]
    fn an_earlier_stage_is_named_only_if_it_limits_the_gain() {
        let stage = |first| {
            let (profile, table) = profile(&[[first, 0], [0, 0], [0, 971]]);
            next_highest(&profile, &table, 1).map(|stage| (stage.line.line, stage.bytes.whole_mib()))
        };
        assert_eq!([stage(933), stage(200)], [Some((Some(1), 933)), None]);
    }

    #[test]
    fn a_line_that_keeps_something_at_each_turn_only_grew_and_a_sawtooth_or_a_load_did_not() {
        let grew = |size: fn(u64) -> u64| {
            let (profile, table) = profile(&Vec::from_iter((1..=20).map(|t| [size(t), 0])));
            only_grew(&profile, &table, 0).is_some()
        };
        assert_eq!([grew(|t| t * 10), grew(|t| t % 7 * 10), grew(|t| t.min(9) * 10)], [true, false, false]);
    }
}
