//! Turns the counters of the step and of its job into the estimator's readings.

use super::estimator::{Estimator, Evidence, Reading};
use crate::kernel::cgroup::{Cgroup, GaugeReading, Gauges};
use crate::kernel::hierarchy::StepCgroups;
use crate::kernel::node::{self, VmStat};
use crate::records::{Kinds, Peak};
use crate::units::Bytes;

/// The node's counters are dear, so they are read only when a spike needs explaining, and once for a sample.
pub struct Node {
    at_start: VmStat,
    earlier: VmStat,
    now: Option<VmStat>,
    huge_page: Bytes,
}

impl Node {
    pub fn new() -> Self {
        let stat = VmStat::read();
        Self { at_start: stat, earlier: stat, now: None, huge_page: node::huge_page_size() }
    }

    pub fn begin_sample(&mut self) {
        self.earlier = self.now.take().unwrap_or(self.earlier);
    }

    /// Moves the baseline up, so that old traffic does not explain a later spike away.
    pub fn refresh(&mut self) -> VmStat {
        *self.now.get_or_insert_with(VmStat::read)
    }

    /// The most that so many faults can have brought in as huge pages.
    pub fn huge_faulted(&mut self, faults: u64) -> Bytes {
        let on_node = self.refresh().huge_faults.saturating_sub(self.earlier.huge_faults);
        self.huge_page.times(on_node.min(faults) as f64)
    }

    fn file_traffic(&mut self) -> Bytes {
        self.refresh().file_traffic - self.earlier.file_traffic
    }

    fn may_have_swapped(&mut self) -> bool {
        self.refresh().swapped_pages != self.at_start.swapped_pages
    }
}

pub struct Meter {
    gauges: Gauges,
    pub estimator: Estimator,
    pub last: GaugeReading,
}

/// What a cgroup showed at one sample.
pub struct Measured {
    pub reading: Reading,
    pub kinds: Kinds,
    pub new_faults: u64,
    pub evidence: Evidence,
}

impl Meter {
    pub fn open(cgroup: &Cgroup) -> Option<Self> {
        let mut gauges = Gauges::open(cgroup)?;
        Some(Self { last: gauges.read()?, gauges, estimator: Estimator::default() })
    }

    pub fn has_watermark(&self) -> bool {
        self.gauges.has_watermark()
    }

    pub fn has_grown(&self) -> bool {
        self.gauges.charged().is_some_and(|charged| charged > self.last.charged + Bytes::mib(4))
    }

    /// `not_the_jobs` is given the need, and returns the part of it to leave out.
    pub fn measure(
        &mut self,
        t: f64,
        node: &mut Node,
        not_the_jobs: impl FnOnce(Bytes) -> Bytes,
    ) -> Option<Measured> {
        let before = std::mem::replace(&mut self.last, self.gauges.read()?).stat;
        let GaugeReading { kinds, stat, charged, watermark, recent_watermark, reclaims } = self.last;
        let left_out = not_the_jobs(kinds.needed());
        let need = kinds.needed() - left_out;
        let (swap, cache) =
            (kinds.swap_bytes.unwrap_or_default(), kinds.cache_bytes.unwrap_or_default() + left_out);
        let reading =
            Reading { t, need, certain: need, swap, cache, charged, watermark, recent_watermark, reclaims };

        let new_faults = stat.faults.saturating_sub(before.faults);
        let mut evidence = Evidence { faulted: Bytes::pages(new_faults), ..Evidence::default() };
        if self.estimator.window_to(reading).unexplained_top().is_some() {
            evidence.file_traffic = Some(node.file_traffic());
            evidence.faulted += match stat.huge_faults.zip(before.huge_faults) {
                Some((now, before)) => node.huge_page.times(now.saturating_sub(before) as f64),
                None => node.huge_faulted(new_faults),
            };
        }
        Some(Measured { reading, kinds, new_faults, evidence })
    }

    pub fn ceiling(&self, node: &mut Node) -> Option<Bytes> {
        self.gauges.ceiling(|| node.may_have_swapped())
    }
}

/// The whole job on this node, without slurmstepd and the recorders.
pub struct JobMeter {
    meter: Meter,
    cgroups: StepCgroups,
    overhead: Bytes,
    /// What the job held beside this step when the overhead was read.
    beside_step: Option<Bytes>,
    pub most_overhead: Bytes,
}

impl JobMeter {
    /// A recorder or an srun that starts makes a spike of this size.
    const NOISE: Bytes = Bytes::mib(24);

    pub fn open(cgroups: &StepCgroups) -> Option<Self> {
        let (meter, cgroups) = (Meter::open(&cgroups.job)?, cgroups.clone());
        Some(Self { meter, cgroups, overhead: Bytes::ZERO, beside_step: None, most_overhead: Bytes::ZERO })
    }

    /// The most since the last call.
    pub fn sample(&mut self, t: f64, step_need: Bytes, node: &mut Node) -> Option<Bytes> {
        let Measured { reading, evidence, .. } = self.meter.measure(t, node, |need| {
            if self.beside_step.is_none_or(|before| before.distance(need - step_need) > Bytes::mib(1)) {
                (self.overhead, self.beside_step) = (self.cgroups.overhead(), Some(need - step_need));
                self.most_overhead = self.most_overhead.max(self.overhead);
            }
            self.overhead
        })?;
        let window = self.meter.estimator.window_to(reading);
        let is_real = window.hidden_peak(&evidence) > Some(window.from.need.max(reading.need) + Self::NOISE);
        Some(self.meter.estimator.observe(reading, &if is_real { evidence } else { Evidence::default() }))
    }

    /// What counts against the job's limit and cannot be reclaimed.
    pub fn resident(&self) -> Bytes {
        self.meter.last.kinds.needed() - self.meter.last.kinds.swap_bytes.unwrap_or_default()
    }

    pub fn estimate(&self) -> Bytes {
        self.meter.estimator.estimate().bytes
    }

    pub fn peak(&self, node: &mut Node) -> Peak {
        self.meter.estimator.bounded(self.meter.ceiling(node))
    }
}
