//! The job's folder: finding it and reading it.

mod find;
mod folders;
mod job_id;
mod load;
mod output_file;
mod owner;
mod search;

pub use find::{Found, find};
pub use job_id::as_ranges;
pub use load::{Target, load_all, load_job, open_regular, rows, rows_and_processes};

use crate::output;
use crate::summary::JobReport;
use anyhow::{Context, Result};
use memprofile_core::units::StepId;
use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const MOST_WARNINGS: usize = 10;

/// The reports of the jobs that the user named, with what was damaged or missing said on stderr.
pub fn open(names: &[OsString], step: Option<StepId>) -> Result<Vec<JobReport>> {
    let found = find(names)?.or_refuse()?;
    let (mut jobs, mut failures) = load_all(&found.targets, step);
    let Some((_, first)) = jobs.first_mut() else {
        return Err(failures.pop().context("no job was named")?);
    };
    first.warnings.extend(failures.iter().map(|error| format!("{error:#}")).chain(found.gaps));
    let jobs: Vec<JobReport> = jobs.into_iter().map(|(_, job)| job).collect();
    say_warnings(&jobs);
    Ok(jobs)
}

pub fn say_warnings<'a>(jobs: impl IntoIterator<Item = &'a JobReport>) {
    let warnings: Vec<&String> = jobs.into_iter().flat_map(|job| &job.warnings).collect();
    warnings.iter().take(MOST_WARNINGS).for_each(|warning| output::warn(&format!("warning: {warning}")));
    if warnings.len() > MOST_WARNINGS {
        let more = warnings.len() - MOST_WARNINGS;
        output::warn(&format!("warning: and {more} more; `report --json` lists them all"));
    }
}

/// A new file is private, because a report holds command lines.
pub fn write_like_report(path: &Path, content: &[u8]) -> io::Result<()> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(content)
}
