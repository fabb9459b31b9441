//! The job's folder: finding it and reading it.

mod find;
mod load;
mod owner;

pub use find::{Target, find};
pub use load::{load_job, open_regular, rows};

use crate::output;
use crate::summary::JobReport;
use anyhow::Result;
use memprofile_core::units::StepId;
use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The reports of the jobs that the user named, with what was damaged said on stderr.
pub fn open(names: &[OsString], step: Option<StepId>) -> Result<Vec<JobReport>> {
    let jobs = load::load_all(&find(names)?, step)?;
    let warnings: Vec<&String> = jobs.iter().flat_map(|job| &job.warnings).collect();
    warnings.iter().take(10).for_each(|warning| output::warn(&format!("warning: {warning}")));
    if warnings.len() > 10 {
        output::warn(&format!("warning: and {} more; --json lists them all", warnings.len() - 10));
    }
    Ok(jobs)
}

/// A new file is private, because a report holds command lines.
pub fn write_like_report(path: &Path, content: &[u8]) -> io::Result<()> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(content)
}
