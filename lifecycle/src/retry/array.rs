//! What the elements of an array learn from each other under `--mem-profile-oom=retry`.

use super::{Requeue, with};
use crate::effect::Siblings;
use crate::timer::Timer;
use memprofile_core::records::Retry;
use memprofile_slurm::State;
use memprofile_slurm::job_id::as_ranges;

/// Fewer do not show what the rest will do.
const FEWEST_ENDED: usize = 3;

/// Of the time for which Slurm keeps a requeued job back.
const SHARE_OF_THE_WAIT: f64 = 0.6;

impl Requeue {
    /// `None` if this job stays as it is.
    pub(crate) async fn learn_from_its_array(&mut self) -> Option<Retry> {
        let array = self.id.split_once('_')?.0.to_owned();
        let siblings = self.siblings().await?;
        if self.attempt == 1 && siblings.ended >= FEWEST_ENDED && siblings.ran_out * 2 > siblings.ended {
            self.raise_those_that_wait(array).await;
        }
        siblings.wanted?;
        self.predict_again().await
    }

    async fn siblings(&self) -> Option<Siblings> {
        let until = self.world.now() + Timer::Siblings;
        self.world.disk(until + Timer::Siblings, move |disk| disk.siblings(until)).await.ok()
    }

    /// When most of the first elements have died, those that have not started get what this one got.
    async fn raise_those_that_wait(&self, array: String) -> Option<()> {
        let (plan, next, _) = self.waiting.as_ref()?;
        let had = plan.header.job_request.map(|request| request.each_bytes);
        let elements = self
            .world
            .slurm(self.world.now() + Timer::Call, move |slurm| slurm.elements(&array))
            .await
            .ok()?;
        let untouched =
            elements.iter().filter(|it| it.state == State::Waiting && it.restarts == 0 && it.memory <= had);
        for ids in as_ranges(untouched.map(|element| element.id.as_str())) {
            // One that Slurm refuses only runs as it would have.
            let _ = self.set_memory(&ids, plan, *next).await;
        }
        Some(())
    }

    /// Elements that start together die before the others finish. Shortly before its turn, the job is sized by those.
    async fn predict_again(&mut self) -> Option<Retry> {
        let (plan, asked, since) = self.waiting.clone()?;
        self.world.sleep_until(since + self.wait_in_the_queue().mul_f64(SHARE_OF_THE_WAIT)).await;
        let wanted = self.siblings().await?.wanted.filter(|wanted| wanted.per_node > asked.per_node)?;
        self.look().await.ok().filter(|record| record.is_requeued_after(self.attempt))?;
        let wanted = plan.within(wanted, self.most.as_slice()).ok()?;
        let next = self.lower(&plan, wanted, self.world.now() + Timer::Call).await.ok()?;
        if next.per_node <= asked.per_node {
            return None;
        }
        if self.set_memory(&self.id, &plan, next).await.is_err() {
            self.world.sleep(Timer::AfterSilence).await;
            let record = self.look().await.ok()?;
            self.change_for(&plan, next).shows_in(&record).then_some(())?;
        }
        self.waiting = Some((plan, next, since));
        Some(with(next))
    }
}
