//! A step while it runs: the sampler's messages become records, and are saved every few seconds.

use crate::code::Code;
use crate::evidence::{Gatherer, Inspector, Kill, OutputFile};
use crate::gpu::{self, GpuWatch};
use crate::processes::Processes;
use crate::signals::Signals;
use crate::stderr::JobStderr;
use crate::wording;
use crate::worker::{Promise, Worker};
use crate::write::files::Files;
use crate::write::timeline::Timeline;
use memprofile_core::destination::Destination;
use memprofile_core::records::layout::Marker;
use memprofile_core::records::{Holder, Mark, OomEvent, PeakDetail, Process, Record, Totals};
use memprofile_core::requests::Request;
use memprofile_core::sampler::{Message, Signal};
use memprofile_core::settings::Files as Keep;
use memprofile_core::step_info::StepInfo;
use memprofile_core::units::{format_seconds, unix_now};
use memprofile_slurm::conf::Conf;
use memprofile_slurm::site;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Shared filesystems get few writes, and a node that dies loses under 10 s.
const SECONDS_BETWEEN_SAVES: f64 = 5.9;
const MOST_KILLS_SAID: u64 = 3;
const MOST_MARKS: usize = 1000;

/// Any longer delay in hearing from the sampler is worth a line.
const SECONDS_OF_LAG: f64 = 8.0;

pub struct Recording {
    pub info: StepInfo,
    pub destination: Destination,
    pub conf: Arc<Conf>,
    pub signals: Signals,
    pub timeline: Timeline,
    /// `None` when there are to be no files.
    pub disk: Option<Worker<Files>>,
    pub stderr: JobStderr,
    pub slurm: Worker<()>,
    pub evidence: Gatherer,
    pub gpus: Option<GpuWatch>,
    inspector: Inspector,
    code: Option<Code>,
    output: Worker<Option<OutputFile>>,
    processes: Processes,
    peak: Option<Peak>,
    totals: Option<Totals>,
    saved_t: f64,
    last_save: Option<Promise<std::io::Result<()>>>,
    has_lagged: bool,
}

/// The latest peak. Its holders' commands and output are being looked up, and are waited for only when it is saved.
struct Peak {
    detail: PeakDetail,
    holders: Option<Promise<Vec<Holder>>>,
    output: Option<Promise<Option<String>>>,
    is_saved: bool,
}

pub fn after(milliseconds: u64) -> Instant {
    Instant::now() + Duration::from_millis(milliseconds)
}

impl Recording {
    pub fn begin(
        mut info: StepInfo,
        destination: Option<Destination>,
        code: Option<Code>,
        is_replacement: bool,
    ) -> Self {
        let processes = Processes::default();
        let gpus = (!is_replacement).then(|| GpuWatch::start(&info, &processes)).flatten();
        let mut slurm = Worker::isolated(|| ());
        let conf =
            info.job_id.and_then(|_| slurm.ask(|()| Conf::find()).by(after(1000))?).unwrap_or_default();
        let has_files = destination.is_some() && info.settings.files != Keep::Never;
        let destination = destination.unwrap_or_default();
        let header = &mut info.header;
        header.attempt = destination.attempt.max(1);
        if header.attempt > 1 {
            // A retry may have changed it.
            header.asked.per_cpu_bytes = None;
        }
        header.output_file = destination.output_file.as_ref().map(|file| file.to_string_lossy().into_owned());
        for request in [&mut header.job_request, &mut header.step_request].into_iter().flatten() {
            request.site_default |= conf.is_default(*request, info.partition.as_deref());
        }

        // Nodes hear of each other only through the folder, and so do a job's attempts.
        let is_alone = header.job_nodes <= 1 && header.attempt == 1;
        let are_held = header.by_default && info.settings.files == Keep::Oom && is_alone;
        let files = (destination.clone(), header.clone());
        let mut disk = has_files.then(|| Worker::isolated(move || Files::new(files.0, files.1, are_held)));
        let earlier = disk
            .as_mut()
            .filter(|_| is_replacement)
            .and_then(|disk| disk.ask(Files::resume).by(after(1500))?);
        let output_file = OutputFile::of(&destination);
        let timeline = earlier
            .map_or_else(|| Timeline::new(header.clone()), |(fold, length)| Timeline::resume(fold, length));
        let site = site::of_job(&conf, info.partition.as_deref(), &info.header);
        let earlier_evidence = timeline.summary().evidence.clone();
        let mut recording = Self {
            evidence: Gatherer::new(&info, &destination, site, earlier_evidence, &processes),
            timeline,
            stderr: JobStderr::new(info.is_first_node && !destination.is_under_profiled_script),
            signals: Signals::new(&info, &conf),
            conf: Arc::new(conf),
            info,
            destination,
            disk,
            slurm,
            gpus,
            inspector: Inspector::new(processes.clone()),
            code,
            output: Worker::isolated(|| output_file),
            processes,
            peak: None,
            totals: None,
            saved_t: 0.0,
            last_save: None,
            has_lagged: is_replacement,
        };
        if recording.info.retries() && recording.info.header.attempt > 1 && !is_replacement {
            recording.stderr.say(wording::later_attempt(&recording.info.header));
        }
        if is_replacement {
            let records = gpu::records_of_replacement(recording.timeline.summary());
            for record in records {
                recording.timeline.add(record);
            }
        }
        recording.save(false);
        recording
    }

    pub fn take(&mut self, message: Message) {
        match message {
            Message::Row(mut row) => {
                if let Some(gpus) = &self.gpus {
                    gpus.add_to(&mut row);
                }
                let t = row.t;
                self.evidence.take_row(&row);
                self.timeline.add_row(*row);
                self.notice_lag(t);
                if t - self.saved_t >= SECONDS_BETWEEN_SAVES {
                    self.saved_t = t;
                    self.record_pending(Duration::ZERO);
                    self.save(true);
                }
            }
            Message::Spike(spike) => {
                self.timeline.end_row();
                self.timeline.add(Record::Spike(spike));
            }
            Message::Process { process, start_ticks, is_new_program } => {
                self.take_process(process, start_ticks, is_new_program)
            }
            Message::Growth(growth) => {
                if let Some(code) = &self.code {
                    code.watch(growth.pid);
                }
                self.evidence.take_growth(growth.pid);
            }
            Message::Peak(detail) => {
                // A hung worker is not given more.
                let output = (self.output.backlog() < 8)
                    .then(|| self.output.ask(|file| file.as_ref()?.last_lines(None)));
                let holders = Some(self.inspector.name_holders(detail.holders.clone()));
                self.peak = Some(Peak { detail: *detail, holders, output, is_saved: false });
            }
            Message::FinalPeak(last) => {
                if let Some(peak) = &mut self.peak {
                    peak.detail.t = last.t;
                    peak.detail.bytes = last.bytes;
                    peak.detail.samples = last.samples;
                    peak.is_saved = false;
                }
            }
            Message::Kill(event) => self.take_kill(*event),
            Message::NearLimit { bytes, limit } => {
                // Every step on every node may be near the limit, and one warning is enough.
                let is_unnoticed = self.info.header.by_default && self.info.settings.files == Keep::Oom;
                if !is_unnoticed && self.win(Marker::Warned).unwrap_or(self.info.is_first_node) {
                    self.stderr.say(wording::near_limit(bytes, limit, &self.info.header));
                }
            }
            Message::Warning(warning) => self.send_warning(warning),
            Message::Limits(change) => _ = self.timeline.add(Record::Limits(change)),
            Message::Totals(totals) => self.totals = Some(*totals),
            Message::Start(_) | Message::Destination(_) | Message::Fresh(_) | Message::End(_) => {}
        }
    }

    /// Does what the job's own processes asked for, now that there is a fresh sample.
    pub fn serve<'a>(&mut self, totals: Totals, requests: impl Iterator<Item = &'a Request>) {
        let t = totals.t;
        self.totals = Some(totals);
        let mut should_save = false;
        for request in requests {
            match request {
                Request::Flush => {
                    self.release_files();
                    should_save = true;
                }
                Request::Mark(text) if self.timeline.summary().phases.len() < MOST_MARKS => {
                    self.timeline.end_row();
                    if let Some(code) = &self.code {
                        code.mark();
                    }
                    self.timeline.add(Record::Mark(Mark {
                        t,
                        text: memprofile_core::text::shorten(text, memprofile_core::requests::LONGEST_MARK),
                    }));
                }
                Request::Mark(_) | Request::Terminate | Request::Warn | Request::Adopt | Request::Count => {}
            }
        }
        if should_save {
            self.save_what_there_is();
        }
    }

    /// Its script's recorder writes the job's report, so that one's files must be there too.
    pub fn release_files(&mut self) {
        let script = self.script_socket();
        let Some(disk) = self.disk.as_mut().filter(|disk| disk.backlog() < 32) else { return };
        self.last_save = Some(disk.ask(move |files| {
            if let Some(script) = script.filter(|_| files.held().is_some()) {
                Request::Flush.post_to(&script);
            }
            files.release()
        }));
    }

    pub fn script_socket(&self) -> Option<String> {
        self.info.script_socket.clone().filter(|_| self.destination.is_under_profiled_script)
    }

    pub fn adopt(&mut self, timeline: Vec<u8>) {
        if let Some(disk) = self.disk.as_mut().filter(|disk| disk.backlog() < 256) {
            self.last_save = Some(disk.ask(move |files| files.adopt(timeline)));
        }
    }

    pub fn save_what_there_is(&mut self) {
        self.timeline.end_row();
        self.record_pending(Duration::from_millis(100));
        if let Some(disk) = &mut self.disk {
            disk.is_idle_by(after(1000));
        }
        self.save(false);
        if let Some(disk) = &mut self.disk {
            disk.is_idle_by(after(1000));
        }
    }

    fn take_process(&mut self, process: Process, start_ticks: u64, is_new_program: bool) {
        if self.processes.lock().is_due_for_saving() {
            self.record_processes();
        }
        let id = self.processes.lock().update(process.clone(), start_ticks);
        self.evidence.take_process(id, &process, is_new_program);
        if let Some(gpus) = &self.gpus {
            gpus.take_process(&process);
        }
        if is_new_program && let Some(code) = &self.code {
            code.watch(process.pid);
        }
        let is_unnamed = process.ended_t.is_none() && self.processes.lock().command(process.pid).is_none();
        if is_new_program || is_unnamed {
            self.inspector.read_command(id);
        }
    }

    fn record_processes(&mut self) {
        let unsaved = self.processes.lock().take_unsaved();
        for process in unsaved {
            self.timeline.add_process(process);
        }
    }

    fn take_kill(&mut self, mut event: OomEvent) {
        if self.timeline.summary().oom_events.iter().any(|known| known.number == event.number) {
            return;
        }
        if event.number == 1 {
            self.release_files();
            self.act_on_first_kill();
            self.evidence.take_first_kill();
        }
        event.rank = event.pid.and_then(|pid| self.processes.lock().rank(pid));
        let (victim, header) = (event.pid, &self.info.header);
        let kill = Kill { victim, number: event.number, job_id: self.info.job_id, step: header.step };
        let output = (self.output.backlog() < 8)
            .then(|| self.output.ask(move |file| file.as_ref()?.last_lines(Some(kill))));
        let patience = if event.number == 1 { 300 } else { 30 };
        self.inspector.catch_up(Duration::from_millis(patience));
        event.last_output = output.and_then(|output| output.by(after(patience))?);
        self.processes.lock().name_holders(&mut event.holders);
        event.command = victim.and_then(|pid| self.processes.lock().command(pid));
        if let Some(code) = &mut self.code {
            code.explain_kill(&mut event, Duration::from_millis(2 * patience));
        }

        if !event.collateral && event.number <= MOST_KILLS_SAID {
            self.stderr.say(wording::kill(&event, event.number == MOST_KILLS_SAID));
        }
        self.timeline.add(Record::Oom(Box::new(event)));
        self.record_pending(Duration::ZERO);
        self.save(true);
    }

    /// Turns all that was kept back into records.
    pub fn record_pending(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        if !patience.is_zero() {
            self.inspector.catch_up(patience);
        }
        self.record_processes();
        for record in self.code.iter_mut().flat_map(|code| code.records(patience * 3)) {
            if !matches!(&record, Record::Note { text } if self.timeline.summary().notes.contains(text)) {
                self.timeline.add(record);
            }
        }
        self.evidence.add_extents(self.code.as_ref().map(Code::extents).unwrap_or_default());
        let of_gpus = self.gpus.as_mut().map(|gpus| gpus.records(self.timeline.summary()));
        of_gpus.into_iter().flatten().for_each(|record| _ = self.timeline.add(record));
        if let Some(peak) = self.peak.as_mut() {
            if let Some(holders) = Promise::take_by(&mut peak.holders, deadline) {
                peak.detail.holders = holders;
                peak.is_saved = false;
            }
            if let Some((pid, stack)) = self.code.as_ref().and_then(|code| code.largest_at(&peak.detail))
                && (Some(pid), &stack) != (peak.detail.pid, &peak.detail.stack)
            {
                peak.detail.pid = Some(pid);
                peak.detail.stack = stack;
                peak.is_saved = false;
            }
            if let Some(output) = Promise::take_by(&mut peak.output, deadline) {
                peak.detail.last_output = output;
                peak.is_saved = false;
            }
            if !std::mem::replace(&mut peak.is_saved, true) {
                self.timeline.add(Record::Peak(Box::new(peak.detail.clone())));
            }
        }
        if let Some(evidence) = self.evidence.news(self.timeline.summary().totals.t) {
            self.timeline.add(Record::Evidence(Box::new(evidence)));
        }
        if let Some(totals) = self.totals.take() {
            let t = totals.t.max(self.timeline.summary().totals.t);
            self.timeline.add(Record::Totals(Box::new(Totals { t, ..totals })));
        }
    }

    fn save(&mut self, should_sync: bool) {
        if let Some(Err(error)) = Promise::take_by(&mut self.last_save, Instant::now()) {
            self.complain_of_files(&error.to_string());
        }
        match &mut self.disk {
            Some(disk) if disk.backlog() < 32 => {
                let batch = self.timeline.take();
                self.last_save = Some(disk.ask(move |files| files.append(batch, should_sync)));
            }
            Some(_) => {}
            None => drop(self.timeline.take()),
        }
    }

    pub fn complain_of_files(&mut self, why: &str) {
        self.stderr.complain(
            Signal::FilesFailed,
            format!("cannot write to {}: {why}", self.destination.folder().display()),
        );
    }

    fn notice_lag(&mut self, t: f64) {
        let lag = unix_now() - self.info.header.started - t;
        if lag > SECONDS_OF_LAG && !std::mem::replace(&mut self.has_lagged, true) {
            self.note(format!(
                "the recorder was held up for {}, so some detail may be missing",
                format_seconds(lag)
            ));
        }
    }

    pub fn note(&mut self, text: String) {
        self.timeline.add(Record::Note { text: format!("On {}, {text}.", self.info.header.node) });
        self.stderr.say(text);
    }
}
