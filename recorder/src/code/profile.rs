//! From a picture and the names of its sites to the record that is stored. Pure.

use super::naming::{NamedFrame, Names};
use super::own_code::is_system_library;
use super::picture::Picture;
use super::sites::{Site, Tally};
use memprofile_core::records::{CodeLine, CodeProfile, Frame, HeldStack, LineGrowth};
use memprofile_core::units::{Bytes, Pid};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_LINES: usize = 40;
const MOST_STACKS: usize = 250;
const MOST_FRAMES_OF_STACK: usize = 48;

/// Keeps the record far below the longest that a reader takes.
const MOST_TEXT: usize = 96 << 10;

/// Less is within the noise of sampling.
const SMALLEST_LINE: Bytes = Bytes::mib(1);

pub struct Attribution {
    pub profile: CodeProfile,
    pub growth: Vec<LineGrowth>,
    /// The largest stack of the largest line, and the process that it held most in.
    pub largest: Option<(Pid, Vec<Frame>)>,
    pub is_all_named: bool,
}

/// A site's frames, innermost first, and which of them is its line.
struct Stack<'a> {
    process: &'a str,
    frames: Vec<&'a NamedFrame>,
    line: usize,
}

impl<'a> Stack<'a> {
    fn of(site: Site, names: &'a Names) -> Option<Self> {
        let (process, indices) = names.stacks.get(&site)?;
        let frames: Vec<_> = indices.iter().map(|index| &names.frames[*index as usize]).collect();
        let first = |fits: fn(&Frame) -> bool| frames.iter().position(|named| fits(&named.frame));
        let is_python = frames.first()?.language == "python";
        // An installed library may have lines too, but its source is rarely still where it was built.
        let line = (if is_python { None } else { first(|frame| frame.source.is_some()) })
            .or_else(|| first(|frame| !frame.library && frame.line > 0))
            .or_else(|| first(|frame| !frame.library))
            .or_else(|| first(|frame| !frame.file.starts_with('<') && !is_system_library(&frame.file)));
        Some(Self { process, line: line.unwrap_or(0), frames })
    }

    /// Where there is no code of the user's, a compiled library is named, and not what it does inside.
    fn place(&self) -> (&'a str, u32, &'a str) {
        let NamedFrame { frame, language } = self.frames[self.line];
        if frame.library && *language != "python" {
            (&frame.file, 0, "")
        } else {
            (&frame.file, frame.line, &frame.function)
        }
    }

    /// However deep a library goes, the user's own frames are kept.
    fn stored(&self, most: usize) -> Vec<Frame> {
        let kept =
            self.frames.iter().enumerate().filter(|(depth, _)| *depth < most / 2 || *depth >= self.line);
        let stored = |(depth, named): (usize, &&NamedFrame)| Frame {
            library: named.frame.library || depth < self.line,
            source: named.frame.source.clone().filter(|_| depth == self.line),
            ..named.frame.clone()
        };
        kept.take(most).map(stored).collect()
    }
}

/// As a kill or a peak stores it.
pub fn stack(site: Site, names: &Names) -> Vec<Frame> {
    let own =
        Stack::of(site, names).filter(|stack| stack.place() != (&stack.frames[stack.line].frame.file, 0, ""));
    own.map_or_else(Vec::new, |stack| stack.stored(24))
}

#[derive(Default)]
struct Line {
    held: u64,
    tally: Tally,
    /// The bytes of its largest part, and whose they are.
    largest: Option<(u64, Pid, Site)>,
}

pub fn attribute(picture: &Picture, tallies: &[(Site, Tally)], names: &Names) -> Attribution {
    let (mut lines, mut by_site, mut is_all_named) =
        (BTreeMap::<_, Line>::new(), BTreeMap::<_, u64>::new(), true);
    // A line is one row, although a comprehension or a parallel loop on it is a function of its own.
    let key = |stack: &Stack<'_>| {
        let (file, line, function) = stack.place();
        (file.to_owned(), line, if line == 0 { function.to_owned() } else { String::new() })
    };
    for (pid, (site, bytes)) in
        picture.processes.iter().flat_map(|process| process.held.iter().map(|held| (process.pid, *held)))
    {
        is_all_named &= names.stacks.contains_key(&site);
        let Some(stack) = Stack::of(site, names) else { continue };
        let line = lines.entry(key(&stack)).or_default();
        (line.held, line.largest) = (line.held + bytes, line.largest.max(Some((bytes, pid, site))));
        *by_site.entry(site).or_default() += bytes;
    }
    for (site, tally) in tallies.iter().filter(|(_, tally)| tally.samples > 0) {
        if let Some(line) = Stack::of(*site, names).and_then(|stack| lines.get_mut(&key(&stack))) {
            line.tally.touched += tally.touched;
            line.tally.samples = line.tally.samples.saturating_add(tally.samples);
        }
    }
    let mut lines: Vec<Line> = lines.into_values().filter(|line| line.held >= SMALLEST_LINE.0).collect();
    lines.sort_by_key(|line| Reverse(line.held));
    lines.truncate(MOST_LINES);

    let mut profile = CodeProfile { bytes: Bytes(picture.size()), ..CodeProfile::default() };
    let mut growth = Vec::new();
    for (line, stack) in lines.iter().filter_map(|line| Some((line, Stack::of(line.largest?.2, names)?))) {
        let (NamedFrame { frame, language }, (file, number, function)) =
            (stack.frames[stack.line], stack.place());
        let grown_bytes = Bytes(line.tally.touched.max(line.held));
        profile.lines.push(CodeLine {
            file: Some(file.to_owned()),
            line: Some(number).filter(|number| *number > 0),
            function: Some(function.to_owned()).filter(|function| !function.is_empty()),
            language: Some((*language).to_owned()),
            source: frame.source.clone(),
            process: Some(stack.process.to_owned()),
            library: frame.library,
            held_bytes: Bytes(line.held),
            grown_bytes,
        });
        growth.extend((number > 0).then(|| LineGrowth {
            frame: frame.clone(),
            grown_bytes,
            samples: line.tally.samples,
        }));
    }
    growth.sort_by_key(|line| Reverse(line.grown_bytes));
    add_stacks(&mut profile, by_site, names);
    let largest = lines.first().filter(|line| line.held >= picture.size() / 10).and_then(|line| line.largest);
    let largest =
        largest.map(|(_, pid, site)| (pid, stack(site, names))).filter(|(_, stack)| !stack.is_empty());
    Attribution { profile, growth, largest, is_all_named }
}

/// The largest are kept whole. The rest are cut down to their line, so that the stacks still add up to the lines.
fn add_stacks(profile: &mut CodeProfile, by_site: BTreeMap<Site, u64>, names: &Names) {
    let mut by_size: Vec<_> = by_site.into_iter().collect();
    by_size.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let (mut indices, mut stacks, mut text) = (BTreeMap::new(), BTreeMap::<_, u64>::new(), 0);
    for (stack, bytes) in
        by_size.into_iter().filter_map(|(site, bytes)| Some((Stack::of(site, names)?, bytes)))
    {
        if stacks.len() >= 2 * MOST_STACKS || text > 2 * MOST_TEXT {
            break;
        }
        let frames = match stacks.len() < MOST_STACKS && text < MOST_TEXT {
            true => stack.stored(MOST_FRAMES_OF_STACK),
            false => vec![stack.frames[stack.line].frame.clone()],
        };
        let index = |frame: Frame| {
            *indices
                .entry((frame.file.clone(), frame.line, frame.function.clone(), frame.library))
                .or_insert_with(|| {
                    text += frame.file.len() + frame.function.len() + 80;
                    profile.frames.push(Frame { source: None, ..frame });
                    profile.frames.len() as u32 - 1
                })
        };
        *stacks.entry((stack.process, frames.into_iter().map(index).collect::<Vec<_>>())).or_default() +=
            bytes;
    }
    let stored = |((process, frames), bytes): ((&str, _), _)| HeldStack {
        process: process.to_owned(),
        frames,
        held_bytes: Bytes(bytes),
    };
    profile.stacks = stacks.into_iter().map(stored).collect();
    profile.stacks.sort_by_key(|stack| Reverse(stack.held_bytes));
}
