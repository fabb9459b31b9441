//! The words for the lines that held memory, and for their stacks.

use super::content::{Block, Cell, Fact, Section, Table};
use super::words::{self, clip, duration, percent};
use crate::summary::{CodeView, JobReport};
use memprofile_core::records::{CodeLine, CodeMethod};
use memprofile_core::units::Bytes;

const LINES_IN_OPENING: usize = 3;

/// What a terminal of 80 columns has room for beside the label.
const ONE_LINE: usize = 68;
const UNATTRIBUTED: &str = "unattributed";

/// For a report's opening. Empty if no line held a good part.
pub fn opening(job: &JobReport) -> Vec<Fact> {
    let Some(view) = CodeView::of(job) else { return Vec::new() };
    let is_large =
        |row: &&CodeLine| row.held_bytes >= view.total.times(if row.file.is_some() { 0.05 } else { 0.2 });
    let rows = view.rows();
    let shown: Vec<_> = rows.iter().filter(is_large).take(LINES_IN_OPENING).collect();
    if shown.iter().all(|row| row.file.is_none()) {
        return Vec::new();
    }
    let width = shown.iter().map(|row| row.held_bytes.to_string().len()).max().unwrap_or(0);
    let head = |row: &CodeLine| format!("{:width$}  {}", row.held_bytes, place(row));
    let source = |row: &CodeLine| row.source.as_ref().map(|source| clip(source.trim(), 100));
    let fits = shown
        .iter()
        .all(|row| head(row).len() + source(row).map_or(0, |source| source.len() + 3) <= ONE_LINE);
    let facts = |row: &&CodeLine| {
        let texts = match source(row) {
            Some(source) if fits => vec![format!("{}:  {source}", head(row))],
            Some(source) => vec![head(row), format!("{:width$}    {source}", "")],
            None => vec![head(row)],
        };
        texts.into_iter().map(|text| Fact::code("Where", text))
    };
    let other_time = (!view.is_at_peak && !view.profile.at_kill)
        .then(|| Fact::new("", moment(&view)).aside("the peak was at another time"));
    let advice = shown
        .iter()
        .any(|row| lacks_lines(row))
        .then(|| Fact::new("", "For lines, compile with -g and do not strip."));
    Fact::list(shown.iter().flat_map(facts)).chain(other_time).chain(advice).collect()
}

pub fn section(job: &JobReport, most_rows: usize) -> Option<Section> {
    let view = CodeView::of(job).filter(|view| !view.profile.lines.is_empty())?;
    let rows = view.rows();
    let row = |row: &CodeLine| {
        let share = row.held_bytes.fraction_of(view.total);
        [
            Cell::size(row.held_bytes),
            Cell::number(share, percent(share)),
            Cell::code(place(row)),
            Cell::code(row.source.as_deref().unwrap_or_default().trim()),
        ]
    };
    let table = Table::new(["Held", "Share", "Line", "Source"], rows.iter().take(most_rows).map(row));
    let is_large = |bytes: Bytes| bytes >= view.total.times(0.1).max(Bytes::mib(16));
    let remarks = [
        rows.iter().any(|row| lacks_lines(row) && is_large(row.held_bytes)).then_some(
            "For lines, compile with -g, which does not slow a program, and do not strip it. In Rust, set debug = true in \
             the release profile.",
        ),
        is_large(view.unattributed()).then_some(match view.profile.method {
            CodeMethod::Faults => "Unattributed memory can be files in tmpfs, the kernel's, or mapped without page faults.",
            CodeMethod::UserFaults => {
                "Unattributed memory can be a buffer that read() filled, which only the plugin can see in compiled code; \
                 or the kernel's, or mapped without page faults."
            }
            CodeMethod::Polling => "Only Python's stacks were polled, so short bursts and compiled code are unattributed.",
        }),
    ];
    let blocks = [table.out_of(rows.len(), "the largest")]
        .into_iter()
        .chain(remarks.into_iter().flatten().map(Block::sentence));
    Section::new(&format!("Lines that held memory {}", moment_and_part(job, &view)), blocks)
}

pub fn moment_and_part(job: &JobReport, view: &CodeView) -> String {
    match job.parts().nth(1) {
        Some(_) => format!(
            "{}, in step {} on {}",
            moment(view),
            view.part.details.header.step,
            clip(&view.part.node, 30)
        ),
        None => moment(view),
    }
}

fn moment(view: &CodeView) -> String {
    match (view.profile.at_kill, view.is_at_peak) {
        (true, _) if view.part.figures.oom_kills > Some(1) => "at the first kill".to_owned(),
        (true, _) => "at the kill".to_owned(),
        (_, true) => "at the peak".to_owned(),
        _ => format!("after {}", duration(view.profile.t)),
    }
}

fn lacks_lines(row: &CodeLine) -> bool {
    row.file.is_some() && row.line.is_none() && !row.library
}

fn place(row: &CodeLine) -> String {
    let Some(file) = &row.file else { return UNATTRIBUTED.to_owned() };
    let place = words::place_of(file, row.line.unwrap_or(0), row.function.as_deref().unwrap_or_default());
    match &row.process {
        Some(process) if row.library && *process != place => format!("{place}, in {}", clip(process, 20)),
        _ => place,
    }
}

/// One level of a stack.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub name: String,
    pub is_own: bool,
}

/// Outermost first, beginning with the process. They add up to the total.
pub fn stacks(view: &CodeView) -> Vec<(Vec<Level>, Bytes)> {
    let (profile, mut stacks, mut rest) = (view.profile, Vec::new(), view.total);
    for stack in profile.stacks.iter().take(1000) {
        let frames = profile
            .frames_of(stack)
            .rev()
            .take(64)
            .map(|frame| Level { name: words::place(frame), is_own: !frame.library });
        let process = Level { name: clip(&stack.process, 40), is_own: false };
        stacks.push(([process].into_iter().chain(frames).collect(), stack.held_bytes));
        rest = rest - stack.held_bytes;
    }
    stacks.extend(
        (rest > Bytes::ZERO).then(|| (vec![Level { name: UNATTRIBUTED.to_owned(), is_own: false }], rest)),
    );
    stacks
}
