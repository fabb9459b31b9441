//! The words of `memprofile compare`.

use super::content::{Block, Cell, Fact, Section, Table};
use super::verdict::{Tone, Verdict, next_request};
use super::words::{self, duration, job_and_name};
use crate::summary::{Change, JobReport, LineChange, Measure, Source};
use memprofile_core::records::Frame;

pub fn verdict(change: &Change) -> Verdict {
    let Change { before, after, .. } = change;
    let peak = |job: &JobReport| {
        let floor = if job.has_fitted() { "" } else { "at least " };
        job.figures.peak_bytes.map_or("not measured".to_owned(), |peak| format!("{floor}{peak}"))
    };
    let (from, to) = (peak(before), peak(after));
    let headline = match change.peak_change_percent {
        None if before.figures.peak_bytes.and(after.figures.peak_bytes).is_some() => {
            format!("The peaks cannot be compared: {from}, then {to}.")
        }
        None => "The peaks cannot be compared, as one was not measured.".to_owned(),
        Some(_) if change.is_within_noise => {
            format!("The peak is about the same: {from}, then {to}.")
        }
        Some(percent) => format!(
            "The peak {} from {from} to {to} ({percent:+.0}%).",
            if percent < 0.0 { "fell" } else { "rose" }
        ),
    };
    let side = |label, job: &JobReport| {
        let ending =
            format!("{} after {}", words::ending(&job.figures), duration(job.figures.elapsed_seconds));
        Fact::new(label, format!("{} in job {}", peak(job), job_and_name(job))).aside(ending)
    };
    let mut facts = vec![side("Before", before), side("After", after)];
    if before.gpu_peak_bytes.or(after.gpu_peak_bytes).is_some() {
        let [from, to] =
            [before, after].map(|job| job.gpu_peak_bytes.map_or("none".to_owned(), |peak| peak.to_string()));
        facts.push(Fact::new("GPU", format!("{from}, then {to}")).aside("on the fullest; not part of --mem"));
    }
    if change.is_timing {
        facts.push(Fact::new(
            "Why",
            "Each process needed what it did before. Only the way they overlap in time differs.",
        ));
    }
    facts.extend(next_request(after));

    let mut cautions = Vec::new();
    for (when, job) in [("before", before), ("after", after)] {
        if !job.has_fitted() {
            cautions
                .push(format!("The job {when} did not finish all its work, so its peak is only a floor."));
        }
        if job.source == Source::Comment {
            cautions.push(format!(
                "Of the job {when} only the comment is left, so it has no curve and no lines."
            ));
        }
    }
    let tone = match after.figures.ran_out() {
        true => Tone::RanOut,
        false if cautions.is_empty() => Tone::Calm,
        false => Tone::Doubtful,
    };
    Verdict { tone, headline, facts, cautions }
}

pub fn lines(change: &Change, most_rows: usize) -> Option<Section> {
    let changed: Vec<&LineChange> = change.code.iter().filter(|line| !line.is_within_noise).collect();
    let row = |line: &&LineChange| {
        let difference = line.before_bytes.zip(line.after_bytes).map(|(from, to)| {
            let sign = if to < from { '-' } else { '+' };
            Cell::number(to.0 as f64 - from.0 as f64, format!("{sign}{}", line.distance()))
        });
        let place = line.file.clone().map(|file| {
            words::place(&Frame {
                file,
                line: line.after_line.or(line.before_line).unwrap_or(0),
                function: line.function.clone().filter(|_| line.source.is_none()).unwrap_or_default(),
                package: line.package.clone(),
                cell: line.cell,
                ..Frame::default()
            })
        });
        [
            difference.unwrap_or_default(),
            Cell::size(line.before_bytes),
            Cell::size(line.after_bytes),
            Cell::code(place.as_deref().unwrap_or("unattributed")),
            Cell::code(line.source.as_deref().unwrap_or_default()),
            Cell::code(line.before_source.as_deref().unwrap_or_default()),
        ]
    };
    let table = Table::new(
        ["Change", "Before", "After", "Line", "Source", "Was"],
        changed.iter().take(most_rows).map(row),
    );
    let remark = match change.code.first() {
        None => "Neither job has lines.",
        Some(line) if line.before_bytes.is_none() => "The job before has no lines to compare with.",
        Some(line) if line.after_bytes.is_none() => "The job after has no lines to compare with.",
        _ if changed.is_empty() => "No line changed by more than two runs of the same work differ.",
        _ if change.code_measure == Measure::Grown => {
            "These are what each line had touched, freed since or not: an older report has nothing else."
        }
        _ => "",
    };
    Section::new(
        "Lines that grew or shrank",
        [table.out_of(changed.len(), "the largest changes"), Block::sentence(remark)],
    )
}
