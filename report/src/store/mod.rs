//! The job's folder: finding it and reading it.

mod find;
mod folders;
mod from_comment;
mod job_id;
mod load;
mod output_file;
mod owner;
mod remembered;
mod search;
mod siblings;

pub use find::{Found, find};
pub use from_comment::{NoAnswer, report as from_comment, site_of};
pub use job_id::as_ranges;
pub use load::{Target, load_all, load_job, load_job_as_of, open_regular, rows, rows_and_processes};
pub use siblings::consult_siblings;

use crate::output;
use crate::summary::JobReport;
use anyhow::{Context, Result, ensure};
use memprofile_core::units::StepId;
use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

const MOST_WARNINGS: usize = 10;
const FOR_SIBLINGS: Duration = Duration::from_secs(5);

/// The reports of the jobs that the user named, with what was damaged or missing said on stderr.
pub fn open(names: &[OsString], step: Option<StepId>) -> Result<Vec<JobReport>> {
    let found = find(names)?.or_refuse()?;
    let (jobs, mut failures) = load_all(&found.targets, step);
    let mut jobs: Vec<JobReport> = jobs.into_iter().map(|(_, job)| job).collect();
    if let Some(job) = found.from_comments.first() {
        ensure!(step.is_none(), "only the comment of job {} is left, which knows no steps", job.job);
        jobs.extend(found.from_comments);
        jobs.sort_by_cached_key(|job| job_id::JobId::parse(&job.job));
    }
    let Some(first) = jobs.first_mut() else {
        return Err(failures.pop().context("no job was named")?);
    };
    first.warnings.extend(failures.iter().map(|error| format!("{error:#}")).chain(found.gaps));
    say_warnings(&jobs);
    if let [job] = &mut jobs[..] {
        consult_siblings(job, Instant::now() + FOR_SIBLINGS);
    } else {
        crate::history::size_elements(&mut jobs);
    }
    Ok(jobs)
}

/// The jobs in a directory of folders, or the job of a folder. Any other path has none.
pub fn all_in(path: &Path) -> Result<Vec<JobReport>> {
    let mut folders: Vec<_> =
        folders::Directory::new(path).folders().iter().map(|it| it.path.clone()).collect();
    if folders.is_empty() && folders::header(path).is_some() {
        folders.push(path.to_owned());
    }
    owner::become_owner_of(folders.iter().map(|folder| folder.as_path()))?;
    let targets: Vec<Target> = folders.into_iter().map(|folder| Target { folder, step: None }).collect();
    let (jobs, failures) = load_all(&targets, None);
    failures.iter().take(MOST_WARNINGS).for_each(|error| output::warn(&format!("warning: {error:#}")));
    Ok(jobs.into_iter().map(|(_, job)| job).collect())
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
