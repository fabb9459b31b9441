//! `retry`: after the fact, what `--mem-profile-oom=retry` does at a job's end.

use crate::args::RetryArgs;
use crate::lookup;
use anyhow::{Context, Result, anyhow, bail, ensure};
use memprofile_core::records::layout::RETRY;
use memprofile_core::records::{Retry, json_line};
use memprofile_core::text::{inert, shell_word};
use memprofile_recorder::retry::{FOR_A_CALL, Requeue, Way, way_for};
use memprofile_report::advice::Suggestion;
use memprofile_report::summary::JobReport;
use memprofile_report::{output, rerun, retry, store};
use memprofile_slurm::command;
use memprofile_slurm::conf::Conf;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

pub fn run(args: RetryArgs) -> Result<ExitCode> {
    let jobs = lookup::open(&args.jobs, None)?;
    let due: Vec<&JobReport> = jobs.iter().filter(|job| retry::is_due(job)).collect();
    match &jobs[..] {
        [job] if due.is_empty() => bail!("job {} did not run out of memory, so it is left alone", job.job),
        _ if due.is_empty() => {
            bail!("none of these {} jobs ran out of memory, so they are left alone", jobs.len())
        }
        _ => {}
    }
    let conf = Conf::find().unwrap_or_default();
    let mut to_submit: BTreeMap<&str, Vec<(&JobReport, Suggestion)>> = BTreeMap::new();
    let mut failures = Vec::new();
    for job in due {
        match requeue(job, &conf, args.dry_run) {
            Ok(None) => {}
            Ok(Some(next)) => to_submit.entry(job.array().unwrap_or(&job.job)).or_default().push((job, next)),
            Err(why) => failures.push(format!("no retry of job {}, as {why:#}", job.job)),
        }
    }
    for (id, jobs) in to_submit {
        if let Err(why) = submit(&jobs, &conf, args.dry_run) {
            failures.push(format!("no retry of job {id}, as {why:#}"));
        }
    }
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(ExitCode::SUCCESS)
}

/// Returns the memory of a job that has to be submitted anew instead.
fn requeue(job: &JobReport, conf: &Conf, is_dry: bool) -> Result<Option<Suggestion>> {
    if let Some(new) = job.retry.as_ref().and_then(|retry| retry.submitted_as.as_ref()) {
        bail!("it has been submitted again as job {new}");
    }
    ensure!(!job.job.starts_with("run-"), "it did not run under Slurm");
    ensure!(
        job.cluster
            .as_deref()
            .zip(conf.get("clustername"))
            .is_none_or(|(its, ours)| its.eq_ignore_ascii_case(ours)),
        "it ran on another cluster"
    );
    let mut requeue = Requeue::new(job, conf, None);
    let next = requeue.plan().map_err(|why| anyhow!(why))?;
    let record = match way_for(job)? {
        Way::NotNow => bail!("it is still in the queue, or has been run again"),
        Way::Submit => return Ok(Some(next)),
        Way::Requeue(record) => record,
    };
    let next = requeue.lower(next, &record, FOR_A_CALL).map_err(|why| anyhow!(why))?;
    if is_dry {
        say(&format!("Job {} would be requeued with {}.", job.job, next.option()))?;
        return Ok(None);
    }
    let outcome = requeue.revive(next);
    let Some(option) = &outcome.option else { bail!(outcome.reason.unwrap_or_default()) };
    remember(job, &outcome);
    say(&format!("Job {} is requeued with {option}, and will start again from its top.", job.job))?;
    for dependant in requeue.mend_dependants() {
        say(&format!("Job {dependant} waits for it again."))?;
    }
    Ok(None)
}

/// `jobs` are one job, or elements of one array.
fn submit(jobs: &[(&JobReport, Suggestion)], conf: &Conf, is_dry: bool) -> Result<()> {
    let memory =
        Suggestion::covering(jobs.iter().map(|(_, next)| *next)).context("its limit is not known")?;
    let rerun =
        rerun::with_memory(jobs.iter().map(|(job, _)| *job).collect(), memory).context("it has no id")?;
    let line = rerun.words.join(" ");
    if let Some(doubt) = rerun.doubt {
        bail!("Slurm cannot requeue it, and this line needs your check. {doubt}\n{line}");
    }
    let ids = store::as_ranges(jobs.iter().map(|(job, _)| job.job.as_str())).join(", ");
    if is_dry {
        return say(&format!("Slurm cannot requeue job {ids}. It would be submitted again with: {line}"));
    }
    // The words are quoted for a shell.
    let parsable = line.replacen("sbatch", "exec sbatch --parsable", 1);
    // A script may go by $SLURM_SUBMIT_DIR.
    let script = format!("cd -- {} && {parsable}", shell_word(&rerun.directory.to_string_lossy()));
    let answer = command::text("sh", &["-c", &script], Instant::now() + FOR_A_CALL)?;
    let new = answer.trim().split(';').next().unwrap_or_default();
    let given = Requeue::new(jobs[0].0, conf, None).fit_successor(new, memory).map_err(|why| anyhow!(why))?;
    for (job, _) in jobs {
        let id = job.element().map_or(new.to_owned(), |(_, index)| format!("{new}_{index}"));
        remember(job, &Retry { submitted_as: Some(id), option: Some(given.option()), ..Retry::default() });
    }
    say(&format!("Slurm cannot requeue job {ids}, so it is submitted again as job {new}: {line}"))?;
    if given != memory {
        say(&format!("Slurm would never give it that much, so it is lowered to {}.", given.option()))?;
    }
    say("It has this shell's environment, and jobs that depended on the old id will not wait for it.")
}

/// So that the report tells of it, and the job is not retried twice.
fn remember(job: &JobReport, outcome: &Retry) {
    let Some(path) = job.folder.as_ref().map(|folder| Path::new(folder).join(RETRY)) else { return };
    if let Err(error) = store::write_like_report(&path, &json_line(outcome)) {
        output::warn(&format!("warning: cannot write {}: {error}", path.display()));
    }
}

fn say(line: &str) -> Result<()> {
    Ok(output::print(&format!("{}\n", inert(line)))?)
}
