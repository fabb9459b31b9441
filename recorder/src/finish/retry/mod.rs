//! `--mem-profile-oom=retry`: puts a job that ran out back into the queue, with more memory.
//!
//! Slurm changes the memory only of a job that waits, so the requeue comes first. The job is never held, and it cannot
//! start while this step still ends. Whatever dies between the two calls, the worst is one attempt at the old size.

mod bounds;

use crate::controller::JobRecord;
use memprofile_core::records::{Per, Retry, Stop};
use memprofile_core::step_info::StepInfo;
use memprofile_report::advice::Suggestion;
use memprofile_report::retry::{self, Bound};
use memprofile_report::slurm::command;
use memprofile_report::summary::JobReport;
use std::time::{Duration, Instant};

/// With less time than this, a requeue would probably go without its update.
const FOR_BOTH_CALLS: Duration = Duration::from_millis(500);

pub fn run(job: &JobReport, info: &StepInfo, record: Result<JobRecord, String>, deadline: Instant) -> Retry {
    match record.and_then(|record| requeue(job, info, &record, deadline)) {
        Ok(retry) => retry,
        Err(why) => Retry { option: None, requeued: false, reason: Some(why) },
    }
}

fn requeue(job: &JobReport, info: &StepInfo, record: &JobRecord, deadline: Instant) -> Result<Retry, String> {
    // By a recorder that has died since, or by someone else. Then only the memory is left to change.
    let is_requeued = record.restarts >= info.header.attempt && record.stopped.is_some();
    match record.stopped {
        _ if is_requeued => {}
        Some(Stop::Timeout) => return Err("it reached its time limit".into()),
        _ if record.has_ended => return Err("it was cancelled".into()),
        _ if info.header.component.is_some() => return Err("it is a heterogeneous job".into()),
        _ if !record.may_requeue => return Err("Slurm may not requeue it; submit it with --requeue".into()),
        _ => {}
    }
    let wanted = retry::wanted(job, record.restarts - u32::from(is_requeued), info.settings.retries)?;
    let mut bounds =
        Vec::from_iter(info.retry_max.map(|bytes| Bound { bytes, source: "--mem-profile-max allows" }));
    let wanted = retry::within(job, wanted, &bounds)?;
    bounds.extend(bounds::of_job(job, info, record, wanted.per_node, deadline)?);
    let next = retry::within(job, wanted, &bounds)?;
    let id = record.exact_id.as_str();
    let update =
        [vec!["--local".into(), "update".into(), format!("JobId={id}")], change(id, next, deadline)?]
            .concat();

    if !is_requeued {
        if Instant::now() + FOR_BOTH_CALLS > deadline {
            return Err("Slurm or the filesystem was too slow".into());
        }
        // Without `Incomplete`, Slurm would also revive a job that has been cancelled since we asked.
        command::output("scontrol", &["--local", "requeue", "Incomplete", id], deadline).map_err(|why| {
            match is_silence(&why) {
                true => format!("{why}; if Slurm still requeues the job, its memory stays the same"),
                false => why,
            }
        })?;
    }
    match command::output("scontrol", &update, deadline) {
        Ok(_) => Ok(Retry { option: Some(next.option()), requeued: true, reason: None }),
        Err(why) if why.contains("no longer pending") || why.contains("already finished") => {
            Err("it was cancelled".into())
        }
        Err(why) => {
            // At the old size it would only run out again.
            let is_withdrawn =
                !is_requeued && !is_silence(&why) && command::output("scancel", &[id], deadline).is_ok();
            let reason = Some(format!("Slurm did not take {} ({why})", next.option()));
            Ok(Retry { option: None, requeued: !is_withdrawn, reason })
        }
    }
}

/// Whether the controller's answer is unknown.
fn is_silence(complaint: &str) -> bool {
    ["did not answer", "timed out", "Unable to contact"].iter().any(|words| complaint.contains(words))
}

/// The words for `scontrol update`.
fn change(id: &str, next: Suggestion, deadline: Instant) -> Result<Vec<String>, String> {
    let mib = next.each.whole_mib();
    match next.per {
        Per::Node => return Ok(vec![format!("MinMemoryNode={mib}")]),
        Per::Cpu => return Ok(vec![format!("MinMemoryCPU={mib}")]),
        Per::Gpu => {}
    }
    // Slurm 22.05 takes memory for GPUs only together with the request for them, and spells them its own way.
    let format = "--Format=tres-per-job:|,tres-per-node:|,tres-per-socket:|,tres-per-task:|";
    let asked = command::output("squeue", &["--noheader", "--local", format, "--jobs", id], deadline)?;
    let asked = String::from_utf8_lossy(&asked);
    let gpu = if asked.contains("gres/") { "gres/gpu" } else { "gres:gpu" };
    let requests = ["Job", "Node", "Socket", "Task"].into_iter().zip(asked.split('|'));
    let requests =
        requests.filter(|(_, what)| what.contains("gpu")).map(|(per, what)| format!("TresPer{per}={what}"));
    Ok(requests.chain([format!("MemPerTres={gpu}:{mib}")]).collect())
}
