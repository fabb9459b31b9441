//! Near the limit and at it: the warning, the kills, and `--mem-profile-oom=abort`.

use super::Step;
use crate::kernel::cgroup::RoomGauge;
use crate::kernel::headroom;
use crate::kernel::hierarchy::Position;
use crate::records::{LimitHit, Limits, OomEvent, Row};
use crate::sampler::Message;
use crate::sampler::meter::JobMeter;
use crate::sampler::outbox::Outbox;
use crate::sampler::pace::glance_delay;
use crate::units::Bytes;
use rustix::process::{Signal, kill_process};

const MOST_EVENTS: u64 = 16;
const WARN_FROM: f64 = 0.9;
const SHORT_FROM: Bytes = Bytes::mib(128);

impl Step {
    pub(super) fn tell_of_kills_since(
        &mut self,
        before: &Row,
        is_urgent: bool,
        vanished: Bytes,
        outbox: &mut Outbox,
    ) {
        let events = self.kills.poll(self.last.t, is_urgent, vanished, &mut self.processes);
        if events.is_empty() {
            return;
        }
        self.abort_after_a_kill();
        self.read_limits();
        for event in events {
            if let Some(size) = event.rss_bytes.filter(|_| !event.inferred) {
                self.estimator_mut().observe_victim(event.t, size);
                self.last.raise_to(size);
            }
            if event.number <= MOST_EVENTS {
                outbox.push(Message::Kill(Box::new(self.in_context(event, before))));
            }
        }
        outbox.push(Message::Totals(Box::new(self.totals())));
    }

    pub(super) fn in_context(&self, event: OomEvent, before: &Row) -> OomEvent {
        let (now, victim) = (&self.last.kinds, event.pid);
        let mut kinds = if before.sampled() > now.needed() { before.kinds } else { *now };
        kinds.anon_bytes =
            kinds.anon_bytes.max(event.rss_bytes.unwrap_or_default().min(event.kinds.anon_bytes));
        kinds.shared_bytes = before.kinds.shared_bytes.max(now.shared_bytes);
        // What the kernel logged may include other steps, which are no part of this one's growth.
        let growth_bytes_per_second = self.history.growth_per_second(event.t, kinds.needed());
        kinds.anon_bytes = kinds.anon_bytes.max(event.kinds.anon_bytes);
        kinds.shared_bytes = kinds.shared_bytes.max(event.kinds.shared_bytes);
        let holders = if self.aborted || self.processes.sums.holders.is_empty() {
            &self.last_holders
        } else {
            &self.processes.sums.holders
        };
        OomEvent {
            time: self.header.started + event.t,
            step: self.header.step,
            node: self.header.node.clone(),
            limit_bytes: match event.limit_hit {
                Some(LimitHit::Step) => self.limits.step_bytes,
                Some(LimitHit::Job) => self.limits.job_bytes,
                Some(LimitHit::Node) => self.header.node_memory_bytes,
                None => self.limits.tightest(),
            },
            growth_bytes_per_second,
            kinds,
            holders: holders.iter().filter(|holder| Some(holder.pid) != victim).cloned().collect(),
            samples: if event.collateral { Vec::new() } else { self.history.last_minute() },
            ..event
        }
    }

    pub(super) fn abort_after_a_kill(&mut self) {
        if !self.should_abort || self.aborted || !self.kills.has_victim() {
            return;
        }
        self.aborted = true;
        if self.cgroups.as_ref().is_some_and(|cgroups| cgroups.tasks.kills_as_a_group()) {
            return;
        }
        // The second round takes what was forked during the first.
        for pid in (0..2).flat_map(|_| self.processes.all_now()) {
            rustix::process::Pid::from_raw(pid.0).map(|pid| kill_process(pid, Signal::KILL));
        }
    }

    /// What cannot be reclaimed under the limit that is nearest, and that limit.
    pub(super) fn nearest_limit(&self) -> Option<(Bytes, Bytes)> {
        let step = self.last.sampled() - self.last.kinds.swap_bytes.unwrap_or_default();
        let job = self.job.as_ref().map_or(step, JobMeter::resident);
        let pairs = [(step, self.limits.step_bytes), (job, self.limits.job_bytes)];
        pairs
            .into_iter()
            .filter_map(|(bytes, limit)| Some((bytes, limit?)))
            .min_by_key(|(bytes, limit)| *limit - *bytes)
    }

    /// Whether the limit could be reached before the next glance.
    pub fn is_short_of_memory(&self) -> bool {
        let is_near = |(bytes, limit): (Bytes, Bytes)| limit - bytes < SHORT_FROM;
        self.kills.has_victim() || self.nearest_limit().is_some_and(is_near)
    }

    pub(super) fn warn_near_the_limit(&mut self, outbox: &mut Outbox) {
        let near = self.nearest_limit().filter(|(bytes, limit)| *bytes > limit.times(WARN_FROM));
        if let Some((bytes, limit)) =
            near.filter(|_| !self.has_warned && self.kills.count().unwrap_or(0) == 0)
        {
            self.has_warned = true;
            outbox.push(Message::NearLimit { bytes, limit });
        }
    }

    pub(super) fn plan_glance(&mut self, t: f64) {
        let headroom =
            self.nearest_limit().filter(|_| self.meter.is_some()).map(|(bytes, limit)| limit - bytes);
        self.next_glance =
            headroom.map(|room| t + glance_delay(room)).filter(|when| when + 0.05 < self.next_sample);
    }

    pub(super) fn enforced_limits(&self) -> Option<Limits> {
        let cgroups = self.cgroups.as_ref()?;
        let (step_bytes, job_bytes) = (cgroups.tasks.limit(), cgroups.job.limit());
        step_bytes.or(job_bytes).map(|_| Limits { step_bytes, job_bytes, enforced: true })
    }

    /// Slurm can lower the limits of a running job.
    pub(super) fn read_limits(&mut self) {
        if let Some(limits) = self.enforced_limits()
            && std::mem::replace(&mut self.limits, limits) != limits
        {
            self.watch_limits();
        }
    }

    /// To be called on the sampling thread.
    pub fn watch_limits(&self) {
        let own = self.cgroups.iter().flat_map(|cgroups| [cgroups.tasks.clone(), cgroups.job.clone()]);
        let all = own.chain(self.surroundings.iter().flat_map(Position::ancestors));
        headroom::watch(all.filter_map(|cgroup| RoomGauge::open(&cgroup, cgroup.limit()?)).collect());
    }
}
