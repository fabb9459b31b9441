//! One sample of a step: the cgroups, the processes and the kills, as messages for the recorder.

use super::Message;
use super::budget::{Budget, thread_time};
use super::estimator::{Estimator, Evidence, Reading};
use super::history::History;
use super::kills::{Kills, Tally};
use super::members::Scope;
use super::meter::{JobMeter, Meter, Node};
use super::outbox::Outbox;
use super::pace::{Pace, glance_delay};
use super::processes::{Processes, Sweep};
use crate::briefing::Briefing;
use crate::kernel::kmsg::KernelLog;
use crate::kernel::layout::{Position, StepCgroups};
use crate::kernel::process::{Stat, Status};
use crate::kernel::usage::Reaped;
use crate::kernel::{cgroup::Version, node};
use crate::records::{Header, Holder, Kinds, LimitHit, Limits, OomEvent, Row, Source, Totals, Usage};
use crate::units::{Bytes, Pid, seconds, unix_now};
use rustix::process::{Signal, kill_process};
use std::time::{Duration, Instant};

const MOST_EVENTS: u64 = 16;
const PROCESSES_IN_A_ROW: usize = 5;
const WARN_FROM: f64 = 0.9;

/// What is profiled.
#[derive(Clone, Copy)]
pub enum Subject {
    /// The step of the tasks that slurmstepd names.
    SlurmStep,
    /// All that this process starts.
    Children,
}

pub struct Step {
    header: Header,
    began: Instant,
    pub cgroups: Option<StepCgroups>,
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
    next_tick: f64,
    next_sample: f64,
    next_glance: Option<f64>,
}

impl Step {
    /// Completes the briefing's header with what the kernel offers here.
    pub fn open(subject: Subject, first_task: Pid, briefing: &mut Briefing) -> Self {
        let header = &mut briefing.header;
        let position = Position::of(first_task);
        let cgroups =
            position.as_ref().filter(|_| matches!(subject, Subject::SlurmStep)).and_then(Position::step);
        let meter = cgroups.as_ref().and_then(|cgroups| Meter::open(&cgroups.tasks));
        let cgroups = cgroups.filter(|_| meter.is_some());
        let log = matches!(subject, Subject::SlurmStep).then(KernelLog::open).and_then(Result::ok);
        if let Some((_, limit)) = position
            .as_ref()
            .filter(|_| matches!(subject, Subject::Children))
            .and_then(Position::tightest_limit)
        {
            header.limits = Limits { step_bytes: None, job_bytes: Some(limit), enforced: true };
        }
        let session = || Stat::read(first_task).map_or(first_task, |stat| stat.session);
        let (scope, tally) = match (&cgroups, subject) {
            (Some(cgroups), _) => (Scope::Cgroup(cgroups.tasks.clone()), Tally::Exact(cgroups.clone())),
            (None, Subject::Children) => (Scope::Children, Tally::Shared(position)),
            (None, _) if log.is_some() => (Scope::Session(session()), Tally::Log),
            (None, _) => (Scope::Session(session()), Tally::Shared(position)),
        };
        // Where the kernel can end the whole step at the first kill, nothing is left to race with the script.
        if let Some(cgroups) = cgroups.as_ref().filter(|_| briefing.aborts) {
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
            unavailable(header.source, meter.as_ref().is_some_and(Meter::has_watermark), log.is_some());
        let reaped = Reaped::so_far();
        let mut step = Self {
            header: header.clone(),
            began: Instant::now(),
            job: cgroups.as_ref().and_then(JobMeter::open),
            cgroups,
            meter,
            estimator: Estimator::default(),
            node: Node::new(),
            processes: Processes::new(scope),
            kills: Kills::new(tally, log, briefing.uid),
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
            should_abort: briefing.aborts,
            aborted: false,
            next_tick: 0.0,
            next_sample: 0.0,
            next_glance: None,
        };
        step.next_tick = step.pace.next_tick(0.0);
        step.read_limits();
        header.limits = step.limits;
        step
    }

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
        while let Some(due) = self.kills.due() {
            std::thread::sleep(Duration::from_millis(20));
            if self.kills.read_log(self.now(), &self.processes) || self.now() >= due {
                self.sample(true, outbox);
            }
        }
        self.notice_exited_giant(outbox);
    }

    fn sample(&mut self, is_urgent: bool, outbox: &mut Outbox) {
        let start = thread_time();
        let t = self.now().max((self.last.t * 1000.0 + 1.0).round() / 1000.0);
        self.node.begin_sample();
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

    fn row_of(&self, t: f64, bytes: Bytes, kinds: Kinds, job_bytes: Option<Bytes>) -> Row {
        let (sums, reaped) = (&self.processes.sums, self.usage());
        let cpu_seconds =
            ((sums.cpu_seconds + reaped.user_seconds + reaped.system_seconds) * 100.0).round() / 100.0;
        let mut row = Row {
            t,
            bytes: kinds.needed(),
            job_bytes: job_bytes.filter(|job| *job > bytes + Bytes::mib(4).max(bytes.times(0.01))),
            kinds,
            // An orphan takes its counts with it when it ends.
            cpu_seconds: cpu_seconds.max(self.last.cpu_seconds),
            read_bytes: (sums.io.0 + reaped.read_bytes).max(self.last.read_bytes),
            written_bytes: (sums.io.1 + reaped.written_bytes).max(self.last.written_bytes),
            processes: sums.processes,
            threads: sums.threads,
            open_files: sums.open_files,
            top: sums
                .holders
                .iter()
                .take(PROCESSES_IN_A_ROW)
                .map(|holder| (holder.pid, holder.bytes))
                .collect(),
            ..Row::default()
        };
        row.raise_to(bytes);
        row
    }

    fn gather(&mut self, since: f64, sample: Row, is_urgent: bool, outbox: &mut Outbox) {
        let t = sample.t;
        match &mut self.row {
            Some((began, row)) => row.absorb(*began, sample),
            None => self.row = Some((since, sample)),
        }
        if t < self.next_tick && !is_urgent {
            return;
        }
        if t >= self.next_tick {
            self.next_tick = self.pace.next_tick(t);
        }
        self.row.take().into_iter().for_each(|(_, row)| outbox.push(Message::Row(Box::new(row))));
        let peaks =
            (self.estimator().estimate().bytes, self.job.as_ref().map_or(Bytes::ZERO, JobMeter::estimate));
        if peaks.0 > self.told_peaks.0.times(1.02) || peaks.1 > self.told_peaks.1.times(1.02) {
            self.told_peaks = peaks;
            outbox.push(Message::Totals(Box::new(self.totals())));
        }
    }

    fn notice_peak(&mut self, sample: &Row, spiker: Option<Holder>, outbox: &mut Outbox) {
        if sample.sampled() > self.highest.sampled() {
            self.highest = sample.clone();
        }
        let peak = self.estimator().estimate();
        let holders = || {
            let (now, before) = (&self.processes.sums.holders, &self.last_holders);
            let is_near = |sample: &Row| sample.sampled() >= peak.bytes.times(0.8);
            match spiker.filter(|_| sample.sampled_bytes.is_some()) {
                Some(spiker) => {
                    let others = now.iter().filter(|holder| holder.pid != spiker.pid).cloned();
                    let mut holders: Vec<Holder> = others.chain([spiker.clone()]).collect();
                    holders.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
                    holders
                }
                None if is_near(sample) && sample.sampled() >= self.last.sampled() => now.clone(),
                None if is_near(&self.last) => before.clone(),
                None => Vec::new(),
            }
        };
        if let Some(detail) = self.history.note_peak(peak.t, peak.bytes, holders) {
            outbox.push(Message::Peak(Box::new(detail)));
        }
    }

    /// A process that lived between two samples shows only when the task that waited for it is reaped.
    fn notice_exited_giant(&mut self, outbox: &mut Outbox) {
        let max_rss = self.reaped.max_rss;
        let known = self
            .processes
            .max_rss
            .unwrap_or_default()
            .max(self.reaped_at_start.max_rss)
            .max(self.launchers_rss);
        if max_rss <= known {
            return;
        }
        self.processes.max_rss = Some(max_rss);
        if max_rss > known.times(1.02)
            && let Some(spike) = self.estimator_mut().observe_exit(max_rss)
        {
            outbox.push(Message::Spike(spike));
            let detail = self.history.note_peak(spike.t, spike.bytes, Vec::new);
            detail.into_iter().for_each(|detail| outbox.push(Message::Peak(Box::new(detail))));
        }
    }

    fn tell_of_kills_since(&mut self, before: &Row, is_urgent: bool, vanished: Bytes, outbox: &mut Outbox) {
        let events = self.kills.poll(self.last.t, is_urgent, vanished, &self.processes);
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

    fn in_context(&self, event: OomEvent, before: &Row) -> OomEvent {
        let (now, victim) = (&self.last.kinds, event.pid);
        let mut kinds = if before.sampled() > now.needed() { before.kinds } else { *now };
        kinds.anon_bytes = kinds.anon_bytes.max(event.kinds.anon_bytes);
        kinds.shared_bytes = before.kinds.shared_bytes.max(now.shared_bytes);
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
            growth_bytes_per_second: self.history.growth_per_second(event.t, kinds.needed()),
            kinds,
            holders: holders.iter().filter(|holder| Some(holder.pid) != victim).cloned().collect(),
            samples: if event.collateral { Vec::new() } else { self.history.last_minute() },
            ..event
        }
    }

    fn abort_after_a_kill(&mut self) {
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
    fn nearest_limit(&self) -> Option<(Bytes, Bytes)> {
        let step = self.last.sampled() - self.last.kinds.swap_bytes.unwrap_or_default();
        let job = self.job.as_ref().map_or(step, JobMeter::resident);
        let pairs = [(step, self.limits.step_bytes), (job, self.limits.job_bytes)];
        pairs
            .into_iter()
            .filter_map(|(bytes, limit)| Some((bytes, limit?)))
            .min_by_key(|(bytes, limit)| *limit - *bytes)
    }

    pub fn is_short_of_memory(&self) -> bool {
        let recorder_kills = self.cgroups.as_ref().and_then(|cgroups| cgroups.for_recorder().oom_kills());
        recorder_kills > Some(0)
            || self.nearest_limit().is_some_and(|(bytes, limit)| limit - bytes < Bytes::mib(32))
    }

    fn warn_near_the_limit(&mut self, outbox: &mut Outbox) {
        let near = self.nearest_limit().filter(|(bytes, limit)| *bytes > limit.times(WARN_FROM));
        if let Some((bytes, limit)) =
            near.filter(|_| !self.has_warned && self.kills.count().unwrap_or(0) == 0)
        {
            self.has_warned = true;
            outbox.push(Message::NearLimit { bytes, limit });
        }
    }

    fn plan_glance(&mut self, t: f64) {
        let headroom =
            self.nearest_limit().filter(|_| self.meter.is_some()).map(|(bytes, limit)| limit - bytes);
        self.next_glance =
            headroom.map(|room| t + glance_delay(room)).filter(|when| when + 0.05 < self.next_sample);
    }

    /// Slurm can lower the limits of a running job.
    fn read_limits(&mut self) {
        let Some(cgroups) = &self.cgroups else { return };
        let (step_bytes, job_bytes) = (cgroups.tasks.limit(), cgroups.job.limit());
        if step_bytes.or(job_bytes).is_some() {
            self.limits = Limits { step_bytes, job_bytes, enforced: true };
        }
    }

    pub fn usage(&self) -> Usage {
        self.reaped.usage.minus(self.reaped_at_start.usage)
    }

    pub fn final_peak(&self) -> Option<Message> {
        self.history.final_peak().map(|detail| Message::FinalPeak(Box::new(detail)))
    }

    pub fn totals(&mut self) -> Totals {
        self.read_limits();
        let ceiling = self.meter.as_ref().and_then(|meter| meter.ceiling(&mut self.node));
        let cgroups = self.cgroups.as_ref();
        // On v1 the job's counter is a sum over what still exists, and would add nothing.
        let job = cgroups
            .map(|cgroups| &cgroups.job)
            .filter(|job| job.version == Version::V2 && !self.should_abort);
        Totals {
            t: self.last.t,
            peak: self.estimator().bounded(ceiling),
            job_peak: self.job.as_ref().map(|job| job.peak(&mut self.node)),
            kinds: self.highest.kinds,
            overhead_bytes: self.job.as_ref().map(|job| job.most_overhead),
            max_rss_bytes: self.processes.max_rss,
            oom_kills: self.kills.count(),
            job_oom_kills: job.and_then(|job| job.oom_kills()),
            recorder_oom_kills: cgroups
                .and_then(|cgroups| cgroups.for_recorder().oom_kills())
                .unwrap_or_default(),
            limits: self.limits,
            refault_bytes: self
                .meter
                .as_ref()
                .and_then(|meter| meter.last.stat.refaulted_pages)
                .map(Bytes::pages),
            stalled_seconds: cgroups.and_then(|cgroups| cgroups.tasks.stalled_seconds()),
            processes_seen: self.processes.seen,
            tasks: self.processes.task_peaks(),
        }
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
