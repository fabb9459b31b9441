use crate::args::CompareArgs;
use crate::lookup;
use anyhow::{Context, Result, ensure};
use memprofile_report::summary::{Change, JobReport};
use memprofile_report::views::{self, terminal::Look};
use memprofile_report::{output, store};
use std::ffi::OsString;
use std::process::ExitCode;

pub fn run(args: CompareArgs) -> Result<ExitCode> {
    let change = match args.before.zip(args.after) {
        Some((before, after)) => Change::new(one_job(before)?, one_job(after)?),
        None => last_two()?,
    };
    if args.json {
        output::print_json(&change)?;
    } else if let Some(file) = &args.html {
        store::write_like_report(file, views::html::change(&change)?.as_bytes())
            .with_context(|| format!("cannot write {}", file.display()))?;
    } else {
        output::print(&views::terminal::change(&change, Look::of_stdout()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn last_two() -> Result<Change> {
    let mut jobs = lookup::all_in(".".as_ref())?;
    jobs.sort_by(|a, b| a.figures.started.total_cmp(&b.figures.started));
    let (after, before) = jobs
        .pop()
        .zip(jobs.pop())
        .context("there are no two memprofile-* folders here; name the jobs to compare")?;
    Ok(Change::new(before, after))
}

fn one_job(name: OsString) -> Result<JobReport> {
    let mut jobs = lookup::open(std::slice::from_ref(&name), None)?;
    ensure!(
        jobs.len() == 1,
        "{} stands for {} jobs; name one, such as {}",
        name.display(),
        jobs.len(),
        jobs[0].job
    );
    Ok(jobs.remove(0))
}
