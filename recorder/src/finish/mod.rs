//! A step's end: the summary, and from one recorder of the whole job also report.txt, the comment and a line.
//!
//! A profiled batch script writes its job's report. Without one, the node that finishes a step last does.

use crate::controller::JobRecord;
use crate::recording::Recording;
use crate::wording;
use crate::worker::Promise;
use crate::write::files::Files;
use crate::write::folder::Folder;
use memprofile_core::records::layout::{Entry, Marker, REPORT};
use memprofile_core::records::{End, JobFacts, Record, Stop};
use memprofile_core::sampler::Signal;
use memprofile_core::settings::Files as Keep;
use memprofile_core::units::StepId;
use memprofile_report::comment::has_users_text;
use memprofile_report::store;
use memprofile_report::summary::{JobReport, NodeSummary};
use memprofile_report::views::terminal::{self, Look};
use std::path::Path;
use std::time::{Duration, Instant};

/// Milliseconds from the step's end. The plugin waits 4,100.
const FOR_OTHER_NODES: u64 = 1500;
const FOR_THE_SUMMARY: u64 = 2200;
const FOR_THE_JOBS_STATE: u64 = 2700;
const FOR_THE_REPORT: u64 = 3200;
const FOR_THE_COMMENT: u64 = 3600;
const FOR_STDERR: u64 = 3800;

const POLL: Duration = Duration::from_millis(25);

struct Ending {
    recording: Recording,
    began: Instant,
    /// False once the filesystem has failed or hung.
    has_files: bool,
}

/// Returns the problems that the user could not be told of.
pub fn conclude(recording: Recording, end: End) -> Vec<Signal> {
    let mut ending = Ending { has_files: recording.disk.is_some(), recording, began: Instant::now() };
    ending.run(end);
    let deadline = ending.by(FOR_STDERR);
    ending.recording.slurm.settles_by(deadline);
    ending.recording.stderr.finish(deadline)
}

impl Ending {
    fn by(&self, milliseconds: u64) -> Instant {
        self.began + Duration::from_millis(milliseconds)
    }

    fn run(&mut self, end: End) {
        let header = &self.recording.info.header;
        let (is_under_script, is_alone) =
            (self.recording.destination.is_under_profiled_script, header.step_nodes <= 1);
        let early_question = (is_alone && !is_under_script).then(|| self.ask_slurm()).flatten();
        let had_kills = end.totals.oom_kills > Some(0);
        self.record_end(end);

        if is_under_script && self.has_files {
            return self.update_report_if_late();
        }
        // Without files the script cannot hear of this step, and a kill must not go untold.
        let reports = if is_under_script {
            had_kills
        } else {
            is_alone || self.is_last_node() || had_kills && !self.has_files
        };
        if reports {
            let question = early_question.or_else(|| self.ask_slurm());
            let no_answer = || Err("squeue did not answer in time".to_owned());
            self.report_the_job(
                question
                    .map(|question| question.by(self.by(FOR_THE_JOBS_STATE + 100)).unwrap_or_else(no_answer)),
            );
        }
    }

    fn ask_slurm(&mut self) -> Option<Promise<Result<JobRecord, String>>> {
        let (job_id, deadline) = (self.recording.info.job_id?, self.by(FOR_THE_JOBS_STATE));
        Some(self.recording.slurm.ask(move |()| JobRecord::ask(job_id, deadline)))
    }

    fn record_end(&mut self, end: End) {
        let largest = end.totals.peak.bytes.max(end.totals.max_rss_bytes.unwrap_or_default());
        let was_over = end.totals.limits.tightest().is_some_and(|limit| largest > limit)
            && end.totals.oom_kills.unwrap_or(0) == 0;
        let was_polled_out = self.recording.kills_by_polling && was_over && end.signal.is_some();
        self.recording.timeline.end_row();
        self.recording.settle(Duration::from_millis(300));
        self.recording.timeline.add(Record::End(Box::new(end)));
        if was_polled_out {
            self.recording.timeline.add(Record::Job(JobFacts { stopped: Some(Stop::OverMemory) }));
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

    /// The last sees every node's summary. Where the nodes share no files, the first reports on itself.
    fn is_last_node(&mut self) -> bool {
        let (header, is_first) = (&self.recording.info.header, self.recording.info.is_first_node);
        let (step, nodes, deadline) = (header.step, header.step_nodes as usize, self.by(FOR_OTHER_NODES));
        let elected = self.on_disk(FOR_THE_JOBS_STATE, move |files| {
            let folder = files.folder().ok_or(std::io::ErrorKind::NotFound)?;
            loop {
                let (timelines, summaries) = count_files(folder, Some(step));
                if summaries >= nodes || is_first && timelines == 1 && Instant::now() > deadline {
                    return folder.win(Marker::Last { step, timelines });
                } else if !is_first || timelines > 1 {
                    return Ok(false);
                }
                std::thread::sleep(POLL);
            }
        });
        elected.unwrap_or(is_first)
    }

    /// A step can outlast its script, as when it ignores SIGTERM.
    fn update_report_if_late(&mut self) {
        let is_late = |files: &mut Files| {
            let Some(folder) = files.folder() else { return Ok(false) };
            let (timelines, summaries) = count_files(folder, None);
            Ok(timelines == summaries && folder.entries().any(|(_, entry)| entry == Entry::Report))
        };
        if self.on_disk(FOR_THE_SUMMARY, is_late) == Some(true) {
            self.write_report(false);
        }
    }

    fn report_the_job(&mut self, record: Option<Result<JobRecord, String>>) {
        self.recording.stderr.tell_of_later_problems();
        let stopped = record.as_ref().and_then(|record| record.as_ref().ok()?.stopped);
        if stopped.is_some() && self.summary().stopped.is_none() {
            self.recording.timeline.add(Record::Job(JobFacts { stopped }));
            self.save_summary(FOR_THE_REPORT);
        }
        let written = self.write_report(stopped.is_some() && self.summary().header.step == StepId::Batch);
        let (job, is_kept) =
            written.unwrap_or_else(|| (JobReport::new(vec![self.summary().clone()], &|_| None), false));

        if !is_by_default(&job) || job.figures.ran_out() {
            let report = self.recording.destination.folder().join(REPORT);
            self.recording.stderr.say(wording::ending(&job, is_kept.then_some(&report)));
        }
        if let Some(Err(why)) =
            record.filter(|_| self.recording.info.settings.comment).map(|record| self.comment(record?, &job))
        {
            self.recording
                .stderr
                .complain(Signal::SlurmFailed, format!("cannot set the job's comment: {why}"));
        }
    }

    /// Returns the whole job, and whether its files are kept.
    fn write_report(&mut self, waits_for_steps: bool) -> Option<(JobReport, bool)> {
        let job_folder = self.recording.destination.job_folder.clone();
        let only_after_kills = self.recording.info.settings.files == Keep::Oom;
        let (patience, last_round) =
            (self.by(if waits_for_steps { FOR_OTHER_NODES } else { 0 }), self.by(FOR_THE_SUMMARY));
        self.on_disk(FOR_THE_REPORT, move |files| {
            let folder = files.folder().ok_or(std::io::ErrorKind::NotFound)?;
            loop {
                let counts @ (timelines, summaries) = count_files(folder, None);
                if summaries < timelines && Instant::now() < patience {
                    std::thread::sleep(POLL);
                    continue;
                }
                let job = store::load_job(Path::new(&job_folder), None).map_err(std::io::Error::other)?;
                if only_after_kills && is_by_default(&job) && job.figures.complete && !job.figures.ran_out() {
                    folder.remove();
                    let _ = std::fs::remove_dir(&job_folder);
                    return Ok((job, false));
                }
                files.put_report(&terminal::job(&job, Look::PLAIN))?;
                // A step that ended meanwhile found no report to update.
                if count_files(folder, None) == counts || Instant::now() > last_round {
                    return Ok((job, true));
                }
            }
        })
    }

    fn comment(&mut self, record: JobRecord, job: &JobReport) -> Result<(), String> {
        // Workflow managers read their own comments back.
        let is_left_alone = is_by_default(job) && has_users_text(&record.comment);
        if is_left_alone || record.has_ended && !self.recording.info.settings.late_comment {
            return Ok(());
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

/// The timelines and the summaries, of one step or of all.
fn count_files(folder: &Folder, step: Option<StepId>) -> (usize, usize) {
    folder.entries().fold((0, 0), |(timelines, summaries), (_, entry)| match entry {
        Entry::Timeline(part) if step.is_none_or(|step| part.step == step) => (timelines + 1, summaries),
        Entry::Summary(part) if step.is_none_or(|step| part.step == step) => (timelines, summaries + 1),
        _ => (timelines, summaries),
    })
}
