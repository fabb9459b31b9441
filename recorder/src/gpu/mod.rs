//! The step's share of its GPUs' memory. docs/gpus.md explains the method.
//!
//! Any call of a driver's can hang, so only the [`watch`]'s thread makes them. This is the recording's side of it.

pub mod child;
mod driver;
mod drm;
mod given;
mod members;
mod news;
mod nvidia;
mod share;
mod watch;

use crate::processes::Processes;
use memprofile_core::records::{Gpus, Process, Record, Row};
use memprofile_core::step_info::StepInfo;
use memprofile_core::units::Bytes;
use memprofile_report::summary::NodeSummary;
use news::{Clock, News};
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use watch::{Order, Setting};

const LONGEST_PERIOD_SECONDS: f64 = 0.25;
const MOST_REQUESTS: usize = 64;

/// A GPU's runtime alone takes more of the host's memory than this.
const SMALLEST_GPU_PROCESS: Bytes = Bytes::mib(32);

/// A driver that has been silent for so long is taken to hang: while the step runs, and at its end.
const SECONDS_OF_SILENCE: f64 = 20.0;
const SECONDS_OF_SILENCE_AT_END: f64 = 1.5;
const PATIENCE_AT_END: Duration = Duration::from_millis(200);

pub struct GpuWatch {
    requests: SyncSender<Order>,
    news: News,
    clock: Clock,
    has_hung: bool,
    has_ended: bool,
    recorded_t: f64,
}

impl GpuWatch {
    /// `None` for a step that has no GPU, on a node that has none.
    pub fn start(info: &StepInfo, processes: &Processes) -> Option<Self> {
        let is_dormant = !info.gpus.may_use_any();
        let files = ["/dev/nvidiactl", "/dev/kfd", "/dev/dri/renderD128"];
        if is_dormant && !files.iter().any(|file| Path::new(file).exists()) {
            return None;
        }
        let (news, clock) = (News::default(), Clock::since(info.header.started));
        let setting = Setting {
            grant: info.gpus.clone(),
            clock,
            period: Duration::from_secs_f64(info.header.interval_seconds.clamp(0.05, LONGEST_PERIOD_SECONDS)),
            processes: processes.clone(),
            news: news.clone(),
        };
        let (requests, queue) = mpsc::sync_channel(MOST_REQUESTS);
        let work = move || {
            // SAFETY: it takes only plain data from other threads, and opens all that it reads.
            unsafe { crate::descriptors::isolate_thread() };
            watch::run(setting, &queue);
        };
        std::thread::Builder::new().name("gpu".into()).spawn(work).ok()?;
        Some(Self { requests, news, clock, has_hung: false, has_ended: false, recorded_t: 0.0 })
    }

    pub fn take_process(&self, process: &Process) {
        if process.ended_t.is_none() && process.peak_bytes >= SMALLEST_GPU_PROCESS {
            let _ = self.requests.try_send(Order::Check(process.pid));
        }
    }

    pub fn add_to(&self, row: &mut Row) {
        row.gpus = self.news.lock().take_until(row.t).map(Box::new);
    }

    /// Takes a last look, if the step has used a GPU.
    pub fn finish(&mut self) {
        let (done, answer) = mpsc::sync_channel(1);
        let has_used = self.news.lock().gpus.devices.iter().any(|gpu| gpu.was_used);
        if self.requests.try_send(Order::Finish(done)).is_ok() && has_used {
            let _ = answer.recv_timeout(PATIENCE_AT_END);
        }
        self.has_ended = true;
    }

    /// What the summary lacks. Rows carry the sizes, so the older the step, the more seldom the rest is written.
    pub fn records(&mut self, summary: &NodeSummary) -> Vec<Record> {
        let t = self.clock.now();
        let asked_t = self.news.lock().asked_t;
        let patience = if self.has_ended { SECONDS_OF_SILENCE_AT_END } else { SECONDS_OF_SILENCE };
        if asked_t.is_some_and(|asked| t - asked > patience) {
            self.has_hung = true;
            self.news.note("the driver stopped answering".into());
        }
        let news = self.news.lock();
        let mut gpus = news.gpus.clone();
        gpus.watched_seconds = (gpus.watched_seconds * 10.0).round() / 10.0;
        let gpus = if self.has_hung || news.has_crashed { with_gaps(gpus) } else { gpus };
        let known = summary.gpus.as_ref().map_or(0, |gpus| gpus.devices.len());
        let is_due =
            gpus.devices.len() > known || known > 0 && (self.has_ended || t >= self.recorded_t * 1.25);
        let mut records: Vec<Record> = news.notes.iter().filter_map(|why| note(summary, why)).collect();
        if is_due {
            self.recorded_t = t;
            records.push(Record::Gpus(Box::new(gpus)));
        }
        records
    }
}

/// A replacement recorder asks no driver: that may be what the first died of.
pub fn records_of_replacement(summary: &NodeSummary) -> Vec<Record> {
    let Some(gpus) = summary.gpus.clone() else { return Vec::new() };
    let note = note(summary, "the recorder that watched the GPUs died");
    note.into_iter().chain([Record::Gpus(Box::new(with_gaps(gpus)))]).collect()
}

fn with_gaps(mut gpus: Gpus) -> Gpus {
    for gpu in &mut gpus.devices {
        gpu.has_gaps = true;
        gpu.stayed_idle = false;
        gpu.peak_bytes = gpu.peak_bytes.filter(|peak| *peak > Bytes::ZERO);
    }
    gpus
}

fn note(summary: &NodeSummary, why: &str) -> Option<Record> {
    let text = format!("On {}, GPU figures are missing: {why}.", summary.header.node);
    (!summary.notes.contains(&text)).then_some(Record::Note { text })
}
