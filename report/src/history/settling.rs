//! Which kills a later run has answered.

use crate::advice;
use crate::summary::JobReport;
use std::collections::HashMap;

/// All jobs but those that ran out where a later run of the same work has shown what it needs.
pub fn unsettled(jobs: &[JobReport]) -> impl Iterator<Item = &JobReport> {
    let mut fitted: HashMap<Option<&str>, Vec<&JobReport>> = HashMap::new();
    for job in jobs.iter().filter(|job| job.has_finished_its_work() && !job.figures.ran_out()) {
        fitted.entry(index(job)).or_default().push(job);
    }
    jobs.iter().filter(move |job| {
        let Some(too_little) = job.figures.too_little() else { return true };
        !fitted.get(&index(job)).into_iter().flatten().any(|later| {
            let (peak, limit) = (later.figures.peak_bytes.unwrap_or_default(), later.figures.limit_bytes);
            later.figures.started > job.figures.started
                && advice::settles(peak, limit, too_little)
                && is_same_work(job, later)
        })
    })
}

fn index(job: &JobReport) -> Option<&str> {
    Some(job.element()?.1)
}

/// One name may serve many inputs, and workflow managers give each run a new one. So commands decide where they can.
fn is_same_work(killed: &JobReport, later: &JobReport) -> bool {
    match (&killed.command, &later.command) {
        (Some(_), Some(_)) => later
            .parts()
            .flat_map(|part| &part.details.processes)
            .any(|process| process.command == killed.command),
        _ => killed.job_name == later.job_name,
    }
}
