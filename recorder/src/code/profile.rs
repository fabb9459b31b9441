//! From snapshots and the names of their stacks to the record that is stored. Pure.

use super::Answer;
use super::attribution::stack_id::{ByStack, StackId};
use super::symbolizer::Names;
use memprofile_core::records::{CodeMoment, CodeProfile, Frame, HeldStack};
use memprofile_core::units::{Bytes, Pid};
use memprofile_report::code::{self, LineTable, Ownership};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// So many are kept whole. As many again are cut down to their line, so that the lines still add up.
const MOST_STACKS: usize = 250;
const MOST_FRAMES_OF_STACK: usize = 48;
const MOST_FRAMES_AT_A_KILL: usize = 24;

/// These tell how the program was started.
const OUTERMOST_FRAMES: usize = 4;

/// These keep the record far below the longest that a reader takes.
const MOST_TEXT: usize = 96 << 10;
const MOST_STACKS_OF_A_MOMENT: usize = 40;

/// Of the peak. Less cannot be seen in a chart.
const SMALLEST_SHARE: f64 = 0.001;

const MOST_LARGEST: usize = 16;

pub struct Profile {
    pub record: CodeProfile,
    /// The largest stacks of the largest line, each with its process. All hold at least half of what the first does.
    pub largest: Vec<(Pid, Vec<Frame>)>,
    pub is_all_named: bool,
}

/// Innermost first, with the place of its line.
fn frames_of(id: StackId, names: &Names) -> Option<(Vec<&Frame>, usize)> {
    let frames: Vec<&Frame> =
        names.stacks.get(&id)?.1.iter().map(|index| &names.frames[*index as usize]).collect();
    let line = Ownership::default().with_entry_points([&frames[..]]).line_of(&frames)?;
    Some((frames, line))
}

/// However deep a library goes, the user's own frames are kept.
fn shortened<'a>(frames: &[&'a Frame], line: usize, most: usize) -> Vec<&'a Frame> {
    let kept = frames.iter().enumerate().filter(|(depth, _)| *depth < most / 2 || *depth >= line);
    let mut kept: Vec<&Frame> = kept.map(|(_, frame)| *frame).collect();
    if kept.len() > most {
        kept.drain(most - OUTERMOST_FRAMES..kept.len() - OUTERMOST_FRAMES);
    }
    kept
}

/// As a kill or a peak stores it. Empty if it names only a compiled library.
pub fn stack(id: StackId, names: &Names) -> Vec<Frame> {
    let Some((frames, line)) = frames_of(id, names) else { return Vec::new() };
    code::marked(&shortened(&frames, line, MOST_FRAMES_AT_A_KILL))
}

/// `t_of` gives the step's own time for one on the monotonic clock.
pub fn assemble(answer: &Answer, names: &Names, t_of: impl Fn(u64) -> f64) -> Profile {
    let held = answer
        .snapshot
        .processes
        .iter()
        .flat_map(|process| process.held.iter().map(|held| (process.pid, *held)));
    let mut at_peak = ByStack::default();
    held.clone().for_each(|(_, (id, bytes))| *at_peak.entry(id).or_default() += bytes);
    let mut highest = at_peak.clone();
    for (id, bytes) in answer.moments.iter().flat_map(|moment| &moment.held) {
        let most = highest.entry(*id).or_default();
        *most = (*most).max(*bytes);
    }
    let mut by_size: Vec<(StackId, u64)> = highest.into_iter().collect();
    by_size.sort_unstable_by_key(|(id, bytes)| (Reverse(*bytes), *id));

    let peak = answer.snapshot.size();
    let mut record = CodeProfile {
        t: t_of(answer.snapshot.time),
        bytes: Bytes(peak),
        method: answer.method,
        has_whole_stacks: true,
        ..CodeProfile::default()
    };
    let places = add_stacks(&mut record, by_size.iter().map(|(id, _)| *id), names);
    for (id, bytes) in &at_peak {
        if let Some(place) = places.get(id) {
            record.stacks[*place].held_bytes += Bytes(*bytes);
        }
    }
    for (id, tally) in &answer.tallies {
        if let Some(place) = places.get(id) {
            let stack = &mut record.stacks[*place];
            stack.grown_bytes += Bytes(tally.touched);
            stack.samples = Some(tally.samples.saturating_add(stack.samples.unwrap_or(0)));
        }
    }
    add_moments(&mut record, answer, &places, t_of);

    let lines = code::resolve(&mut record, &[]);
    let top = record.lines.first().filter(|line| line.held_bytes.0 >= peak / 10).map(|_| 0);
    let of_top =
        held.filter(|(_, (id, _))| top.is_some() && places.get(id).and_then(|place| lines[*place]) == top);
    let mut of_top: Vec<(Pid, StackId, u64)> = of_top.map(|(pid, (id, bytes))| (pid, id, bytes)).collect();
    of_top.sort_by_key(|(.., bytes)| Reverse(*bytes));
    let least = of_top.first().map_or(0, |(.., bytes)| bytes / 2);
    let largest = of_top.iter().take(MOST_LARGEST).filter(|(.., bytes)| *bytes >= least);
    let largest = largest
        .map(|(pid, id, _)| (*pid, stack(*id, names)))
        .filter(|(_, stack)| !stack.is_empty())
        .collect();
    let is_all_named = by_size.iter().all(|(id, _)| names.stacks.contains_key(id));
    Profile { record, largest, is_all_named }
}

/// A moment keeps its largest stacks. The others count for a stack that is only their line, so that the lines add up.
fn add_moments(
    record: &mut CodeProfile,
    answer: &Answer,
    places: &FxHashMap<StackId, usize>,
    t_of: impl Fn(u64) -> f64,
) {
    let table = LineTable::of(record, &code::ownership_of(record, &[]));
    let mut bare_stacks: BTreeMap<usize, usize> = BTreeMap::new();
    let smallest = record.bytes.times(SMALLEST_SHARE);
    let sorted = |sizes: BTreeMap<usize, Bytes>| {
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_by_key(|(_, bytes)| Reverse(*bytes));
        sizes
    };
    for moment in &answer.moments {
        let mut by_place: BTreeMap<usize, Bytes> = BTreeMap::new();
        for (place, bytes) in moment.held.iter().filter_map(|(id, bytes)| Some((places.get(id)?, bytes))) {
            *by_place.entry(*place).or_default() += Bytes(*bytes);
        }
        let mut kept = BTreeMap::new();
        for (rank, (place, bytes)) in sorted(by_place).into_iter().enumerate() {
            let line = table.of_stack[place]
                .filter(|_| rank >= MOST_STACKS_OF_A_MOMENT / 2 || bytes < smallest.times(10.0));
            let add_bare_stack = || {
                let whole = &record.stacks[place];
                let bare = HeldStack {
                    process: whole.process.clone(),
                    frames: vec![whole.frames[table.depths[place]]],
                    ..HeldStack::default()
                };
                record.stacks.push(bare);
                record.stacks.len() - 1
            };
            let place = line.map_or(place, |line| *bare_stacks.entry(line).or_insert_with(add_bare_stack));
            *kept.entry(place).or_default() += bytes;
        }
        let held =
            sorted(kept).into_iter().filter(|(_, bytes)| *bytes > smallest).take(MOST_STACKS_OF_A_MOMENT);
        let held = held.map(|(place, bytes)| (place as u32, bytes)).collect();
        record.moments.push(CodeMoment { t: t_of(moment.time), bytes: Bytes(moment.size), held });
    }
}

/// Returns each stack's place in the record. `ids` come with the largest first.
fn add_stacks(
    record: &mut CodeProfile,
    ids: impl Iterator<Item = StackId>,
    names: &Names,
) -> FxHashMap<StackId, usize> {
    let mut frame_indices: FxHashMap<*const Frame, u32> = FxHashMap::default();
    let mut stack_places: FxHashMap<(&str, Vec<u32>), usize> = FxHashMap::default();
    let mut places = FxHashMap::default();
    let mut text = 0;
    for id in ids {
        let Some((frames, line)) = frames_of(id, names) else { continue };
        let is_whole = record.stacks.len() < MOST_STACKS && text < MOST_TEXT;
        let frames =
            if is_whole { shortened(&frames, line, MOST_FRAMES_OF_STACK) } else { vec![frames[line]] };
        let is_full = record.stacks.len() >= 2 * MOST_STACKS || text > 2 * MOST_TEXT;
        let mut indices = Vec::new();
        for frame in frames {
            if !is_full && !frame_indices.contains_key(&std::ptr::from_ref(frame)) {
                frame_indices.insert(frame, record.frames.len() as u32);
                text += memprofile_core::records::json_line(frame).len();
                record.frames.push(frame.clone());
            }
            indices.extend(frame_indices.get(&std::ptr::from_ref(frame)));
        }
        let key = (&*names.stacks[&id].0, indices);
        if !is_full && !stack_places.contains_key(&key) {
            stack_places.insert(key.clone(), record.stacks.len());
            record.stacks.push(HeldStack {
                process: key.0.to_owned(),
                frames: key.1.clone(),
                ..HeldStack::default()
            });
        }
        places.extend(stack_places.get(&key).map(|place| (id, *place)));
    }
    places
}
