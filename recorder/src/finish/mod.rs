//! A step's end: the summary, and from one recorder of the whole job also report.txt, the comment and a line.
//!
//! A profiled batch script writes its job's report. Without one, the node that finishes a step last does.

mod election;
mod retry;

use crate::controller::{self, JobRecord};
use crate::gpu::GpuWatch;
use crate::recording::Recording;
use crate::wording;
use crate::worker::Promise;
use crate::write::files::Files;
use crate::write::folder::Folder;
use election::{Candidate, Progress};
use memprofile_core::records::layout::{Entry, REPORT};
use memprofile_core::records::{Conclusion, End, JobFacts, Record, Retry, Stop};
use memprofile_core::sampler::Signal;
use memprofile_core::settings::Files as Keep;
use memprofile_core::units::StepId;
use memprofile_report::comment::{has_users_text, without_advice};
use memprofile_report::summary::{JobReport, NodeSummary};
use memprofile_report::views::terminal::{self, Look};
use memprofile_report::{diagnosis, store};
use std::path::Path;
use std::time::{Duration, Instant};

/// Milliseconds from the step's end. The plugin waits 4,100.
const FOR_A_LOST_NODE: u64 = 750;
const FOR_THE_EVIDENCE: u64 = 1000;
const FOR_OTHER_NODES: u64 = 1500;
const FOR_THE_SUMMARY: u64 = 2200;
const FOR_THE_JOBS_STATE: u64 = 2700;
const FOR_THE_REPORT: u64 = 3200;
const FOR_THE_RETRY: u64 = 3450;
const FOR_THE_COMMENT: u64 = 3600;
const FOR_STDERR: u64 = 3800;

const POLL: Duration = Duration::from_millis(25);

/// The answer is `None` where it was not worth a call.
type Question = Promise<Option<Result<JobRecord, String>>>;

struct Ending {
    recording: Recording,
    began: Instant,
    /// False once the filesystem has failed or hung.
    has_files: bool,
    has_exited_well: bool,
    conclusion: Option<Conclusion>,
}

/// Returns what root is to hear, such as the problems that the user could not be told of.
pub fn conclude(recording: Recording, end: End) -> Vec<Signal> {
    let mut ending = Ending::new(recording);
    ending.run(end);
    ending.settle()
}

/// The step's end will never be known: its slurmstepd is gone, or has given up on recorders.
pub fn abandon(recording: Recording, has_stderr: bool) {
    let mut ending = Ending::new(recording);
    let others_run = ending.as_candidate(0, |candidate, folder| {
        Ok(candidate.sees_others_run(folder, &Progress::of(folder, Some(candidate.part.step))))
    });
    ending.recording.timeline.end_row();
    ending.recording.settle(Duration::from_millis(100));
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
    ending.settle();
}

impl Ending {
    fn new(recording: Recording) -> Self {
        Self {
            has_files: recording.disk.is_some(),
            recording,
            began: Instant::now(),
            has_exited_well: false,
            conclusion: None,
        }
    }

    fn settle(mut self) -> Vec<Signal> {
        let deadline = self.by(FOR_STDERR);
        self.recording.slurm.settles_by(deadline);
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

    fn run(&mut self, end: End) {
        let (is_under_script, is_alone) =
            (self.recording.destination.is_under_profiled_script, self.is_alone());
        self.has_exited_well = end.exit_code == Some(0);
        let early_question = (is_alone && !is_under_script).then(|| self.ask_slurm()).flatten();
        // When a node is lost, srun kills the step on the others, which may then end before its recorder has said so.
        let patience = if end.signal == Some(libc::SIGKILL) { FOR_A_LOST_NODE } else { 0 };
        let had_kills = end.totals.oom_kills > Some(0);
        self.record_end(end);

        if is_under_script && self.has_files {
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

    /// Without a comment to set, the controller is asked only if it may have been what ended the step.
    fn ask_slurm(&mut self) -> Option<Question> {
        let (job_id, deadline) = (self.recording.info.job_id?, self.by(FOR_THE_JOBS_STATE));
        let is_needed =
            self.recording.info.settings.comment || self.recording.info.retries || !self.has_exited_well;
        // Where Slurm's own messages go. A worker has no stderr.
        let messages = std::fs::read_link("/proc/self/fd/2").ok().filter(|path| path.is_absolute());
        Some(self.recording.slurm.ask(move |()| {
            let may_be_stopped = || messages.is_some_and(|path| controller::has_announced_a_stop(&path));
            (is_needed || may_be_stopped()).then(|| JobRecord::ask(job_id, deadline))
        }))
    }

    fn record_end(&mut self, end: End) {
        let largest = end.totals.peak.bytes.max(end.totals.max_rss_bytes.unwrap_or_default());
        let was_over = end.totals.limits.tightest().is_some_and(|limit| largest > limit)
            && end.totals.oom_kills.unwrap_or(0) == 0;
        let was_polled_out = self.recording.kills_by_polling && was_over && end.signal.is_some();
        self.recording.gpus.iter_mut().for_each(GpuWatch::finish);
        self.recording.timeline.end_row();
        self.recording.evidence.take_end(&end);
        self.recording.settle(Duration::from_millis(300));
        let deadline = self.by(FOR_THE_EVIDENCE);
        let evidence = self.recording.evidence.conclude(deadline);
        self.recording.timeline.add(Record::Evidence(Box::new(evidence)));
        self.recording.timeline.add(Record::End(Box::new(end)));
        if was_polled_out {
            self.recording
                .timeline
                .add(Record::Job(JobFacts { stopped: Some(Stop::OverMemory), time_limit_seconds: None }));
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
            self.write_report(false, FOR_THE_REPORT);
        }
    }

    fn report_the_job(&mut self, question: Option<Question>) {
        let no_answer = || Some(Err("squeue did not answer in time".to_owned()));
        let question = question.or_else(|| self.ask_slurm());
        let record = question
            .and_then(|question| question.by(self.by(FOR_THE_JOBS_STATE + 100)).unwrap_or_else(no_answer));
        self.recording.stderr.tell_of_later_problems();
        let stopped = record.as_ref().and_then(|record| record.as_ref().ok()?.stopped);
        // Before 23.02 a job's environment does not tell its time limit, which matters to one that was still growing.
        let lacks_deadline =
            self.summary().evidence.as_ref().is_some_and(|evidence| evidence.deadline.is_none());
        let time_limit_seconds = record.as_ref().and_then(|record| record.as_ref().ok()?.time_limit_seconds);
        if stopped.is_some() && self.summary().stopped.is_none()
            || lacks_deadline && time_limit_seconds.is_some()
        {
            let stopped = self.summary().stopped.or(stopped);
            self.recording.timeline.add(Record::Job(JobFacts { stopped, time_limit_seconds }));
            self.save_summary(FOR_THE_REPORT);
        }
        let waits_for_steps = stopped.is_some() && self.summary().header.step == StepId::Batch;
        let written = self.write_report(waits_for_steps, FOR_THE_REPORT);
        let (job, is_kept) =
            written.unwrap_or_else(|| (diagnosis::report(vec![self.summary().clone()], &|_| None), false));

        let retry = record.clone().and_then(|record| self.retry(&job, record));

        self.conclusion = Some(job.conclusion());
        if !is_by_default(&job) || job.figures.ran_out() {
            let report = self.recording.destination.folder().join(REPORT);
            self.recording.stderr.say(wording::ending(&job, is_kept.then_some(&report)));
        }
        if let Some(retry) = retry {
            self.recording.stderr.say(wording::retry(&retry));
            self.recording.timeline.add(Record::Retry(retry));
            self.save_summary(FOR_STDERR);
            self.write_report(false, FOR_STDERR);
        }
        if let Some(Err(why)) =
            record.filter(|_| self.recording.info.settings.comment).map(|record| self.comment(record?, &job))
        {
            self.recording
                .stderr
                .complain(Signal::SlurmFailed, format!("cannot set the job's comment: {why}"));
        }
    }

    /// After the report is written, so that a death in here does not cost that too.
    fn retry(&mut self, job: &JobReport, record: Result<JobRecord, String>) -> Option<Retry> {
        if !self.recording.info.retries || !memprofile_report::retry::is_due(job) {
            return None;
        }
        let (job, info, deadline) = (job.clone(), self.recording.info.clone(), self.by(FOR_THE_RETRY));
        let retry = self.recording.slurm.ask(move |()| retry::run(&job, &info, record, deadline));
        let no_answer = || Retry { reason: Some("Slurm did not answer in time".into()), ..Retry::default() };
        Some(retry.by(deadline + Duration::from_millis(100)).unwrap_or_else(no_answer))
    }

    /// Returns the whole job, and whether its files are kept.
    fn write_report(&mut self, waits_for_steps: bool, deadline: u64) -> Option<(JobReport, bool)> {
        let job_folder = self.recording.destination.job_folder.clone();
        let only_after_kills = self.recording.info.settings.files == Keep::Oom;
        let (patience, last_round) =
            (self.by(if waits_for_steps { FOR_OTHER_NODES } else { 0 }), self.by(FOR_THE_SUMMARY));
        self.on_disk(deadline, move |files| {
            let folder = files.folder().ok_or(std::io::ErrorKind::NotFound)?;
            loop {
                let progress = Progress::of(folder, None);
                if !progress.unfinished.is_empty() && Instant::now() < patience {
                    std::thread::sleep(POLL);
                    continue;
                }
                let job = store::load_job(Path::new(&job_folder), None).map_err(std::io::Error::other)?;
                if only_after_kills && is_by_default(&job) && job.figures.complete && !job.figures.ran_out() {
                    files.remove_all();
                    let _ = std::fs::remove_dir(&job_folder);
                    return Ok((job, false));
                }
                files.put_report(&terminal::job(&job, Look::PLAIN))?;
                // A step that ended meanwhile found no report to update.
                if Progress::of(folder, None) == progress || Instant::now() > last_round {
                    return Ok((job, true));
                }
            }
        })
    }

    fn comment(&mut self, mut record: JobRecord, job: &JobReport) -> Result<(), String> {
        // Workflow managers read their own comments back.
        let is_left_alone = is_by_default(job) && has_users_text(&record.comment);
        if is_left_alone
            || record.is_from_scrontab
            || record.has_ended && !self.recording.info.settings.late_comment
        {
            return Ok(());
        }
        if job.attempt > 1 && job.earlier_attempts.len() as u32 + 1 == job.attempt {
            record.comment = without_advice(&record.comment);
        }
        let (token, deadline) = (job.comment_token(), self.by(FOR_THE_COMMENT));
        let set = move |(): &mut ()| match record.has_ended {
            true => record.set_stored_comment(token, deadline),
            false => record.set_comment(token, deadline),
        };
        self.recording
            .slurm
            .ask(set)
            .by(deadline + Duration::from_millis(100))
            .unwrap_or_else(|| Err("no answer in time".into()))
    }
}

fn is_by_default(job: &JobReport) -> bool {
    job.parts().all(|part| part.details.header.by_default)
}
