//! One sample of a step: the cgroups, the processes and the kills, as messages for the recorder.

mod at_the_limit;
mod figures;
mod opening;

use super::budget::{Budget, thread_time};
use super::estimator::{Estimator, Evidence, Reading};
use super::history::History;
use super::kills::{Kills, SECONDS_TO_WAIT_FOR_NAMES};
use super::meter::{JobMeter, Meter, Node};
use super::outbox::Outbox;
use super::pace::Pace;
use super::processes::{Processes, Sweep};
use super::reserve::Reserve;
use crate::kernel::headroom;
use crate::kernel::hierarchy::{Position, StepCgroups};
use crate::kernel::usage::Reaped;
use crate::records::{Header, Holder, Kinds, Limits, Row, Usage};
use crate::units::{Bytes, seconds};
use std::time::{Duration, Instant};

pub struct Step {
    header: Header,
    began: Instant,
    pub cgroups: Option<StepCgroups>,
    /// Under `memprofile run`, the cgroup that holds both the sampler and its children.
    surroundings: Option<Position>,
    meter: Option<Meter>,
    job: Option<JobMeter>,
    /// Serves where there is no meter.
    estimator: Estimator,
    node: Node,
    pub processes: Processes,
    pub kills: Kills,
    history: History,
    pace: Pace,
    budget: Budget,
    reaped_at_start: Reaped,
    reaped: Reaped,
    /// A task's maximum RSS is never below that of the process which started it.
    launchers_rss: Bytes,
    faults: u64,
    limits: Limits,
    /// The last sample, and the row that is being gathered with the time it began.
    last: Row,
    last_holders: Vec<Holder>,
    row: Option<(f64, Row)>,
    highest: Row,
    told_peaks: (Bytes, Bytes),
    has_warned: bool,
    should_abort: bool,
    pub aborted: bool,
    pub reserve: Option<Reserve>,
    next_tick: f64,
    next_sample: f64,
    next_glance: Option<f64>,
}

impl Step {
    pub fn now(&self) -> f64 {
        seconds(self.began.elapsed())
    }

    pub fn until_due(&self) -> Duration {
        let due = [self.next_glance, self.kills.due()].into_iter().flatten().fold(self.next_sample, f64::min);
        Duration::from_secs_f64(due + 0.001).saturating_sub(self.began.elapsed())
    }

    /// Does what is due, if anything.
    pub fn wake(&mut self, log_is_ready: bool, outbox: &mut Outbox) {
        let t = self.now();
        let had_kill = log_is_ready && self.kills.read_log(t, &self.processes);
        self.abort_after_a_kill();

        let is_due = |due: Option<f64>| due.is_some_and(|due| due <= t);
        let has_grown = is_due(self.next_glance) && self.meter.as_ref().is_some_and(Meter::has_grown);
        if had_kill
            || t >= self.next_sample
            || is_due(self.kills.due())
            || has_grown && self.budget.take_turn()
        {
            self.sample(false, outbox);
        } else if is_due(self.next_glance) {
            self.plan_glance(t);
        }
    }

    /// Samples now, and ends the row.
    pub fn sample_now(&mut self, outbox: &mut Outbox) {
        self.kills.read_log(self.now(), &self.processes);
        self.sample(true, outbox);
        // Kills that go on must not hold up the step's end.
        let latest = self.last.t + SECONDS_TO_WAIT_FOR_NAMES;
        while let Some(due) = self.kills.due().filter(|due| *due <= latest) {
            std::thread::sleep(Duration::from_millis(20));
            if self.kills.read_log(self.now(), &self.processes) || self.now() >= due {
                self.sample(true, outbox);
            }
        }
        self.notice_exited_giant(outbox);
    }

    fn sample(&mut self, is_urgent: bool, outbox: &mut Outbox) {
        headroom::wait();
        let start = thread_time();
        let t = self.now().max((self.last.t * 1000.0 + 1.0).round() / 1000.0);
        self.node.begin_sample();
        if is_urgent {
            self.processes.ask_all_next();
        }
        let sweep =
            self.processes.sweep(t, self.budget.credit(), |faults| self.node.huge_faulted(faults), outbox);
        if sweep.any_change || is_urgent {
            self.reaped = Reaped::so_far();
        }
        let Some((reading, kinds, evidence)) = self.measure(t, &sweep) else {
            // The cgroup is gone.
            (self.next_sample, self.next_glance, self.last.t) = (self.pace.next_tick(t), None, t);
            return self.tell_of_kills_since(&self.last.clone(), is_urgent, Bytes::ZERO, outbox);
        };
        let bytes = self.estimator_mut().observe(reading, &evidence);
        let job_bytes = self.job.as_mut().and_then(|job| job.sample(t, reading.need, &mut self.node));
        let sample = self.row_of(t, bytes, kinds, job_bytes);
        self.history.add(t, bytes);
        self.notice_peak(&sample, sweep.excursion.map(|(holder, _)| holder), outbox);

        let before = std::mem::replace(&mut self.last, sample);
        self.tell_of_kills_since(&before, is_urgent, evidence.faulted_by_the_dead, outbox);
        self.last_holders.clone_from(&self.processes.sums.holders);
        self.warn_near_the_limit(outbox);
        self.gather(before.t, self.last.clone(), is_urgent, outbox);

        let moved = (bytes - before.sampled()).max(bytes - reading.need).max(before.sampled() - reading.need);
        let sooner = self.pace.hurry(t, before.t, reading.need, moved, sweep.had_births);
        self.budget.charge_since(start);

        self.next_sample = sooner.filter(|_| self.budget.take_turn()).unwrap_or(self.next_tick);
        self.plan_glance(t);
    }

    fn measure(&mut self, t: f64, sweep: &Sweep) -> Option<(Reading, Kinds, Evidence)> {
        let sums = &self.processes.sums;
        let (reading, kinds, new_faults, mut evidence) = match &mut self.meter {
            Some(meter) => {
                let measured = meter.measure(t, &mut self.node, |_| Bytes::ZERO)?;
                let kinds = Kinds { hugetlb_bytes: sums.kinds.hugetlb_bytes, ..measured.kinds };
                (measured.reading, kinds, measured.new_faults, measured.evidence)
            }
            None => {
                let reaped = self.reaped.usage.minus(self.reaped_at_start.usage);
                let faults = sums.faults + reaped.minor_faults + reaped.major_faults;
                let new_faults = faults.saturating_sub(std::mem::replace(&mut self.faults, faults));
                let reading =
                    Reading { t, need: sums.kinds.needed(), certain: sums.certain, ..Reading::default() };
                (reading, sums.kinds, new_faults, Evidence::default())
            }
        };
        let by_the_dead = new_faults.saturating_sub(sweep.faults_by_the_living);
        if by_the_dead > 0 && sweep.any_change {
            evidence.faulted_by_the_dead = Bytes::pages(by_the_dead) + self.node.huge_faulted(by_the_dead);
        } else if reading.need.distance(self.last.sampled()) > Bytes::mib(8)
            || t as u64 / 30 > self.last.t as u64 / 30
        {
            self.node.refresh();
        }
        evidence.excursion = sweep.excursion.as_ref().map(|(_, excursion)| *excursion);
        Some((reading, kinds, evidence))
    }

    fn estimator(&self) -> &Estimator {
        self.meter.as_ref().map_or(&self.estimator, |meter| &meter.estimator)
    }

    fn estimator_mut(&mut self) -> &mut Estimator {
        self.meter.as_mut().map_or(&mut self.estimator, |meter| &mut meter.estimator)
    }

    pub fn usage(&self) -> Usage {
        self.reaped.usage.minus(self.reaped_at_start.usage)
    }
}
