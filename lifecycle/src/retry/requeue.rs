//! The calls that give one job more memory, and the looks at what Slurm made of them.

use super::{Requeue, in_doubt, none, with};
use crate::timer::Timer;
use memprofile_core::records::{Per, Retry};
use memprofile_core::suggestion::Suggestion;
use memprofile_slurm::conf::Conf;
use memprofile_slurm::limits::is_hopeless;
use memprofile_slurm::sizing::{Change, Plan};
use memprofile_slurm::{Failure, JobRecord, Outcome, Refusal, Slurm, State};
use std::time::Duration;

const CANCELLED: &str = "it was cancelled";

impl Requeue {
    pub(super) async fn carry_out(&mut self, plan: Plan, next: Suggestion) -> Retry {
        let taken = match self.requeue(&plan, next).await {
            Ok(has_taken) => has_taken.then_some(next),
            Err(outcome) => return outcome,
        };
        let is_waiting = self.record.as_ref().is_some_and(|record| record.is_requeued_after(self.attempt));
        let lowered = match self.has_bounds || !is_waiting {
            true => Ok(next),
            false => self.lower(&plan, next, self.world.now() + Timer::Call).await,
        };
        let next = match lowered {
            Ok(next) => next,
            Err(why) => return self.withdraw(why).await,
        };
        if taken != Some(next)
            && let Err(outcome) = self.resize(&plan, next).await
        {
            return outcome;
        }
        self.waiting = Some((plan, next, self.world.now()));
        with(next)
    }

    /// Whether the latest record rules a retry out.
    pub(super) fn check_state(&self) -> Result<(), String> {
        let Some(record) = &self.record else { return Ok(()) };
        match record.state {
            State::Cancelled => Err(CANCELLED.into()),
            // By a recorder that has died since, or by someone else. Then only the memory is left to change.
            _ if record.restarts >= self.attempt => Ok(()),
            State::TimedOut => Err("it reached its time limit".into()),
            _ if !record.may_requeue => Err("Slurm may not requeue it; submit it with --requeue".into()),
            _ => Ok(()),
        }
    }

    /// Until the job's record shows the requeue. Says whether Slurm has taken the new size too.
    async fn requeue(&mut self, plan: &Plan, next: Suggestion) -> Result<bool, Retry> {
        let mut has_taken = false;
        while self.record.as_ref().is_none_or(|record| record.restarts < self.attempt) {
            let (id, state) = (self.id.clone(), self.record.as_ref().map_or(State::Running, |it| it.state));
            let outcome = match state {
                State::Running => self.change(move |slurm| slurm.requeue_if_running(&id)).await,
                // Slurm does not say why it ends the job, so this waits to see.
                State::Completing | State::Waiting => Err(Failure::Unknown("the job is still ending".into())),
                _ => {
                    self.was_revived = true;
                    self.has_passed_for_a_success |= state == State::Completed;
                    self.change(move |slurm| slurm.requeue(&id)).await
                }
            };
            if state != State::Running {
                (self.on_settled)();
            }
            match &outcome {
                // At once, as the job is kept back for only two minutes. For GPUs, the change needs the record.
                Ok(()) if next.per != Per::Gpu || self.record.is_some() => {
                    has_taken = self.set_memory(&self.id, plan, next).await.is_ok();
                }
                Err(why) if why.may_pass() => self.world.pause_after(why).await,
                _ => {}
            }
            let record = self.look().await.map_err(|why| match outcome {
                Ok(()) if has_taken => in_doubt(false, format!("Slurm took the calls, but then {why}")),
                _ => in_doubt(
                    false,
                    format!("{why}; if it has requeued the job, that may have its old memory"),
                ),
            })?;
            self.check_state().map_err(none)?;
            match outcome {
                _ if record.restarts >= self.attempt => {}
                Err(why) if !why.may_pass() && record.state == state => return Err(none(why.to_string())),
                _ if self.world.now() >= self.patience => {
                    return Err(in_doubt(false, "Slurm has not requeued the job in time".into()));
                }
                Ok(()) if record.state == state => self.world.sleep(Timer::AfterSilence).await,
                _ => {}
            }
        }
        (self.on_settled)();
        Ok(has_taken)
    }

    /// Until Slurm has taken the new size, has refused it, or has started the job.
    pub(super) async fn resize(&mut self, plan: &Plan, next: Suggestion) -> Result<(), Retry> {
        let option = next.option();
        let unknown =
            |why: Failure| in_doubt(true, format!("the job is requeued, but may lack {option}: {why}"));
        let mut failure: Option<Failure> = None;
        loop {
            let record = match failure {
                None => self.known_record(self.patience).await,
                Some(_) => self.look().await,
            };
            let record = record.map_err(unknown)?;
            let has_ended = failure.as_ref().is_some_and(|why| why.is(Refusal::Unchangeable));
            if record.state == State::Cancelled || has_ended && record.state == State::Completing {
                return Err(none(CANCELLED.into()));
            }
            if self.change_for(plan, next).shows_in(&record) {
                return Ok(());
            }
            if !record.is_requeued_after(self.attempt) {
                return Err(Retry {
                    requeued: true,
                    ..none("it started before Slurm took the new size".into())
                });
            }
            match failure {
                // At the old size it would only run out again.
                Some(Failure::Refused(_, why)) => {
                    return Err(self.withdraw(format!("Slurm did not take {option} ({why})")).await);
                }
                Some(why) if self.world.now() >= self.patience => return Err(unknown(why)),
                _ => {}
            }
            failure = match self.set_memory(&self.id, plan, next).await {
                Ok(()) => return Ok(()),
                Err(why) if why.may_pass() => {
                    self.world.pause_after(&why).await;
                    Some(Failure::Unknown(why.to_string()))
                }
                Err(why) => Some(why),
            };
        }
    }

    pub(super) fn change_for(&self, plan: &Plan, next: Suggestion) -> Change {
        plan.change(next, self.conf.as_ref().unwrap_or(&Conf::default()), self.record.as_ref())
    }

    pub(super) async fn set_memory(&self, ids: &str, plan: &Plan, next: Suggestion) -> Outcome<()> {
        let (ids, change) = (ids.to_owned(), self.change_for(plan, next));
        self.change(move |slurm| slurm.resize(&ids, &change)).await
    }

    /// Makes a call that is not repeated without a look, unless the rate limit has surely kept it from Slurm.
    async fn change(
        &self,
        call: impl Fn(&mut dyn Slurm) -> Outcome<()> + Clone + Send + 'static,
    ) -> Outcome<()> {
        loop {
            match self.world.slurm(self.world.now() + Timer::FirstCall, call.clone()).await {
                Err(why) if why.is(Refusal::RateLimited) && self.world.now() < self.patience => {
                    self.world.pause_after(&why).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Cancels a job that waits in vain.
    pub(super) async fn withdraw(&mut self, why: String) -> Retry {
        let attempt = self.attempt;
        match self.cancel_while(|record| record.is_requeued_after(attempt)).await {
            Ok(None | Some(State::Cancelled)) => none(why),
            Ok(Some(_)) => in_doubt(true, format!("{why}, but the job has started again")),
            Err(failure) => {
                in_doubt(true, format!("{why}, but the job may still be in the queue: {failure}"))
            }
        }
    }

    /// A trap or a checkpoint has exited 0, and the jobs that depend on this one must not take that for success.
    pub(crate) async fn make_it_fail(&mut self, outcome: &mut Retry) {
        let attempt = self.attempt;
        let trouble = match self.cancel_while(|record| record.still_runs(attempt)).await {
            Ok(Some(State::Completed)) => "Slurm has taken its exit status 0 for a success".to_owned(),
            Ok(_) => return,
            Err(why) => format!("Slurm may take its exit status 0 for a success ({why})"),
        };
        outcome.reason = outcome.reason.take().map(|reason| format!("{reason}; {trouble}"));
    }

    /// Each call follows a look, so that it cannot hit another attempt. Gives the state that made it needless, if any.
    async fn cancel_while(&mut self, is_due: impl Fn(&JobRecord) -> bool) -> Outcome<Option<State>> {
        loop {
            let record = self.look().await?;
            if !is_due(&record) {
                return Ok(Some(record.state));
            }
            let id = self.id.clone();
            match self.change(move |slurm| slurm.cancel(&id)).await {
                Err(why) if why.may_pass() && self.world.now() < self.patience => {
                    self.world.pause_after(&why).await
                }
                outcome => return outcome.map(|()| None),
            }
        }
    }

    /// How long Slurm keeps the job back.
    pub(super) fn wait_in_the_queue(&self) -> Duration {
        let usual = Timer::UsualRequeueWait.length();
        self.conf
            .as_ref()
            .and_then(|conf| conf.seconds("authinfo", "cred_expire="))
            .unwrap_or(usual)
            .min(usual * 2)
    }

    /// Slurm accepts sizes that it will never give, and shows that only when the job's turn comes.
    pub(crate) async fn withdraw_if_stuck(&mut self) -> Option<Retry> {
        let (_, asked, since) = self.waiting.as_ref().filter(|_| self.may_get_stuck)?;
        let option = asked.option();
        self.world.sleep_until(*since + self.wait_in_the_queue() + Timer::Scheduler).await;
        let record = self.look().await.ok().filter(|record| record.is_requeued_after(self.attempt))?;
        if !is_hopeless(&record.reason) {
            return None;
        }
        Some(self.withdraw(format!("Slurm would not start it with {option} ({})", record.reason)).await)
    }
}
