//! How more memory becomes a change of a job's request, and how much of it the site's bounds leave.

use crate::conf::Conf;
use crate::job::JobRecord;
use crate::limits::{Demand, Limit, Resource};
use crate::site;
use memprofile_core::records::{Header, Per, Request, Site};
use memprofile_core::suggestion::{Suggestion, Tasks, ceiling};
use memprofile_core::units::Bytes;

/// The most that a retry may ask for on each node, and what says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bound {
    pub bytes: Bytes,
    /// Follows "all that".
    pub source: &'static str,
}

/// What an attempt that ran out had, and what its report suggests for the next.
#[derive(Clone, Debug)]
pub struct Plan {
    pub wanted: Suggestion,
    /// Of its script.
    pub header: Header,
    /// On each node, as typed where that is known.
    pub requests: Vec<Request>,
    pub nodes: Vec<String>,
    pub site: Site,
    pub tasks: Option<Tasks>,
    pub typed_cpus_per_task: u32,
    /// How many CPUs Slurm made of each that was asked for, to stay under MaxMemPerCPU.
    pub cpus_for_each_typed: u32,
    /// Whether a step that ran out would keep its number of CPUs, however many the job got.
    pub are_cpus_fixed: bool,
    /// Earlier attempts that did not run out, as after a preemption. They are no retries.
    pub other_restarts: u32,
}

/// What `scontrol update` is to set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub per: Per,
    pub each: Bytes,
    pub cpus: Option<Cpus>,
    pub partitions: Option<String>,
    /// As in the job's record.
    pub tres: [String; 4],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cpus {
    pub per_task: u32,
    pub in_all: u32,
}

impl Change {
    pub fn shows_in(&self, job: &JobRecord) -> bool {
        let memory = if self.per == Per::Gpu { job.memory_per_gpu } else { job.memory };
        memory == Some(self.each) && self.cpus.is_none_or(|cpus| cpus.per_task == job.cpus_per_task)
    }
}

impl Plan {
    /// On the node where it had most.
    pub fn had(&self) -> Bytes {
        self.requests.iter().map(Request::total).max().unwrap_or_default()
    }

    /// `wanted`, or as much of it as the bounds allow, if that is still more than the job had.
    pub fn within(&self, wanted: Suggestion, bounds: &[Bound]) -> Result<Suggestion, String> {
        let had = self.had();
        let whole = wanted.each.times(self.count(wanted.per).into());
        let by_cpus = self.bound_by_fixed_cpus();
        let bound = bounds.iter().chain(&by_cpus).min().filter(|bound| bound.bytes < whole);
        let next = self.sized(wanted, bound.map_or(whole, |bound| bound.bytes));
        if next.per_node > had {
            return Ok(next);
        }
        Err(match (bound, wanted.grounds.ceiling) {
            (Some(bound), _) => format!("it had {had}, and {} is all that {}", bound.bytes, bound.source),
            (_, Some(ceiling)) => format!("it had {had}, which is all that {}", ceiling.source()),
            (_, None) => format!("nothing shows that it needs more than its {had}"),
        })
    }

    /// An update is not traded against CPUs as a submission is, so that is done here.
    pub fn change(&self, next: Suggestion, conf: &Conf, job: Option<&JobRecord>) -> Change {
        let mut change = Change {
            per: next.per,
            each: next.each,
            cpus: None,
            partitions: self.partitions_for(next, conf),
            tres: job.map(|job| job.tres.clone()).unwrap_or_default(),
        };
        let cpus = |tasks_on_a_node: u32, per_task: u32| {
            let tasks = self.header.asked.job_tasks.unwrap_or(tasks_on_a_node.max(1) * self.node_count());
            Cpus { per_task, in_all: tasks * per_task }
        };
        match next.per {
            Per::Node => {
                change.cpus = self.tasks.zip(next.cpus_per_task).map(|(tasks, each)| cpus(tasks.count, each));
            }
            Per::Cpu => {
                let mib = next.each.whole_mib();
                let most = self.site.max_per_cpu_bytes.map_or(mib, |most| most.whole_mib().max(1));
                let factor = (mib.div_ceil(most) as u32).max(self.cpus_for_each_typed);
                let typed = self.typed_cpus_per_task;
                change.each = Bytes::mib(mib.div_ceil(factor.into()));
                change.cpus = (factor > 1).then(|| cpus(self.count(Per::Cpu) / typed, typed * factor));
            }
            Per::Gpu => {}
        }
        change
    }

    /// The most of `wanted` that a limit admits. `None` if that is all of it, or if the job has just run above the
    /// limit, which another must then override.
    pub fn bound_by(&self, limit: &Limit, wanted: Suggestion, conf: &Conf, job: &JobRecord) -> Option<Bound> {
        let partition = job.partitions.split(',').next().unwrap_or_default();
        let admits = |mib: u64| {
            limit.admits(self.demand(self.sized(wanted, Bytes::mib(mib)), conf, job), conf, partition)
        };
        let (mut fits, mut too_much) = (self.had().whole_mib(), wanted.per_node.whole_mib());
        if admits(too_much) || !admits(fits) {
            return None;
        }
        while too_much - fits > 1 {
            let middle = fits.midpoint(too_much);
            if admits(middle) {
                fits = middle;
            } else {
                too_much = middle;
            }
        }
        let source = match limit.resource {
            Resource::Memory => "its QOS or account allows",
            Resource::Cpus => "MaxMemPerCPU gives with the CPUs that its QOS or account allows",
            Resource::Billing => "the billing limit of its QOS or account allows",
        };
        Some(Bound { bytes: self.sized(wanted, Bytes::mib(fits)).per_node, source })
    }

    fn demand(&self, next: Suggestion, conf: &Conf, job: &JobRecord) -> Demand {
        let (nodes, change) = (self.node_count(), self.change(next, conf, None));
        // Where we name no CPUs, Slurm adds those that the memory of a node calls for.
        let for_memory = match self.site.max_per_cpu_bytes.filter(|_| next.per != Per::Cpu) {
            Some(most) => next.per_node.whole_mib().div_ceil(most.whole_mib().max(1)) as u32 * nodes,
            None => 0,
        };
        let cpus = change.cpus.map_or(job.cpus.max(for_memory), |cpus| cpus.in_all);
        let memory = match next.per {
            Per::Cpu if cpus > 0 => change.each.times(cpus.into()),
            _ => next.per_node.times(nodes.into()),
        };
        Demand { nodes, cpus, memory }
    }

    /// In the form of `wanted`, with at most so much on a node.
    fn sized(&self, wanted: Suggestion, per_node: Bytes) -> Suggestion {
        let count = self.count(wanted.per);
        let each = Bytes::mib((per_node.0 >> 20) / u64::from(count));
        let per_node = each.times(count.into());
        let tasks = self.tasks.filter(|_| wanted.per == Per::Node);
        let cpus_per_task = tasks.and_then(|tasks| tasks.cpus_for(per_node, self.site));
        Suggestion { each, per_node, cpus_per_task, ..wanted }
    }

    /// The most CPUs or GPUs on a node, or 1.
    fn count(&self, per: Per) -> u32 {
        self.requests
            .iter()
            .filter(|request| request.per == per)
            .map(|request| request.count)
            .fold(1, u32::max)
    }

    fn node_count(&self) -> u32 {
        self.header.job_nodes.max(1)
    }

    fn bound_by_fixed_cpus(&self) -> Option<Bound> {
        let most =
            self.site.max_per_cpu_bytes.filter(|_| self.are_cpus_fixed && self.wanted.per == Per::Cpu)?;
        Some(Bound {
            bytes: most.times((self.count(Per::Cpu) * self.cpus_for_each_typed).into()),
            source: "MaxMemPerCPU allows without more CPUs, which this Slurm's srun --exact takes only with its own -c",
        })
    }

    /// Slurm checks a new size against the partition that the job ran in, so those that are too small must go.
    fn partitions_for(&self, next: Suggestion, conf: &Conf) -> Option<String> {
        let named = &self.header.asked.partitions;
        let takes_it = |name: &&String| {
            ceiling(site::of_partition(conf, Some(name), &self.header))
                .is_none_or(|(most, _)| most >= next.per_node)
        };
        let suitable: Vec<&str> = named.iter().filter(takes_it).map(String::as_str).collect();
        (1..named.len()).contains(&suitable.len()).then(|| suitable.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `-N2 -n3 -c1 --mem-per-cpu=200` under `MaxMemPerCPU=200`, which is to get 400.
    fn three_tasks() -> Plan {
        let request =
            |count| Request { per: Per::Cpu, each_bytes: Bytes::mib(200), count, site_default: false };
        let mut header = Header { job_nodes: 2, ..Header::default() };
        header.asked.job_tasks = Some(3);
        Plan {
            wanted: Suggestion {
                per: Per::Cpu,
                each: Bytes::mib(400),
                per_node: Bytes::mib(800),
                cpus_per_task: None,
                grounds: Default::default(),
            },
            header,
            requests: vec![request(2), request(1)],
            nodes: Vec::new(),
            site: Site { max_per_cpu_bytes: Some(Bytes::mib(200)), ..Site::default() },
            tasks: None,
            typed_cpus_per_task: 1,
            cpus_for_each_typed: 1,
            are_cpus_fixed: false,
            other_restarts: 0,
        }
    }

    fn under(resource: Resource, most: u64) -> Result<String, String> {
        let (plan, job) = (three_tasks(), JobRecord { cpus: 3, ..JobRecord::default() });
        let limit = Limit { resource, most, is_for_a_node: false };
        let bound = plan.bound_by(&limit, plan.wanted, &Conf::default(), &job);
        plan.within(plan.wanted, bound.as_slice()).map(|next| next.option())
    }

    #[test]
    fn tasks_that_are_spread_unevenly_get_the_cpus_that_a_submission_would() {
        let plan = three_tasks();
        let change = plan.change(plan.wanted, &Conf::default(), None);
        assert_eq!((change.each, change.cpus), (Bytes::mib(200), Some(Cpus { per_task: 2, in_all: 6 })));
    }

    #[test]
    fn memory_that_brings_cpus_is_held_to_the_limits_on_cpus_and_billing() {
        assert_eq!(under(Resource::Cpus, 6), Ok("--mem-per-cpu=400M".into()));
        assert!(under(Resource::Cpus, 5).unwrap_err().contains("the CPUs that its QOS or account allows"));
        assert!(under(Resource::Billing, 3).unwrap_err().contains("billing limit"));
        assert_eq!(under(Resource::Memory, 900), Ok("--mem-per-cpu=300M".into()));
    }

    #[test]
    fn a_limit_that_the_job_has_just_run_above_is_no_bound() {
        assert_eq!(under(Resource::Cpus, 2), Ok("--mem-per-cpu=400M".into()));
    }

    #[test]
    fn a_step_that_would_keep_its_cpus_gets_no_retry_above_the_most_for_a_cpu() {
        let plan = Plan { are_cpus_fixed: true, ..three_tasks() };
        assert!(plan.within(plan.wanted, &[]).unwrap_err().contains("srun --exact"));
    }
}
