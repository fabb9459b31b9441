//! What the samples come to: rows, the peak and the totals.

use super::Step;
use crate::kernel::cgroup::Version;
use crate::records::{Holder, Kinds, Row, Totals};
use crate::sampler::Message;
use crate::sampler::meter::JobMeter;
use crate::sampler::outbox::Outbox;
use crate::units::Bytes;

impl Step {
    pub(super) fn row_of(&self, t: f64, bytes: Bytes, kinds: Kinds, job_bytes: Option<Bytes>) -> Row {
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
            top: sums.top.clone(),
            ..Row::default()
        };
        row.raise_to(bytes);
        row
    }

    pub(super) fn gather(&mut self, since: f64, sample: Row, is_urgent: bool, outbox: &mut Outbox) {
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

    pub(super) fn notice_peak(&mut self, sample: &Row, spiker: Option<Holder>, outbox: &mut Outbox) {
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
    pub(super) fn notice_exited_giant(&mut self, outbox: &mut Outbox) {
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
