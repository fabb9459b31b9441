//! Reads the cgroups of a step and of its job, at a cost that does not grow with the job's other steps.

use crate::kernel::cgroup::{Cgroup, Version};
use crate::kernel::gauges::{Counters, Gauges};
use crate::kernel::hierarchy::{Position, StepCgroups};
use crate::records::Limits;
use crate::track::headroom::MARGIN;
use crate::track::sample::{Bounds, Sample};
use crate::units::Bytes;
use std::collections::VecDeque;

/// Less than this is the noise of the kernel's batches.
const MOVEMENT: Bytes = Bytes::mib(2);

pub struct Metered {
    pub cgroups: StepCgroups,
    step: (Gauges, Counters),
    job: (Gauges, Counters),
    limits: Limits,
    slurmstepds: Slurmstepds,
}

/// What makes dearer files worth reading.
#[derive(Default)]
pub struct Signs {
    pub step_has_moved: bool,
    pub job_has_moved: bool,
    /// Or it may have come and gone.
    pub cache_has_moved: bool,
}

impl Metered {
    pub fn open(cgroups: StepCgroups) -> Option<Self> {
        let open =
            |cgroup| Gauges::open(cgroup).and_then(|gauges| gauges.read().map(|counters| (gauges, counters)));
        let (step, job) = (open(&cgroups.tasks)?, open(&cgroups.job)?);
        let mut metered =
            Self { step, job, limits: Limits::default(), slurmstepds: Slurmstepds::default(), cgroups };
        metered.limits = metered.limits().unwrap_or_default();
        Some(metered)
    }

    /// Of the step and of the job.
    pub fn last(&self) -> (Counters, Counters) {
        (self.step.1, self.job.1)
    }

    pub fn limits(&self) -> Option<Limits> {
        let (step, job) = (&self.step.0, &self.job.0);
        let mut limits =
            Limits { step_bytes: step.limit(), job_bytes: job.limit(), throttle_bytes: None, enforced: true };
        let hard = limits.tightest()?;
        limits.throttle_bytes =
            [step.throttle(), job.throttle()].into_iter().flatten().filter(|soft| *soft < hard).min();
        Some(limits)
    }

    pub fn room(&self) -> Option<Bytes> {
        let both = [(&self.step.0, self.limits.step_bytes), (&self.job.0, self.limits.job_bytes)];
        both.into_iter().filter_map(|(gauges, limit)| room(gauges, limit?)).min()
    }

    pub fn growth(&self) -> Option<Bytes> {
        Some(self.step.0.charged()? - self.step.1.charged[1])
    }

    pub fn read_into(&mut self, sample: &mut Sample) -> Signs {
        let Some((mut step, mut job)) = self.step.0.read().zip(self.job.0.read()) else {
            return Signs::default();
        };
        let (step_before, job_before) = (self.step.1, self.job.1);
        catch_up(&self.step.0.cgroup, &mut step, &step_before);
        // Only a new high matters, and only the sampler of the step that makes it looks at the job's other steps.
        if step.charged[1] > step_before.charged[1] + MOVEMENT
            && job.watermark.is_none_or(|_| job.watermark > job_before.watermark)
        {
            catch_up(&self.job.0.cgroup, &mut job, &job_before);
        }
        self.step.1 = step;
        self.job.1 = job;
        let signs = Signs {
            step_has_moved: has_moved(&step, &step_before),
            job_has_moved: has_moved(&job, &job_before),
            cache_has_moved: step.stat.cache().distance(step_before.stat.cache()) > MOVEMENT
                || step.stat.stolen_pages != step_before.stat.stolen_pages
                || step.top_charge_since(&step_before)
                    > Some(step.charged[1].max(step_before.charged[1]) + MOVEMENT),
        };
        // Slurm can lower the limits of a running job.
        sample.limits = self.limits();
        self.limits = sample.limits.unwrap_or(self.limits);
        sample.step = Some(step);
        sample.job = Some(job);
        sample.overhead = self.slurmstepds.need(&self.cgroups, job.charged[1] - step.charged[1]);
        signs
    }

    pub fn bounds(&self, may_have_swapped: bool, aborts: bool) -> Bounds {
        let job = &self.cgroups.job;
        Bounds {
            step_ceiling: self.step.0.ceiling(may_have_swapped),
            job_ceiling: self.job.0.ceiling(may_have_swapped),
            stalled_seconds: self.cgroups.tasks.stalled_seconds(),
            // On v1 it is a sum over what still exists, and a group's first victim is counted twice.
            job_kills: (job.version == Version::V2 && !aborts).then(|| job.oom_kills()).flatten(),
        }
    }
}

fn has_moved(now: &Counters, before: &Counters) -> bool {
    let (low, high) = (now.charged[1].min(before.charged[1]), now.charged[1].max(before.charged[1]));
    now.top_charge_since(before).unwrap_or_default().max(high) > low + MOVEMENT
        || now.stat.cache().distance(before.stat.cache()) > MOVEMENT
}

/// On recent kernels, a read that races with an allocation can freeze a parent's breakdown for up to 2 s.
/// Its leaves stay current, and reading every level thaws it for the next time.
fn catch_up(cgroup: &Cgroup, now: &mut Counters, before: &Counters) {
    if cgroup.version == Version::V2 && now.unaccounted() > before.unaccounted() + Bytes::mib(4) {
        now.stat.catch_up_with(&cgroup.stats_of_leaves());
    }
}

/// Cache is room too, but dearer to read, so it counts only where little is free.
fn room(gauges: &Gauges, limit: Bytes) -> Option<Bytes> {
    let free = limit - gauges.charged()?;
    Some(if free >= MARGIN { free } else { free + gauges.stat()?.cache() })
}

/// What each of the job's slurmstepds needs. On v1 they are inside their steps, and count as theirs.
#[derive(Default)]
struct Slurmstepds {
    /// The next to be read comes first.
    each: VecDeque<(Cgroup, Option<Bytes>)>,
    steps: u64,
    beside_step: Bytes,
}

impl Slurmstepds {
    /// One is read at a sample, when the job's charge `beside_step` has moved. A new one is taken to be like the least.
    fn need(&mut self, cgroups: &StepCgroups, beside_step: Bytes) -> Bytes {
        if cgroups.job.version == Version::V1 {
            return Bytes::ZERO;
        }
        let has_moved = beside_step.distance(self.beside_step) > Bytes::kib(512);
        if has_moved || self.each.is_empty() {
            self.beside_step = beside_step;
            self.relist(cgroups);
        }
        if let Some((cgroup, _)) = self.each.pop_front_if(|(_, need)| has_moved || need.is_none()) {
            let need = cgroup.needed().unwrap_or_default();
            self.each.push_back((cgroup, Some(need)));
        }
        let least = self.each.iter().filter_map(|(_, need)| *need).min().unwrap_or_default();
        self.each.iter().map(|(_, need)| need.unwrap_or(least)).sum()
    }

    fn relist(&mut self, cgroups: &StepCgroups) {
        let steps = cgroups.job.child_count();
        if std::mem::replace(&mut self.steps, steps) != steps {
            let mut all = cgroups.of_slurmstepds();
            self.each.retain(|(known, _)| all.remove(&known.path).is_some());
            all.into_values().for_each(|cgroup| self.each.push_front((cgroup, None)));
        }
    }
}

/// The cgroups with a limit that hold a process.
#[derive(Default)]
pub struct Surroundings(Vec<Gauges>);

impl Surroundings {
    pub fn of(position: &Position) -> Self {
        let limited = position.ancestors().filter(|cgroup| cgroup.limit().is_some());
        Self(limited.filter_map(|cgroup| Gauges::open_for_room(&cgroup)).collect())
    }

    pub fn limits(&self) -> Option<Limits> {
        let tightest = self.0.iter().filter_map(Gauges::limit).min()?;
        let throttle_bytes = self.0.iter().filter_map(Gauges::throttle).filter(|soft| *soft < tightest).min();
        Some(Limits { step_bytes: None, job_bytes: Some(tightest), throttle_bytes, enforced: true })
    }

    pub fn room(&self) -> Option<Bytes> {
        self.0.iter().filter_map(|gauges| room(gauges, gauges.limit()?)).min()
    }
}
