//! Puts a job that ran out back into the queue with more memory, for `--mem-profile-oom=retry` and `memprofile retry`.
//!
//! bounding -> requeuing -> resizing -> confirming -> watching
//!
//! Slurm changes the memory only of a job that waits, so the requeue comes first. It then keeps the job back for two
//! minutes. The job is never held: whatever dies between the two calls, the worst is one attempt at the old size.
//! After a call without an answer, the job's record decides. Only what Slurm has said is ever a reason to cancel.

mod afterwards;
mod array;
mod bounds;
mod dependants;
mod requeue;

pub use afterwards::{Afterwards, Way};

use crate::machine::World;
use crate::timer::Timer;
use memprofile_core::records::Retry;
use memprofile_core::suggestion::Suggestion;
use memprofile_core::time::Time;
use memprofile_core::units::Bytes;
use memprofile_slurm::conf::Conf;
use memprofile_slurm::sizing::{Bound, Plan};
use memprofile_slurm::{JobRecord, Outcome};

/// The retry of one attempt.
pub struct Requeue {
    world: World,
    /// As users write it, since an array's own id would reach all its elements.
    id: String,
    attempt: u32,
    /// `None` while it is not known.
    conf: Option<Conf>,
    /// From the latest look.
    record: Option<JobRecord>,
    /// For the requeue and the new size together, however slow or busy the controller is.
    patience: Time,
    /// `--mem-profile-max`.
    most: Option<Bound>,
    /// Whether Slurm has told its bounds, and whether the job may be left waiting in spite of them.
    has_bounds: bool,
    may_get_stuck: bool,
    /// What the job waits with, and since when.
    waiting: Option<(Plan, Suggestion, Time)>,
    /// Whether the job had ended before it was requeued, so that its dependants have seen that.
    was_revived: bool,
    pub(crate) has_passed_for_a_success: bool,
    /// Whether the site lets no user change a job.
    pub(crate) is_forbidden: bool,
    /// Called once Slurm has taken the attempt off its nodes.
    pub(crate) on_settled: Box<dyn Fn()>,
}

impl Requeue {
    pub(crate) fn new(
        world: &World,
        id: &str,
        attempt: u32,
        conf: Option<Conf>,
        record: Option<JobRecord>,
    ) -> Self {
        let may_be_limited = conf.as_ref().is_none_or(Conf::has_rate_limit);
        Self {
            world: world.clone(),
            id: id.to_owned(),
            attempt,
            conf,
            record,
            patience: world.now() + if may_be_limited { Timer::RetryUnderARateLimit } else { Timer::Retry },
            most: None,
            has_bounds: false,
            may_get_stuck: true,
            waiting: None,
            was_revived: false,
            has_passed_for_a_success: false,
            is_forbidden: false,
            on_settled: Box::new(|| ()),
        }
    }

    /// From the script's recorder, whose step is held meanwhile.
    pub(crate) async fn at_its_end(
        &mut self,
        plan: Result<Plan, String>,
        most: Option<Bytes>,
        is_replacement: bool,
    ) -> Retry {
        self.most = most.map(|bytes| Bound { bytes, source: "--mem-profile-max allows" });
        let why = match plan {
            Ok(plan) => match self.prepare(&plan).await {
                Ok(next) => return self.carry_out(plan, next).await,
                Err(why) => why,
            },
            Err(why) => why,
        };
        // The recorder that died may have requeued the job, which would then only run out again.
        if is_replacement && self.look().await.is_ok_and(|record| record.is_requeued_after(self.attempt)) {
            return self.withdraw(why).await;
        }
        none(why)
    }

    /// What the job is to ask for, as far as Slurm tells that soon. Under a rate limit, the requeue gets the first calls.
    async fn prepare(&mut self, plan: &Plan) -> Result<Suggestion, String> {
        let mut next = plan.within(plan.wanted, self.most.as_slice())?;
        self.check_state()?;
        let deadline = self.world.now() + Timer::Bounds;
        if self.record.is_some() && !self.conf.as_ref().is_some_and(Conf::has_rate_limit) {
            next = self.lower(plan, next, deadline).await?;
        }
        self.check_the_sites_filter(next, deadline).await?;
        Ok(next)
    }

    pub(crate) fn record(&self) -> Option<&JobRecord> {
        self.record.as_ref()
    }

    /// From the latest look, if there has been one.
    pub(crate) async fn known_record(&mut self, deadline: Time) -> Outcome<JobRecord> {
        if let Some(record) = &self.record {
            return Ok(record.clone());
        }
        let id = self.id.clone();
        let record = self.world.slurm(deadline, move |slurm| slurm.job(&id)).await?;
        Ok(self.record.insert(record).clone())
    }

    async fn look(&mut self) -> Outcome<JobRecord> {
        let id = self.id.clone();
        let record = self.world.insist(self.patience, move |slurm| slurm.job(&id)).await?;
        if !record.still_runs(self.attempt) {
            (self.on_settled)();
        }
        Ok(self.record.insert(record).clone())
    }
}

/// `retries` is the site's bound. An attempt whose files are gone may have been one of them.
pub fn check_count(plan: Plan, attempt: u32, retries: u32) -> Result<Plan, String> {
    match retries {
        0 => Err("this site allows no retries".into()),
        _ if attempt.saturating_sub(1 + plan.other_restarts) < retries => Ok(plan),
        1 => Err("it has had the one retry that this site allows".into()),
        _ => Err(format!("it has had the {retries} retries that this site allows")),
    }
}

fn none(reason: String) -> Retry {
    Retry { reason: Some(reason), ..Retry::default() }
}

fn in_doubt(requeued: bool, reason: String) -> Retry {
    Retry { requeued, is_in_doubt: true, ..none(reason) }
}

fn with(next: Suggestion) -> Retry {
    Retry { requeued: true, option: Some(next.option()), ..Retry::default() }
}
