//! Finds what the kernel offers for this step.

use super::Step;
use crate::kernel::hierarchy::{Position, StepCgroups};
use crate::kernel::kmsg::KernelLog;
use crate::kernel::process::{Stat, Status};
use crate::kernel::usage::Reaped;
use crate::kernel::{cgroup::Version, node};
use crate::records::{Limits, Row, Source};
use crate::sampler::budget::Budget;
use crate::sampler::estimator::Estimator;
use crate::sampler::history::History;
use crate::sampler::kills::{Kills, Tally};
use crate::sampler::members::Scope;
use crate::sampler::meter::{JobMeter, Meter, Node};
use crate::sampler::pace::Pace;
use crate::sampler::processes::Processes;
use crate::sampler::reserve::Reserve;
use crate::step_info::StepInfo;
use crate::units::{Bytes, Pid, unix_now};
use std::time::{Duration, Instant};

impl Step {
    pub fn of_slurm(first_task: Pid, info: &mut StepInfo) -> Self {
        let position = Position::of(first_task);
        let cgroups = position.as_ref().and_then(Position::step);
        let metered = cgroups.and_then(|cgroups| Some((Meter::open(&cgroups.tasks)?, cgroups)));
        let log = KernelLog::open().ok();
        let session = || Stat::read(first_task).map_or(first_task, |stat| stat.session);
        let (scope, tally) = match &metered {
            Some((_, cgroups)) => (Scope::Cgroup(cgroups.tasks.clone()), Tally::Exact(cgroups.clone())),
            None if log.is_some() => (Scope::Session(session()), Tally::Log),
            None => (Scope::Session(session()), Tally::Shared(position)),
        };
        Self::open(metered, scope, Kills::new(tally, log, info.uid), info)
    }

    pub fn of_children(info: &mut StepInfo) -> Self {
        let position = Position::of(Pid::own());
        if let Some((_, limit)) = position.as_ref().and_then(Position::tightest_limit) {
            info.header.limits = Limits { step_bytes: None, job_bytes: Some(limit), enforced: true };
        }
        let kills = Kills::new(Tally::Shared(position.clone()), None, info.uid);
        Self { surroundings: position, ..Self::open(None, Scope::Children, kills, info) }
    }

    /// Completes the step's header with what the kernel offers here.
    fn open(metered: Option<(Meter, StepCgroups)>, scope: Scope, kills: Kills, info: &mut StepInfo) -> Self {
        let (header, (meter, cgroups)) = (&mut info.header, metered.unzip());
        // Where the kernel can end the whole step at the first kill, nothing is left to race with the script.
        if let Some(cgroups) = cgroups.as_ref().filter(|_| info.aborts) {
            let _ = cgroups.tasks.kill_as_a_group();
        }

        header.started = unix_now();
        header.node_memory_bytes = node::memory();
        header.source = match cgroups.as_ref().map(|cgroups| cgroups.tasks.version) {
            Some(Version::V2) => Source::CgroupV2,
            Some(Version::V1) => Source::CgroupV1,
            None => Source::Proc,
        };
        header.unavailable =
            unavailable(header.source, meter.as_ref().is_some_and(Meter::has_watermark), kills.log.is_some());
        let reaped = Reaped::so_far();
        let mut step = Self {
            header: header.clone(),
            began: Instant::now(),
            job: cgroups.as_ref().and_then(JobMeter::open),
            cgroups,
            surroundings: None,
            meter,
            estimator: Estimator::default(),
            node: Node::new(),
            processes: Processes::new(scope),
            kills,
            history: History::default(),
            pace: Pace::new(header.interval_seconds),
            budget: Budget::new(0.004, Duration::from_millis(40), 150),
            reaped_at_start: reaped,
            reaped,
            launchers_rss: Status::read(Pid::own()).unwrap_or_default().watermark + Bytes::mib(1),
            faults: 0,
            limits: header.limits,
            last: Row::default(),
            last_holders: Vec::new(),
            row: None,
            highest: Row::default(),
            told_peaks: Default::default(),
            has_warned: false,
            should_abort: info.aborts,
            aborted: false,
            reserve: None,
            next_tick: 0.0,
            next_sample: 0.0,
            next_glance: None,
        };
        step.next_tick = step.pace.next_tick(0.0);
        step.limits = step.enforced_limits().unwrap_or(step.limits);
        step.reserve = step.meter.as_ref().filter(|_| step.limits.enforced).and_then(|_| Reserve::take());
        header.limits = step.limits;
        step
    }
}

fn unavailable(source: Source, has_watermark: bool, has_log: bool) -> Vec<String> {
    let memory = match source {
        Source::Proc => Some(
            "a memory cgroup, so the peak has no upper bound, and lacks kernel memory and unmapped files in tmpfs",
        ),
        _ if !has_watermark => Some("the cgroup's watermark (memory.peak), so the peak has no upper bound"),
        Source::CgroupV1 => Some("the kinds of kernel memory (cgroup v1), so none of it is in the peak"),
        Source::CgroupV2 => None,
    };
    let log = (!has_log).then_some("the kernel's log, so the victim of an OOM kill is inferred");
    [memory, log].into_iter().flatten().map(str::to_owned).collect()
}
