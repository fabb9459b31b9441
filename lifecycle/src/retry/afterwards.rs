//! `memprofile retry`: the same for a job that has ended, at its user's word.

use super::Requeue;
use crate::machine::World;
use crate::timer::Timer;
use memprofile_core::records::Retry;
use memprofile_core::suggestion::Suggestion;
use memprofile_slurm::conf::Conf;
use memprofile_slurm::sizing::Plan;
use memprofile_slurm::{Refusal, State};

/// A job and its script start within this many seconds of each other, prolog and all.
const LONGEST_START: f64 = 1800.0;

pub struct Afterwards {
    pub plan: Plan,
    pub conf: Option<Conf>,
    /// The Unix time at which its report begins.
    pub started: f64,
}

/// How a job that has ended runs again.
pub enum Way {
    /// Under its own id, but for `--dry-run`.
    WouldRequeue(Suggestion),
    /// With the jobs that wait for it again.
    Requeued(Retry, Vec<String>),
    /// The controller has forgotten it, or may not requeue it.
    Submit(Suggestion),
}

impl Afterwards {
    pub async fn requeue(self, world: World, is_dry: bool) -> Result<Way, String> {
        let Self { plan, conf, started } = self;
        let (id, attempt) = (plan.header.job.clone(), plan.header.attempt);
        let next = plan.within(plan.wanted, &[])?;
        let mut requeue = Requeue::new(&world, &id, attempt, conf, None);
        let mut record = match requeue.known_record(world.now() + Timer::Call).await {
            Err(why) if why.is(Refusal::NoSuchJob) => return Ok(Way::Submit(next)),
            other => other.map_err(|why| why.to_string())?,
        };
        // Ids come round again, and the folder may be another cluster's.
        let is_same = (record.started - started).abs() < LONGEST_START;
        let is_in_the_queue = matches!(record.state, State::Running | State::Completing | State::Waiting);
        let has_run_again = record.restarts >= attempt;
        if is_same && (is_in_the_queue || has_run_again) || is_in_the_queue && has_run_again {
            return Err("it is still in the queue, or has been run again".into());
        }
        if !is_same || !record.may_requeue {
            return Ok(Way::Submit(next));
        }
        let next = requeue.lower(&plan, next, world.now() + Timer::Call).await?;
        if is_dry {
            return Ok(Way::WouldRequeue(next));
        }
        // The user wants it back however it ended.
        record.state = State::Failed;
        requeue.record = Some(record);
        let outcome = requeue.carry_out(plan, next).await;
        let dependants = if outcome.option.is_some() { requeue.mend_dependants().await } else { Vec::new() };
        Ok(Way::Requeued(outcome, dependants))
    }

    /// For the job that was submitted in this one's place. Slurm also accepts a size that it will never give, so the
    /// new job gets what it can have, or is cancelled.
    pub async fn fit_successor(
        self,
        world: World,
        id: String,
        asked: Suggestion,
    ) -> Result<Suggestion, String> {
        // Any job that waits counts as requeued after attempt 0.
        let mut requeue = Requeue::new(&world, &id, 0, self.conf, None);
        let deadline = world.now() + Timer::Call;
        if !requeue.known_record(deadline).await.is_ok_and(|record| record.state == State::Waiting) {
            return Ok(asked);
        }
        let outcome = match requeue.lower(&self.plan, asked, deadline).await {
            Ok(lowered) if lowered == asked => return Ok(asked),
            Ok(lowered) => requeue.resize(&self.plan, lowered).await.map(|()| lowered),
            Err(why) => Err(requeue.withdraw(why).await),
        };
        outcome.map_err(|outcome| outcome.reason.unwrap_or_default())
    }
}
