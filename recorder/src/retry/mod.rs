//! Puts a job that ran out back into the queue with more memory, for `--mem-profile-oom=retry` and `memprofile retry`.
//!
//! Slurm changes the memory only of a job that waits, so the requeue comes first. It then keeps the job back for two
//! minutes. The job is never held: whatever dies between the two calls, the worst is one attempt at the old size.

mod array;
mod bounds;
mod dependants;
mod requeue;

pub use requeue::Requeue;

use crate::controller::{JobRecord, State};
use memprofile_core::records::Retry;
use memprofile_report::retry;
use memprofile_report::summary::JobReport;
use memprofile_slurm::{Failure, Refusal};
use std::time::{Duration, Instant};

/// Root ends a recorder that is still there so long after its step.
pub const LONGEST_AFTER_STEP: Duration = Duration::from_secs(600);

pub const FOR_A_CALL: Duration = Duration::from_secs(60);

/// A job that is requeued before its step has ended never fails in the eyes of its dependants.
const FOR_BOUNDS_BEFOREHAND: Duration = Duration::from_secs(1);

/// A job and its script start within this many seconds of each other, prolog and all.
const LONGEST_START: f64 = 1800.0;

/// From the script's recorder. `tell` gets the outcome, and another if that changes.
pub fn at_its_end(mut requeue: Requeue, record: Option<JobRecord>, retries: u32, tell: &dyn Fn(Retry)) {
    let job = requeue.job;
    let restarts = match &record {
        Some(record) => record.restarts - u32::from(record.is_requeued_after(job.attempt)),
        None => job.attempt - 1,
    };
    let planned = requeue.plan().and_then(|next| retry::check_count(job, restarts, retries).map(|()| next));
    let planned = planned.and_then(|next| match &record {
        Some(record) => {
            check_state(job, record)?;
            if requeue.is_rate_limited() {
                Ok(next)
            } else {
                requeue.lower(next, record, FOR_BOUNDS_BEFOREHAND)
            }
        }
        None => Ok(next),
    });
    let outcome = match planned {
        Ok(next) => requeue.carry_out(next, State::Running),
        Err(why) => Retry { reason: Some(why), ..Retry::default() },
    };
    let was_stopped = job.figures.stopped_at_warning || job.parts().any(|part| part.details.terminated);
    if !outcome.requeued && was_stopped && job.figures.exit_code == Some(0) {
        // A trap or a checkpoint has exited 0, and the jobs that depend on this one must not take that for success.
        requeue.cancel();
    }
    let has_more_memory = outcome.option.is_some();
    tell(outcome);
    if has_more_memory {
        requeue.mend_dependants();
        if job.array().is_some() {
            array::raise_those_that_wait(&requeue);
            if let Some(outcome) = array::predict_again(&mut requeue) {
                tell(outcome);
            }
        }
        if let Some(outcome) = requeue.withdraw_if_stuck() {
            tell(outcome);
        }
    }
}

fn check_state(job: &JobReport, record: &JobRecord) -> Result<(), String> {
    match record.state {
        // By a recorder that has died since, or by someone else. Then only the memory is left to change.
        _ if record.is_requeued_after(job.attempt) => Ok(()),
        State::TimedOut => Err("it reached its time limit".into()),
        State::Cancelled | State::Completing => Err("it was cancelled".into()),
        _ if !record.may_requeue => Err("Slurm may not requeue it; submit it with --requeue".into()),
        _ => Ok(()),
    }
}

/// How a job that has ended can run again.
pub enum Way {
    /// Under its own id.
    Requeue(Box<JobRecord>),
    /// The controller has forgotten it, or may not requeue it.
    Submit,
    /// It has not ended, or is back in the queue.
    NotNow,
}

pub fn way_for(job: &JobReport) -> Result<Way, Failure> {
    let record = match JobRecord::ask(&job.job, Instant::now() + FOR_A_CALL) {
        Err(why) if why.is(Refusal::NoSuchJob) => return Ok(Way::Submit),
        other => other?,
    };
    // Ids come round again, and the folder may be another cluster's.
    let is_same = (record.started - job.figures.started).abs() < LONGEST_START;
    Ok(match record.state {
        State::Running | State::Completing | State::Waiting if is_same || record.restarts >= job.attempt => {
            Way::NotNow
        }
        _ if is_same && record.restarts >= job.attempt => Way::NotNow,
        _ if is_same && record.may_requeue => Way::Requeue(Box::new(record)),
        _ => Way::Submit,
    })
}
