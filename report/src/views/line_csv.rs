//! `export --lines`: one line for each line of code and moment.

use super::csv::{cell, time};
use crate::summary::{CodeView, JobReport};
use anyhow::Result;
use memprofile_core::records::CodeLine;
use memprofile_core::units::Bytes;
use std::io::Write;

#[derive(serde::Serialize)]
struct Line {
    job: String,
    step: String,
    node: String,
    time: String,
    elapsed_seconds: f64,
    /// Empty for what is unattributed.
    file: Option<String>,
    line: Option<u32>,
    function: Option<String>,
    held_bytes: Bytes,
    package: Option<String>,
    cell: Option<u32>,
    source: Option<String>,
}

pub fn write(jobs: &[JobReport], destination: impl Write) -> Result<()> {
    let mut writer = csv::Writer::from_writer(destination);
    for (job, part) in jobs.iter().flat_map(|job| job.parts().map(move |part| (job, part))) {
        let Some(view) = CodeView::of_part(job, part) else { continue };
        let header = &part.details.header;
        let text = |text: &Option<String>| text.as_deref().map(cell);
        for (t, rows) in rows_over_time(&view) {
            for row in rows.iter().filter(|row| row.held_bytes > Bytes::ZERO) {
                writer.serialize(Line {
                    job: cell(&job.job),
                    step: header.step.to_string(),
                    node: cell(&part.node),
                    time: time(header.started + t),
                    elapsed_seconds: t,
                    file: text(&row.file),
                    line: row.line,
                    function: text(&row.function),
                    held_bytes: row.held_bytes,
                    package: text(&row.package),
                    cell: row.cell,
                    source: text(&row.source),
                })?;
            }
        }
    }
    Ok(writer.flush()?)
}

fn rows_over_time(view: &CodeView) -> Vec<(f64, Vec<CodeLine>)> {
    let (table, (moments, own)) = (view.table(), view.moments());
    let rows_of = |(place, moment)| {
        if place == own {
            return view.rows();
        }
        let held = table.at(moment);
        let unattributed =
            CodeLine { held_bytes: moment.bytes - held.iter().copied().sum(), ..CodeLine::default() };
        let lines = table.lines.iter().zip(held).filter(|(_, bytes)| *bytes > Bytes::ZERO);
        lines
            .map(|(line, held_bytes)| CodeLine { held_bytes, ..line.clone() })
            .chain([unattributed])
            .collect()
    };
    moments.iter().map(|moment| moment.t).zip(moments.iter().enumerate().map(rows_of)).collect()
}
