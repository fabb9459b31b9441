//! The earlier runs that a folder or a job name stands for.

use anyhow::{Result, bail, ensure};
use memprofile_core::records::Site;
use memprofile_report::history::is_generic_name;
use memprofile_report::output;
use memprofile_report::store::{self, NoAnswer};
use memprofile_report::summary::JobReport;
use memprofile_slurm::accounting;
use std::ffi::OsStr;
use std::path::Path;

const DAYS_OF_ACCOUNTING: u32 = 90;

/// In the order of their starts, with the site's bounds. There is at least one, or the error says why not.
pub fn runs(name_or_folder: &OsStr) -> Result<(Vec<JobReport>, Site)> {
    let (path, name) = (Path::new(name_or_folder), name_or_folder.to_string_lossy());
    let mut jobs = super::all_in(path)?;
    let mut site = None;
    if jobs.is_empty() {
        ensure!(!name.contains('/'), "{name} holds no reports");
        (jobs, site) = named(name.trim())?;
    }
    jobs.sort_by(|a, b| a.figures.started.total_cmp(&b.figures.started));
    let site = site.or(jobs.last().map(JobReport::site)).unwrap_or_default();
    Ok((jobs, site))
}

fn named(name: &str) -> Result<(Vec<JobReport>, Option<Site>)> {
    ensure!(!is_generic_name(name), "unrelated jobs share the name {name:?}; give yours a --job-name");
    let own = format!("--user={}", rustix::process::getuid().as_raw());
    let since = format!("--starttime=now-{DAYS_OF_ACCOUNTING}days");
    // sacct takes a list of names, and has no way to quote one.
    let by_name = (!name.contains([',', '"', '\''])).then(|| format!("--name={name}"));
    let selection: Vec<&str> = [&own, &since].into_iter().chain(&by_name).map(String::as_str).collect();
    let (accounted, mut unanswered) = match accounting::jobs(&selection) {
        Ok(accounted) => (accounted, String::new()),
        Err(why) => (Vec::new(), format!(" ({why})")),
    };
    let (mut jobs, mut damaged) = (Vec::new(), Vec::new());
    for job in accounted.iter().filter(|job| job.name.eq_ignore_ascii_case(name)) {
        match store::from_comment(job) {
            Ok(report) => jobs.push(report),
            Err(why @ NoAnswer::Damaged(_)) => damaged.push(why.in_words(&job.id)),
            Err(_) => {
                unanswered = " (its jobs there have no figures; submit them with --mem-profile=1s)".into()
            }
        }
    }
    if let Some(first) = damaged.first() {
        output::warn(&format!("warning: left out {} of the runs; {first}", damaged.len()));
    }
    if let Some(latest) = accounted.iter().rfind(|job| job.started > 0.0).filter(|_| !jobs.is_empty()) {
        return Ok((jobs, Some(store::site_of(latest))));
    }
    jobs = super::all_in(Path::new("."))?;
    jobs.retain(|job| job.job_name.as_ref().is_some_and(|its| its.eq_ignore_ascii_case(name)));
    if jobs.is_empty() {
        bail!(
            "no earlier run of {name:?} is in this directory, or in the last {DAYS_OF_ACCOUNTING} days of \
             accounting{unanswered}"
        );
    }
    Ok((jobs, None))
}
