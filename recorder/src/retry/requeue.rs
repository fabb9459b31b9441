//! The calls that give one job more memory, and the checks of what Slurm made of them.

use super::bounds::{self, Bounds};
use super::{FOR_A_CALL, dependants};
use crate::controller::{JobRecord, State};
use memprofile_core::records::{Per, Retry};
use memprofile_core::units::Bytes;
use memprofile_report::advice::{self, Suggestion};
use memprofile_report::retry::{self, Bound};
use memprofile_report::summary::JobReport;
use memprofile_slurm::conf::Conf;
use memprofile_slurm::site;
use memprofile_slurm::{Failure, Refusal, command};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// For the requeue and the new size together, however slow or busy the controller is.
const PATIENCE: Duration = Duration::from_secs(200);
/// An array's elements share their user's few calls a second, so the last of them waits for all the others.
const PATIENCE_UNDER_A_RATE_LIMIT: Duration = Duration::from_secs(400);

const AFTER_A_SILENCE: Duration = Duration::from_secs(2);
const AFTER_A_RATE_LIMIT: Duration = Duration::from_millis(200);

/// How long Slurm keeps a requeued job back, unless `cred_expire` says otherwise.
const USUAL_WAIT: Duration = Duration::from_secs(120);
const FOR_THE_SCHEDULER: Duration = Duration::from_secs(10);

/// Why a job waits that will never start.
const HOPELESS: [&str; 7] = [
    "BadConstraints",
    "PartitionConfig",
    "MaxMemPerLimit",
    "AssocMaxMemPerJob",
    "AssocMaxMemPerNode",
    "QOSMaxMemoryPerJob",
    "QOSMaxMemoryPerNode",
];

/// Other jobs may free what these wait for, but only if the limit itself is high enough.
const SHARED_LIMITS: [&str; 4] =
    ["AssocGrpMemLimit", "QOSGrpMemLimit", "QOSMaxMemoryPerUser", "MaxMemoryPerAccount"];

pub struct Requeue<'a> {
    pub job: &'a JobReport,
    conf: &'a Conf,
    /// `--mem-profile-max`.
    most: Option<Bound>,
    /// Once Slurm has told them.
    bounds: Option<Bounds>,
    /// Whether the job had ended before it was requeued, so that its dependants have seen it fail.
    was_revived: bool,
    /// What it waits with, and since when.
    asked: Option<(Suggestion, Instant)>,
    deadline: Instant,
}

impl<'a> Requeue<'a> {
    pub fn new(job: &'a JobReport, conf: &'a Conf, most: Option<Bytes>) -> Self {
        let most = most.map(|bytes| Bound { bytes, source: "--mem-profile-max allows" });
        let patience = if conf.has_rate_limit() { PATIENCE_UNDER_A_RATE_LIMIT } else { PATIENCE };
        Self {
            job,
            conf,
            most,
            bounds: None,
            was_revived: false,
            asked: None,
            deadline: Instant::now() + patience,
        }
    }

    pub fn is_rate_limited(&self) -> bool {
        self.conf.has_rate_limit()
    }

    /// What the job is to ask for, as far as that can be told without Slurm.
    pub fn plan(&self) -> Result<Suggestion, String> {
        if self.job.component.is_some() {
            return Err("it is a heterogeneous job".into());
        }
        retry::within(self.job, retry::wanted(self.job)?, self.most.as_slice())
    }

    /// `next`, or as much of it as Slurm can give. If Slurm does not say in time, `next` stands for now.
    pub fn lower(
        &mut self,
        next: Suggestion,
        record: &JobRecord,
        patience: Duration,
    ) -> Result<Suggestion, String> {
        self.bounds = bounds::of_job(self.job, record, next.per_node, Instant::now() + patience).ok();
        retry::within(self.job, next, self.bounds.as_ref().map_or(&[], |bounds| &bounds.all))
    }

    /// For the job that was submitted in this one's place. Slurm also accepts a size that it will never give, so the
    /// new job gets what it can have, or is cancelled.
    pub fn fit_successor(&mut self, id: &str, asked: Suggestion) -> Result<Suggestion, String> {
        let Ok(record) = JobRecord::ask(id, Instant::now() + FOR_A_CALL) else { return Ok(asked) };
        if record.state != State::Waiting {
            return Ok(asked);
        }
        let fitted = self.lower(asked, &record, FOR_A_CALL).and_then(|lowered| {
            if lowered != asked {
                self.set_memory_of(id, lowered).map_err(|why| why.to_string())?;
            }
            Ok(lowered)
        });
        if fitted.is_err() {
            cancel(id);
        }
        fitted
    }

    /// For a job that has ended in whatever way, at its user's word.
    pub fn revive(&mut self, next: Suggestion) -> Retry {
        self.carry_out(next, State::Ended)
    }

    /// `state` is the job's as it was last known.
    pub(super) fn carry_out(&mut self, next: Suggestion, state: State) -> Retry {
        let none = |reason: String| Retry { reason: Some(reason), ..Retry::default() };
        let (record, refusal) = match self.requeue_with(next, state) {
            Ok(done) => done,
            Err(why) => return none(why),
        };
        if record.state != State::Waiting && record.state != State::Completing {
            return self.started(next, refusal.is_none());
        }
        let lowered = match self.bounds {
            Some(_) => Ok(next),
            None => self.lower(next, &record, FOR_A_CALL),
        };
        let taken = lowered.and_then(|lowered| {
            let refusal = if lowered == next { refusal } else { self.set_memory(lowered).err() };
            refusal.map_or(Ok(lowered), |why| Err(format!("Slurm did not take {} ({why})", lowered.option())))
        });
        match taken {
            Ok(taken) => {
                self.asked = Some((taken, Instant::now()));
                self.started(taken, true)
            }
            // At the old size it would only run out again.
            Err(why) => Retry { requeued: !self.cancel(), ..none(why) },
        }
    }

    fn started(&self, next: Suggestion, has_taken: bool) -> Retry {
        let reason = (!has_taken).then(|| "it started before Slurm took the new size".to_owned());
        Retry { requeued: true, option: has_taken.then(|| next.option()), reason, submitted_as: None }
    }

    /// Goes by the job's record until that shows the requeue. Returns the record, and any refusal of the new size.
    fn requeue_with(
        &mut self,
        next: Suggestion,
        mut state: State,
    ) -> Result<(JobRecord, Option<Failure>), String> {
        loop {
            let id = self.job.job.as_str();
            // `Incomplete` leaves alone a job that has been cancelled meanwhile, and says nothing of that.
            let requeued = match state {
                State::Running => self.scontrol(&["requeue", "Incomplete", id]),
                State::Ended => self.scontrol(&["requeue", id]),
                _ => Ok(()),
            };
            self.was_revived |= state == State::Ended;
            let refusal = self.set_memory(next).err();
            let record = self.record().map_err(|why| {
                format!("{why}; if Slurm has requeued the job all the same, it may have its old memory")
            })?;
            let has_ended = refusal.as_ref().is_some_and(|why| why.is(Refusal::Unchangeable));
            if record.restarts >= self.job.attempt && !has_ended && record.state != State::Cancelled {
                return Ok((record, refusal));
            }
            match (record.state, requeued) {
                (State::Cancelled, _) => return Err("it was cancelled".into()),
                (State::TimedOut, _) => return Err("it reached its time limit".into()),
                _ if record.restarts >= self.job.attempt => return Err("it was cancelled".into()),
                _ if !record.may_requeue => {
                    return Err("Slurm may not requeue it; submit it with --requeue".into());
                }
                (now, Err(why)) if now == state && !why.may_pass() => {
                    return Err(why.to_string());
                }
                _ if Instant::now() > self.deadline => return Err("Slurm did not requeue it in time".into()),
                (State::Ended, _) if state != State::Ended => {}
                _ => sleep(AFTER_A_SILENCE),
            }
            state = record.state;
        }
    }

    fn record(&self) -> Result<JobRecord, Failure> {
        self.persist(|deadline| JobRecord::ask(&self.job.job, deadline))
    }

    fn set_memory(&self, next: Suggestion) -> Result<(), Failure> {
        self.set_memory_of(&self.job.job, next)
    }

    pub(super) fn set_memory_of(&self, ids: &str, next: Suggestion) -> Result<(), Failure> {
        let words =
            [vec!["update".into(), format!("JobId={ids}")], self.partitions_for(next), self.change(next)?]
                .concat();
        self.persist(|_| self.scontrol(&Vec::from_iter(words.iter().map(String::as_str))))
    }

    /// A client that the rate limit stops sleeps longer each time, and so may miss the two minutes. We ask again soon.
    fn scontrol(&self, words: &[&str]) -> Result<(), Failure> {
        let verbose = self.is_rate_limited().then_some("-v");
        let arguments: Vec<&str> =
            ["--local"].into_iter().chain(verbose).chain(words.iter().copied()).collect();
        loop {
            match command::output("scontrol", &arguments, Instant::now() + FOR_A_CALL) {
                Err(why) if why.is(Refusal::RateLimited) && Instant::now() < self.deadline => {
                    sleep(AFTER_A_RATE_LIMIT)
                }
                other => return other.map(drop),
            }
        }
    }

    /// For calls that can safely be made twice.
    fn persist<T>(&self, call: impl Fn(Instant) -> Result<T, Failure>) -> Result<T, Failure> {
        loop {
            match call(Instant::now() + FOR_A_CALL) {
                Err(why) if why.may_pass() && Instant::now() < self.deadline => sleep(AFTER_A_SILENCE),
                other => return other,
            }
        }
    }

    /// Slurm checks a new size against the partition that the job ran in, so those that are too small must go.
    fn partitions_for(&self, next: Suggestion) -> Vec<String> {
        let Some(header) = self.job.parts().next().map(|part| &part.details.header) else {
            return Vec::new();
        };
        let takes_it = |name: &&String| {
            advice::ceiling(site::of_partition(self.conf, Some(name), header))
                .is_none_or(|(most, _)| most >= next.per_node)
        };
        let suitable: Vec<&str> =
            header.asked.partitions.iter().filter(takes_it).map(String::as_str).collect();
        let has_others = (1..header.asked.partitions.len()).contains(&suitable.len());
        Vec::from_iter(has_others.then(|| format!("Partition={}", suitable.join(","))))
    }

    /// The words for `scontrol update`.
    fn change(&self, next: Suggestion) -> Result<Vec<String>, Failure> {
        let mib = next.each.whole_mib();
        match next.per {
            Per::Node => {
                let cpus = next
                    .cpus_per_task
                    .zip(self.job.tasks)
                    .map(|(cpus, tasks)| self.cpus(tasks.count, cpus))
                    .unwrap_or_default();
                Ok([vec![format!("MinMemoryNode={mib}")], cpus].concat())
            }
            Per::Cpu => {
                // An update is not traded against CPUs as a submission is, so that is done here.
                let most = self.job.site().max_per_cpu_bytes.map_or(mib, |most| most.whole_mib().max(1));
                let factor = mib.div_ceil(most).max(self.job.cpus_for_each_typed().into());
                let typed = self.job.typed_cpus_per_task().unwrap_or(1);
                let tasks = (next.per_node.0 / next.each.0) as u32 / typed;
                let cpus = if factor > 1 { self.cpus(tasks, typed * factor as u32) } else { Vec::new() };
                Ok([vec![format!("MinMemoryCPU={}", mib.div_ceil(factor))], cpus].concat())
            }
            Per::Gpu => self.change_for_gpus(mib),
        }
    }

    /// For so many tasks on each node. Slurm does not work out the other two figures from the first.
    fn cpus(&self, tasks: u32, each: u32) -> Vec<String> {
        let in_all = tasks.max(1) * each * self.job.nodes_allocated.max(1);
        vec![format!("CPUsPerTask={each}"), format!("MinCPUsNode={each}"), format!("NumCPUs={in_all}")]
    }

    /// Slurm 22.05 takes memory for GPUs only together with the request for them, and spells them its own way.
    fn change_for_gpus(&self, mib: u64) -> Result<Vec<String>, Failure> {
        let format = "--Format=tres-per-job:|,tres-per-node:|,tres-per-socket:|,tres-per-task:|";
        let question = ["--noheader", "--local", "--states=all", format, "--jobs", &self.job.job];
        let asked = self.persist(|deadline| command::text("squeue", &question, deadline))?;
        let gpu = if asked.contains("gres/") { "gres/gpu" } else { "gres:gpu" };
        let requests = ["Job", "Node", "Socket", "Task"].into_iter().zip(asked.split('|'));
        let requests = requests
            .filter(|(_, what)| what.contains("gpu"))
            .map(|(per, what)| format!("TresPer{per}={what}"));
        Ok(requests.chain([format!("MemPerTres={gpu}:{mib}")]).collect())
    }

    /// Says whether the job is gone from the queue.
    pub fn cancel(&self) -> bool {
        cancel(&self.job.job)
    }

    /// Returns the jobs that wait for this one again.
    pub fn mend_dependants(&self) -> Vec<String> {
        match self.was_revived {
            true => dependants::mend(&self.job.job, Instant::now() + FOR_A_CALL).unwrap_or_default(),
            false => Vec::new(),
        }
    }

    /// What the job now waits with.
    pub(super) fn asked(&self) -> Option<Suggestion> {
        self.asked.map(|(asked, _)| asked)
    }

    /// `None` if it stays as it is.
    pub(super) fn raise_to(&mut self, wanted: Suggestion) -> Option<Retry> {
        let (asked, since) = self.asked?;
        let record = self.record().ok().filter(|record| record.is_requeued_after(self.job.attempt))?;
        let wanted = retry::within(self.job, wanted, self.most.as_slice()).ok()?;
        let next =
            self.lower(wanted, &record, FOR_A_CALL).ok().filter(|next| next.per_node > asked.per_node)?;
        self.set_memory(next).ok()?;
        self.asked = Some((next, since));
        Some(self.started(next, true))
    }

    pub(super) fn sleep_for_share_of_the_wait(&self, share: f64) {
        let wait = self.conf.seconds("authinfo", "cred_expire=").unwrap_or(USUAL_WAIT).min(USUAL_WAIT * 2);
        let since = self.asked.map_or_else(Instant::now, |(_, since)| since);
        sleep((since + wait.mul_f64(share)).saturating_duration_since(Instant::now()));
    }

    /// Slurm accepts sizes that it will never give, and shows that only when the job's turn comes.
    pub fn withdraw_if_stuck(&mut self) -> Option<Retry> {
        let asked = self.asked().filter(|_| self.bounds.as_ref().is_none_or(|bounds| bounds.are_in_doubt))?;
        self.sleep_for_share_of_the_wait(1.0);
        sleep(FOR_THE_SCHEDULER);
        let record = self.record().ok().filter(|record| record.is_requeued_after(self.job.attempt))?;
        let knows_limits = self.bounds.as_ref().is_some_and(|bounds| bounds.has_all_limits);
        let is_stuck =
            HOPELESS.contains(&&*record.reason) || !knows_limits && SHARED_LIMITS.contains(&&*record.reason);
        let reason = format!("Slurm would not start it with {} ({})", asked.option(), record.reason);
        (is_stuck && self.cancel()).then(|| Retry { reason: Some(reason), ..Retry::default() })
    }
}

fn cancel(id: &str) -> bool {
    command::output("scancel", &[id], Instant::now() + FOR_A_CALL).is_ok()
}
