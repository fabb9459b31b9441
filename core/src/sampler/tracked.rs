//! One process of the step, as last read.

use super::estimator::Excursion;
use super::{Growth, Message};
use crate::kernel::process::{self, Stat, Status};
use crate::kernel::usage::CpuClock;
use crate::records::{Holder, Process};
use crate::units::{Bytes, Pid, seconds};
use std::time::Duration;

/// I/O and open files cost more to read than memory does, and matter less.
const SECONDS_BETWEEN_EXTRAS: f64 = 1.9;

/// A smaller process's stack would not explain any peak.
const SMALLEST_FOR_STACKS: Bytes = Bytes::mib(12);

pub struct Tracked {
    pub pid: Pid,
    pub task: Option<u32>,
    clock: CpuClock,
    pub cpu: Duration,
    /// Its clock when it was last read; `None` before that.
    cpu_when_read: Option<Duration>,
    pub stat: Stat,
    pub status: Status,
    /// The anonymous memory that it may share with the process it was forked from.
    pub inherited: Bytes,
    /// Its faults when `inherited` was last measured, rather than assumed.
    pub faults_when_measured: Option<u64>,
    pub io: (Bytes, Bytes),
    pub open_files: u32,
    pub first_t: f64,
    pub has_departed: bool,
    extras_t: f64,
    peak: Bytes,
    max_rss: Bytes,
    announced_peak: Option<Bytes>,
    size_at_last_growth: Bytes,
    size_when_alive: Bytes,
}

/// What one reading of a process showed.
#[derive(Default)]
pub struct Change {
    pub new_faults: u64,
    /// Its size before, and by its watermark at the most since.
    pub risen: Option<(Bytes, Bytes)>,
}

impl Tracked {
    pub fn new(pid: Pid, task: Option<u32>, t: f64) -> Option<Self> {
        let clock = CpuClock::of(pid)?;
        Some(Self {
            pid,
            task,
            clock,
            cpu: clock.read()?,
            cpu_when_read: None,
            stat: Stat::default(),
            status: Status::default(),
            inherited: Bytes::ZERO,
            faults_when_measured: None,
            io: Default::default(),
            open_files: 0,
            first_t: t,
            has_departed: false,
            extras_t: f64::MIN,
            peak: Bytes::ZERO,
            max_rss: Bytes::ZERO,
            announced_peak: None,
            size_at_last_growth: Bytes::ZERO,
            size_when_alive: Bytes::ZERO,
        })
    }

    /// Whether it ran since the last call; `None` when it is gone.
    pub fn ran(&mut self) -> Option<bool> {
        let cpu = self.clock.read()?;
        Some(std::mem::replace(&mut self.cpu, cpu) != cpu)
    }

    pub fn still_sleeps(&self) -> bool {
        self.clock.read() == Some(self.cpu)
    }

    /// Asks the kernel now, and leaves the last reading as it is.
    pub fn has_been_killed(&self) -> bool {
        Stat::read(self.pid).is_none_or(|stat| stat.is_killed || stat.start_ticks != self.stat.start_ticks)
    }

    pub fn was_read(&self) -> bool {
        self.cpu_when_read.is_some()
    }

    /// The CPU time in which it may have changed unseen; `None` when what is known of it is current.
    pub fn unseen_time(&self) -> Option<Duration> {
        (self.cpu_when_read != Some(self.cpu))
            .then(|| self.cpu.abs_diff(self.cpu_when_read.unwrap_or_default()))
    }

    /// Anonymous and swapped memory that no other process is counted for.
    pub fn own(&self) -> Bytes {
        self.status.anon + self.status.swap - self.inherited
    }

    pub fn size(&self) -> Bytes {
        self.own() + self.status.shmem
    }

    pub fn max_rss(&self) -> Bytes {
        self.max_rss
    }

    /// `None` when it is gone, or its pid is another process's.
    pub fn read(&mut self, t: f64) -> Option<Change> {
        let stat = Stat::read(self.pid)
            .filter(|stat| !self.was_read() || stat.start_ticks == self.stat.start_ticks)?;
        let is_new_program =
            (&stat.name, stat.arguments_address) != (&self.stat.name, self.stat.arguments_address);
        let mut change = Change { new_faults: stat.faults.saturating_sub(self.stat.faults), risen: None };
        if change.new_faults > 0 || stat.resident_pages != self.stat.resident_pages {
            let (before, size_before) = (self.status, self.size());
            self.status = Status::read(self.pid).unwrap_or_default();
            if self.status.watermark > before.watermark {
                change.risen = Some((size_before, self.status.watermark - before.file.max(self.status.file)));
            }
        }
        if !stat.is_fork {
            self.inherited = Bytes::ZERO;
        }
        // A zombie has no arguments, yet it is still the program that it was.
        if is_new_program && stat.arguments_address != 0 {
            self.announced_peak = None;
        }
        if t - self.extras_t > SECONDS_BETWEEN_EXTRAS
            || self.announced_peak.is_none()
            || t - self.first_t < 2.0
        {
            self.io = process::storage_io(self.pid).unwrap_or(self.io);
            self.open_files = process::open_files(self.pid).unwrap_or_default();
            self.extras_t = t;
        }
        (self.stat, self.cpu_when_read) = (stat, Some(self.cpu));
        Some(change)
    }

    /// The watermark counts mapped files too, so it is believed only as far as faults can have filled it.
    pub fn excursion(
        &mut self,
        change: &Change,
        huge_faulted: impl FnOnce(u64) -> Bytes,
    ) -> Option<Excursion> {
        let ((before, top), after) = (change.risen?, self.size());
        let top = top - self.inherited;
        if top < before.max(after) + Bytes::mib(2) {
            return None;
        }
        let faulted = before + Bytes::pages(change.new_faults) + huge_faulted(change.new_faults);
        (faulted >= top.times(0.8)).then(|| {
            self.peak = self.peak.max(top.min(faulted));
            Excursion { before, top: top.min(faulted), after }
        })
    }

    /// What the recorder should hear after a reading.
    pub fn news(&mut self, t: f64) -> impl Iterator<Item = Message> + use<> {
        let size = self.size();
        self.size_when_alive = size;
        (self.peak, self.max_rss) = (self.peak.max(size), self.max_rss.max(self.status.watermark));
        let is_news = self.announced_peak.is_none_or(|told| self.peak > told.times(1.25) + Bytes::mib(4));
        let announcement = is_news.then(|| self.announcement(None));

        let (pid, start_ticks, grown) = (self.pid, self.stat.start_ticks, size - self.size_at_last_growth);
        let has_grown = size >= SMALLEST_FOR_STACKS && grown >= Bytes::mib(4).max(size.times(0.03));
        if has_grown || size < self.size_at_last_growth {
            self.size_at_last_growth = size;
        }
        announcement.into_iter().chain(has_grown.then_some(Message::Growth(Growth {
            t,
            pid,
            start_ticks,
            size,
            grown,
        })))
    }

    pub fn announcement(&mut self, ended_t: Option<f64>) -> Message {
        let process = Process {
            pid: self.pid,
            name: self.stat.name.clone(),
            command: None,
            task: self.task,
            t: self.first_t,
            ended_t,
            peak_bytes: self.peak,
            max_rss_bytes: self.max_rss,
            cpu_seconds: seconds(self.cpu),
        };
        let is_new_program = self.announced_peak.replace(self.peak).is_none();
        Message::Process { process, start_ticks: self.stat.start_ticks, is_new_program }
    }

    pub fn was_announced(&self) -> bool {
        self.max_rss > Bytes::ZERO
    }

    pub fn forget_announcement(&mut self) {
        self.announced_peak = None;
    }

    pub fn last_holder(&self) -> Holder {
        Holder { bytes: self.size_when_alive.max(self.size()), ..self.holder() }
    }

    pub fn holder(&self) -> Holder {
        Holder { pid: self.pid, name: self.stat.name.clone(), command: None, bytes: self.size() }
    }
}
