//! The controller's side of a job: its states, its restarts, its dependants and the scheduler.

use memprofile_core::records::Per;
use memprofile_core::time::Time;
use memprofile_core::units::{Bytes, StepId};
use memprofile_slurm::conf::Conf;
use memprofile_slurm::limits::{Limit, Resource};
use memprofile_slurm::{Failure, JobRecord, State};
use std::time::Duration;

/// How long a requeued job is kept back.
const REQUEUE_WAIT: Duration = Duration::from_secs(121);

#[derive(Clone, Debug, Default)]
pub struct Site {
    pub node_mib: u64,
    pub max_mib_per_cpu: Option<u64>,
    /// For a whole job. Users cannot see it if `limits_are_private`.
    pub job_limit: Option<(Resource, u64)>,
    pub limits_are_private: bool,
    /// Until then, the user's other jobs leave no room for a retry under a limit for the user.
    pub user_is_full_until: Time,
    /// A `slurm_job_modify` that refuses users.
    pub forbids_changes: bool,
    pub has_rate_limit: bool,
    pub unkillable_seconds: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Submission {
    pub per: Per,
    pub mib: u64,
    pub nodes: u32,
    pub may_not_requeue: bool,
    pub comment: String,
    /// An `afterok` on a job, or on a whole array.
    pub after: Option<String>,
}

pub struct Job {
    /// Its state is the one behind `COMPLETING`.
    pub record: JobRecord,
    pub per: Per,
    pub nodes: u32,
    /// Whether anything of it is left on its nodes.
    pub is_completing: bool,
    pub not_before: Time,
    pub after: Vec<String>,
    /// Slurm does not look at it again.
    pub has_failed_dependency: bool,
}

/// What the controller sends to a job's nodes. Each has the job's place in [`Controller::jobs`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Start(usize),
    Signal(usize, StepId, i32),
    /// SIGTERM for all that is left, and SIGKILL after `KillWait`.
    Terminate(usize),
    /// It follows a `Terminate` that a user's call has caused.
    NoteOfCancellation(usize, State),
}

#[derive(Default)]
pub struct Controller {
    pub now: Time,
    pub site: Site,
    pub jobs: Vec<Job>,
    pub orders: Vec<Order>,
    /// What every call gets in place of an answer, and without any effect.
    pub failure: Option<Failure>,
}

impl Site {
    pub fn conf(&self) -> Conf {
        let lines = [
            Some(format!(
                "NodeName=n[1-3] CPUs=16 RealMemory={}\nPartitionName=all Nodes=ALL",
                self.node_mib
            )),
            Some(format!("KillWait=30\nUnkillableStepTimeout={}", self.unkillable_seconds)),
            Some("AccountingStorageEnforce=limits".to_owned()),
            self.max_mib_per_cpu.map(|mib| format!("MaxMemPerCPU={mib}")),
            self.forbids_changes.then(|| "JobSubmitPlugins=lua".to_owned()),
            self.has_rate_limit.then(|| "SlurmctldParameters=rl_enable".to_owned()),
        ];
        Conf::parse(&Vec::from_iter(lines.into_iter().flatten()).join("\n"))
    }

    pub(crate) fn visible_limits(&self) -> Vec<Limit> {
        let limit = self.job_limit.filter(|_| !self.limits_are_private);
        Vec::from_iter(limit.map(|(resource, most)| Limit { resource, most, is_for_a_node: false }))
    }
}

impl Job {
    pub fn memory_on_a_node(&self) -> Bytes {
        let each = self.record.memory.unwrap_or_default();
        if self.per == Per::Cpu { each.times((self.record.cpus / self.nodes).into()) } else { each }
    }

    pub fn is_in(&self, id: &str) -> bool {
        let own = &self.record.exact_id;
        own == id || own.split_once('_').is_some_and(|(array, _)| array == id)
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.record.state, State::Running | State::Waiting)
    }
}

impl Controller {
    pub fn new(site: Site) -> Self {
        Self { site, ..Self::default() }
    }

    /// With an `element`, which is an array's id and an index. Returns the job's place.
    pub fn submit(&mut self, submission: &Submission, element: Option<(u32, u32)>) -> usize {
        let (raw_id, nodes) = (self.jobs.len() as u32 + 1, submission.nodes.max(1));
        let record = JobRecord {
            raw_id,
            exact_id: element.map_or(raw_id.to_string(), |(array, index)| format!("{array}_{index}")),
            state: State::Waiting,
            may_requeue: !submission.may_not_requeue,
            partitions: "all".into(),
            memory: Some(Bytes::mib(submission.mib)),
            cpus: nodes,
            cpus_per_task: 1,
            comment: submission.comment.clone(),
            ..JobRecord::default()
        };
        self.jobs.push(Job {
            record,
            per: submission.per,
            nodes,
            is_completing: false,
            not_before: self.now,
            after: Vec::from_iter(submission.after.clone()),
            has_failed_dependency: false,
        });
        self.jobs.len() - 1
    }

    /// Its node has let the script's step go. That means nothing to a job that has been requeued or cancelled.
    pub fn script_has_ended(&mut self, place: usize, restarts: u32, exit_code: i32) {
        if self.jobs[place].record.still_runs(restarts + 1) {
            self.take_off_its_nodes(place, if exit_code == 0 { State::Completed } else { State::Failed });
        }
    }

    pub fn nodes_are_free(&mut self, place: usize) {
        self.jobs[place].is_completing = false;
    }

    pub fn take_off_its_nodes(&mut self, place: usize, state: State) {
        let job = &mut self.jobs[place];
        if std::mem::replace(&mut job.record.state, state) == State::Running {
            job.is_completing = true;
            job.record.nodes.clear();
            self.orders.push(Order::Terminate(place));
        }
    }

    pub(crate) fn put_back(&mut self, place: usize) {
        self.take_off_its_nodes(place, State::Waiting);
        self.jobs[place].record.restarts += 1;
        self.jobs[place].not_before = self.now + REQUEUE_WAIT;
    }

    /// Why a job of this size can never start, if so.
    pub fn obstacle(&self, job: &Job) -> Option<&'static str> {
        let memory = job.memory_on_a_node().whole_mib();
        let for_memory =
            self.site.max_mib_per_cpu.map_or(0, |most| memory.div_ceil(most) * u64::from(job.nodes));
        let cpus = u64::from(job.record.cpus).max(for_memory);
        match self.site.job_limit {
            _ if memory > self.site.node_mib => Some("BadConstraints"),
            Some((Resource::Memory, most)) if memory * u64::from(job.nodes) > most => {
                Some("QOSMaxMemoryPerJob")
            }
            Some((Resource::Cpus, most)) if cpus > most => Some("QOSMaxCpuPerJobLimit"),
            Some((Resource::Billing, most)) if cpus > most => Some("QOSMaxBillingPerJob"),
            _ => None,
        }
    }

    pub fn schedule(&mut self) {
        for place in 0..self.jobs.len() {
            let job = &self.jobs[place];
            if job.record.state != State::Waiting || job.is_completing {
                continue;
            }
            let awaited = || self.jobs.iter().filter(|other| job.after.iter().any(|id| other.is_in(id)));
            let has_failed = job.has_failed_dependency
                || awaited().any(|it| it.has_ended() && it.record.state != State::Completed);
            let reason = match self.obstacle(job) {
                _ if has_failed => Some("DependencyNeverSatisfied"),
                _ if awaited().any(|it| it.record.state != State::Completed || it.is_completing) => {
                    Some("Dependency")
                }
                _ if self.now < job.not_before => Some("BeginTime"),
                None if job.record.restarts > 0 && self.now < self.site.user_is_full_until => {
                    Some("QOSMaxMemoryPerUser")
                }
                obstacle => obstacle,
            };
            let job = &mut self.jobs[place];
            job.has_failed_dependency = has_failed;
            job.record.reason = reason.unwrap_or("None").to_owned();
            if reason.is_none() {
                job.record.state = State::Running;
                job.record.nodes = format!("n[1-{}]", job.nodes);
                self.orders.push(Order::Start(place));
            }
        }
    }

    /// When time alone may next let a job start.
    pub fn next_change(&self) -> Option<Time> {
        let waiting = self.jobs.iter().filter(|job| job.record.state == State::Waiting);
        let times = waiting.flat_map(|job| [job.not_before, self.site.user_is_full_until]);
        times.filter(|time| *time > self.now).min()
    }
}
