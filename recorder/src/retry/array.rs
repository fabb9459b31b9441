//! What the elements of an array learn from each other under `--mem-profile-oom=retry`.

use super::{FOR_A_CALL, Requeue};
use memprofile_core::records::Retry;
use memprofile_core::units::Bytes;
use memprofile_report::summary::JobReport;
use memprofile_report::{retry, store};
use memprofile_slurm::command;
use std::time::{Duration, Instant};

/// Fewer do not show what the rest will do.
const FEWEST_ENDED: usize = 3;

const FOR_SIBLINGS: Duration = Duration::from_secs(5);

/// Of the time for which Slurm keeps a requeued job back.
const SHARE_OF_THE_WAIT: f64 = 0.6;

/// When most of the first elements have died, those that have not started get what this one got, or the least that did.
pub fn raise_those_that_wait(requeue: &Requeue) {
    let mut job = requeue.job.clone();
    let siblings = store::consult_siblings(&mut job, Instant::now() + FOR_SIBLINGS);
    let died = |job: &&JobReport| {
        job.figures.ran_out() || job.earlier_attempts.iter().any(|it| it.figures.ran_out())
    };
    let ended: Vec<&JobReport> =
        siblings.iter().chain([&job]).filter(|job| job.figures.complete || died(job)).collect();
    if job.attempt > 1
        || ended.len() < FEWEST_ENDED
        || ended.iter().copied().filter(died).count() * 2 <= ended.len()
    {
        return;
    }
    let (Some(array), Some(had), Some(next)) = (job.array(), job.request, requeue.asked()) else { return };
    let format = "--Format=JobArrayID:|,RestartCnt:|,MinMemory:|";
    let question = ["--noheader", "--local", "--array", "--states=pending", format, "--jobs", array];
    let listing = command::text("squeue", &question, Instant::now() + FOR_A_CALL).unwrap_or_default();
    let untouched = listing.lines().filter_map(|line| match line.split('|').collect::<Vec<_>>()[..] {
        [id, "0", memory, ..] if Bytes::from_slurm_size(memory) <= Some(had.each_bytes) => Some(id),
        _ => None,
    });
    for ids in store::as_ranges(untouched) {
        // One that Slurm refuses only runs as it would have.
        let _ = requeue.set_memory_of(&ids, next);
    }
}

/// Elements that start together die before the others finish. Shortly before its turn, the job is sized by those.
pub fn predict_again(requeue: &mut Requeue) -> Option<Retry> {
    let asked = requeue.asked().filter(|_| requeue.job.input_bytes.is_some())?;
    requeue.sleep_for_share_of_the_wait(SHARE_OF_THE_WAIT);
    let mut job = requeue.job.clone();
    store::consult_siblings(&mut job, Instant::now() + FOR_SIBLINGS);
    requeue.raise_to(retry::wanted(&job).ok().filter(|wanted| wanted.per_node > asked.per_node)?)
}
