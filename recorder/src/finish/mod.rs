//! A step's end: the summary, and from one recorder of the whole job also report.txt, the comment and a line.
//!
//! A profiled batch script writes its job's report. Without one, the node that finishes a step last does.

pub mod election;
mod job;
mod retrying;

use crate::controller;
use crate::recording::Recording;
use crate::worker::Worker;
use crate::write::files::Files;
use crate::write::folder::Folder;
use election::{Candidate, Progress};
use memprofile_core::records::layout::Entry;
use memprofile_core::records::{Conclusion, End, JobFacts, Record, Stop};
use memprofile_core::requests::{self, Request};
use memprofile_core::sampler::Signal;
use memprofile_core::settings::Oom;
use memprofile_core::units::StepId;
use memprofile_report::summary::NodeSummary;
use retrying::Retrying;
use std::time::{Duration, Instant};

/// Milliseconds from the step's end. The plugin waits 4,100.
const FOR_SLURMS_NOTICE: u64 = 700;
const FOR_A_LOST_NODE: u64 = 750;
const FOR_THE_EVIDENCE: u64 = 1000;
const FOR_OTHER_NODES: u64 = 1500;
const FOR_THE_SUMMARY: u64 = 2200;
const FOR_THE_JOBS_STATE: u64 = 2700;
const FOR_THE_REPORT: u64 = 3200;
const FOR_THE_RETRY: u64 = 3450;
const FOR_THE_COMMENT: u64 = 3600;
const FOR_STDERR: u64 = 3800;

struct Ending {
    recording: Recording,
    began: Instant,
    /// False once the filesystem has failed or hung.
    has_files: bool,
    has_exited_well: bool,
    /// Whatever became of the job, as when its comment will not get the figures.
    must_keep_files: bool,
    conclusion: Option<Conclusion>,
    /// A retry that is still under way.
    retrying: Option<Retrying>,
}

/// `tell` reaches root, which holds the step until it hears `Done`.
pub fn conclude(recording: Recording, end: End, tell: &dyn Fn(Signal)) {
    let mut ending = Ending::new(recording);
    ending.run(end);
    for signal in ending.wait_for_workers() {
        tell(signal);
    }
    if ending.retrying.is_some() {
        tell(Signal::Lingers);
    }
    tell(Signal::Done);
    ending.see_the_retry_through();
}

/// The step's end will never be known: its slurmstepd is gone, or has given up on recorders.
pub fn abandon(recording: Recording, has_stderr: bool) {
    let mut ending = Ending::new(recording);
    ending.recording.release_files();
    let others_run = ending.as_candidate(0, |candidate, folder| {
        Ok(candidate.sees_others_run(folder, &Progress::of(folder, Some(candidate.part.step))))
    });
    ending.recording.timeline.end_row();
    ending.recording.record_pending(Duration::from_millis(100));
    ending.recording.timeline.add(Record::Lost);
    ending.save_summary(FOR_THE_SUMMARY);
    if others_run == Some(true) && !has_stderr {
        // They may be ending too, and one of them can still tell the user.
        std::thread::sleep(Duration::from_millis(FOR_STDERR));
        ending.began = Instant::now();
    }
    if !ending.recording.destination.is_under_profiled_script && (ending.is_alone() || ending.is_last_node(0))
    {
        ending.report_the_job(None);
    }
    ending.wait_for_workers();
    ending.see_the_retry_through();
}

impl Ending {
    fn new(recording: Recording) -> Self {
        Self {
            has_files: recording.disk.is_some(),
            recording,
            began: Instant::now(),
            has_exited_well: false,
            must_keep_files: false,
            conclusion: None,
            retrying: None,
        }
    }

    /// Returns what root is to hear, such as the problems that the user could not be told of.
    fn wait_for_workers(&mut self) -> Vec<Signal> {
        let deadline = self.by(FOR_STDERR);
        self.recording.slurm.is_idle_by(deadline);
        let problems = self.recording.stderr.finish(deadline);
        let digits = self.conclusion.into_iter().flat_map(Conclusion::to_digits);
        problems.into_iter().chain(digits.map(Signal::Digit)).collect()
    }

    fn is_alone(&self) -> bool {
        self.recording.info.header.step_nodes <= 1
    }

    fn by(&self, milliseconds: u64) -> Instant {
        self.began + Duration::from_millis(milliseconds)
    }

    fn run(&mut self, mut end: End) {
        let (is_under_script, is_alone) =
            (self.recording.destination.is_under_profiled_script, self.is_alone());
        self.has_exited_well = end.exit_code == Some(0);
        let early_question = (is_alone && !is_under_script).then(|| self.ask_slurm()).flatten();
        // When a node is lost, srun kills the step on the others, which may then end before its recorder has said so.
        let patience = if end.signal == Some(libc::SIGKILL) { FOR_A_LOST_NODE } else { 0 };
        let had_kills = end.totals.oom_kills > Some(0);
        let was_polled_out = self.was_polled_out(&end);
        let ran_out = had_kills || was_polled_out;
        if self.recording.info.retries() {
            let has_other_nodes = self.recording.info.header.job_nodes > 1;
            end.terminated |=
                self.recording.signals.is_ending || has_other_nodes && self.recording.sees_the_ending();
        }
        self.record_end(end, was_polled_out);
        // Only now, because the script's recorder will look for the cause in this step's files.
        if ran_out
            && self.recording.info.after_kill == Oom::Retry
            && self.summary().header.step != StepId::Batch
        {
            self.recording.end_the_script();
        }

        if is_under_script && self.has_files {
            self.hand_over_or_release(ran_out);
            return self.update_report_if_late();
        }
        // Without files the script cannot hear of this step, and a kill must not go untold.
        let reports = if is_under_script {
            had_kills
        } else {
            is_alone || self.is_last_node(patience) || had_kills && !self.has_files
        };
        if reports {
            self.report_the_job(early_question);
        }
    }

    /// Files that are held go to the script's recorder, which alone can tell whether the job's are worth keeping.
    fn hand_over_or_release(&mut self, ran_out: bool) {
        let (script, summary) = (self.recording.script_socket(), self.summary().clone());
        let patience = Duration::from_millis(FOR_THE_EVIDENCE);
        self.on_disk(FOR_THE_SUMMARY, move |files| {
            let Some(held) = files.held() else { return Ok(()) };
            if let Some(script) = script {
                if !ran_out && requests::hand_over(&held.lines, &script, patience).is_ok() {
                    return Ok(());
                }
                Request::Flush.post_to(&script);
            }
            files.release()?;
            files.put_summary(&summary)
        });
    }

    /// Whether Slurm's `OverMemoryKill` ended the step.
    fn was_polled_out(&mut self, end: &End) -> bool {
        let may_be = end.totals.oom_kills.unwrap_or(0) == 0
            && self.recording.conf.has_flag("jobacctgatherparams", "OverMemoryKill");
        let Some(limit) = end.totals.limits.tightest().filter(|_| may_be) else { return false };
        let was_over = end.totals.peak.bytes.max(end.totals.max_rss_bytes.unwrap_or_default()) > limit;
        if was_over && end.signal.is_some() {
            return true;
        }
        if !was_over && self.has_exited_well {
            return false;
        }
        // Slurm polls at other moments and counts a shared page once for each process, so it may have seen more.
        // It also kills one process after another, so a script can see its command die and still exit by itself.
        let (step, deadline) = (self.summary().header.step, self.by(FOR_SLURMS_NOTICE));
        let Some((messages, job_id)) = controller::file_of_messages().zip(self.recording.info.job_id) else {
            return false;
        };
        let look = move |(): &mut ()| controller::has_announced_a_polled_kill(&messages, job_id, step, limit);
        Worker::isolated(|| ()).ask(look).by(deadline) == Some(true)
    }

    fn record_end(&mut self, end: End, was_polled_out: bool) {
        if let Some(gpus) = &mut self.recording.gpus {
            gpus.finish();
        }
        self.recording.timeline.end_row();
        self.recording.evidence.take_end(&end);
        self.recording.record_pending(Duration::from_millis(300));
        let deadline = self.by(FOR_THE_EVIDENCE);
        let evidence = self.recording.evidence.conclude(deadline);
        self.recording.timeline.add(Record::Evidence(Box::new(evidence)));
        self.recording.timeline.add(Record::End(Box::new(end)));
        if was_polled_out {
            self.recording
                .timeline
                .add(Record::Job(JobFacts { stopped: Some(Stop::OverMemory), ..JobFacts::default() }));
        }
        self.save_summary(FOR_THE_SUMMARY);
    }

    fn save_summary(&mut self, deadline: u64) {
        let (batch, summary) = (self.recording.timeline.take(), self.summary().clone());
        self.on_disk(deadline, move |files| {
            let appended = files.append(batch, false);
            let placed = files.put_summary(&summary);
            appended.and(placed)
        });
    }

    fn summary(&self) -> &NodeSummary {
        self.recording.timeline.summary()
    }

    fn on_disk<T: Send + 'static>(
        &mut self,
        deadline: u64,
        task: impl FnOnce(&mut Files) -> std::io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let deadline = self.by(deadline);
        let outcome = self.recording.disk.as_mut().filter(|_| self.has_files)?.ask(task).by(deadline);
        let outcome =
            outcome.unwrap_or_else(|| Err(std::io::Error::other("the filesystem did not answer in time")));
        self.has_files = outcome.is_ok();
        outcome.inspect_err(|error| self.recording.complain_of_files(&error.to_string())).ok()
    }

    fn as_candidate(
        &mut self,
        patience: u64,
        task: impl FnOnce(Candidate, &Folder) -> std::io::Result<bool> + Send + 'static,
    ) -> Option<bool> {
        let (nodes, is_first) =
            (self.recording.info.header.step_nodes as usize, self.recording.info.is_first_node);
        let (waits_for_files, waits_for_ends) = (self.by(FOR_OTHER_NODES), self.by(patience));
        self.on_disk(FOR_THE_JOBS_STATE, move |files| {
            let (folder, part) = files.folder().zip(files.part()).ok_or(std::io::ErrorKind::NotFound)?;
            task(Candidate { part: part.clone(), nodes, is_first, waits_for_files, waits_for_ends }, folder)
        })
    }

    /// It waits `patience` milliseconds for nodes that still run.
    fn is_last_node(&mut self, patience: u64) -> bool {
        self.as_candidate(patience, |candidate, folder| candidate.wins(folder))
            .unwrap_or(self.recording.info.is_first_node)
    }

    /// A step can outlast its script, as when it ignores SIGTERM.
    fn update_report_if_late(&mut self) {
        let is_late = |files: &mut Files| {
            let Some(folder) = files.folder() else { return Ok(false) };
            Ok(Progress::of(folder, None).unfinished.is_empty()
                && folder.entries().any(|(_, entry)| entry == Entry::Report))
        };
        if self.on_disk(FOR_THE_SUMMARY, is_late) == Some(true) {
            // The script's recorder has decided that already.
            self.must_keep_files = true;
            self.write_report(false, FOR_THE_REPORT);
        }
    }
}
