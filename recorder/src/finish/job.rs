//! What one recorder does for the whole job: report.txt, a line on stderr, and the comment.

use super::election::Progress;
use super::{Ending, FOR_OTHER_NODES, FOR_THE_COMMENT, FOR_THE_JOBS_STATE, FOR_THE_REPORT, FOR_THE_SUMMARY};
use crate::controller::{self, JobRecord, State};
use crate::wording;
use crate::worker::Promise;
use crate::write::held;
use memprofile_core::records::layout::REPORT;
use memprofile_core::records::{JobFacts, Record};
use memprofile_core::sampler::Signal;
use memprofile_core::settings::Files as Keep;
use memprofile_core::units::StepId;
use memprofile_report::summary::JobReport;
use memprofile_report::views::terminal::{self, Look};
use memprofile_report::{diagnosis, store};
use memprofile_slurm::Failure;
use memprofile_slurm::comment::{has_users_text, without_advice};
use memprofile_slurm::site;
use std::path::Path;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(25);
const FOR_SIBLINGS: Duration = Duration::from_millis(500);

/// The answer is `None` where it was not worth a call.
pub type Question = Promise<Option<Result<JobRecord, Failure>>>;

impl Ending {
    /// Without a comment to set, the controller is asked only if it may have been what ended the step.
    pub(super) fn ask_slurm(&mut self) -> Option<Question> {
        let (job_id, deadline) = (self.recording.info.job_id?, self.by(FOR_THE_JOBS_STATE));
        let is_needed =
            self.recording.info.settings.comment || self.recording.info.retries() || !self.has_exited_well;
        let messages = controller::file_of_messages();
        Some(self.recording.slurm.ask(move |()| {
            let may_be_stopped = || messages.is_some_and(|path| controller::has_announced_a_stop(&path));
            (is_needed || may_be_stopped()).then(|| JobRecord::ask(&job_id.to_string(), deadline))
        }))
    }

    pub(super) fn report_the_job(&mut self, question: Option<Question>) {
        let no_answer = || Some(Err(Failure::Unknown("squeue did not answer in time".into())));
        let question = question.or_else(|| self.ask_slurm());
        let record = question
            .and_then(|question| question.by(self.by(FOR_THE_JOBS_STATE + 100)).unwrap_or_else(no_answer));
        let known = record.clone().and_then(Result::ok);
        self.recording.stderr.tell_of_later_problems();
        if let Some(record) = &known {
            self.record_its_state(record);
        }
        let is_stopped = known.as_ref().is_some_and(|record| record.stopped().is_some());
        self.must_keep_files = self.recording.info.settings.comment
            && !known
                .as_ref()
                .is_some_and(|record| self.takes_comment(record, self.summary().header.by_default));
        let (mut job, is_kept) = self.whole_job(is_stopped && self.summary().header.step == StepId::Batch);
        // The report is written first and corrected after, so that a slow controller cannot cost the job its report.
        if is_bounded_by_the_site(&job) && known.is_some() && self.record_changed_bounds(&job) {
            job = self.whole_job(false).0;
        }

        self.conclusion = Some(job.conclusion());
        if !is_by_default(&job) || job.figures.ran_out() {
            let report = self.recording.destination.folder().join(REPORT);
            self.recording.stderr.say(wording::ending(&job, is_kept.then_some(&report)));
        }
        let has_decided = self.begin_retry(&job, known);
        if let Some(record) = record.filter(|_| has_decided) {
            self.comment(record, &job);
        }
    }

    fn record_its_state(&mut self, record: &JobRecord) {
        // Before 23.02 a job's environment does not tell its time limit, which matters to one that was still growing.
        let lacks_deadline =
            self.summary().evidence.as_ref().is_some_and(|evidence| evidence.deadline.is_none());
        let (stopped, time_limit_seconds) = (record.stopped(), record.time_limit_seconds);
        if stopped.is_some() && self.summary().stopped.is_none()
            || lacks_deadline && time_limit_seconds.is_some()
        {
            self.recording.timeline.add(Record::Job(JobFacts {
                stopped,
                time_limit_seconds,
                ..JobFacts::default()
            }));
            self.save_summary(FOR_THE_REPORT);
        }
    }

    /// A job that is to ask for more must know the partitions' bounds as they are now. Says whether they have changed.
    fn record_changed_bounds(&mut self, job: &JobReport) -> bool {
        let info = self.recording.info.clone();
        // Under a rate limit, a retry has better uses for its first calls.
        if info.retries() && self.recording.conf.has_rate_limit() {
            return false;
        }
        let deadline = self.by(FOR_THE_SUMMARY);
        let live = self.recording.slurm.ask(move |()| {
            let conf = (Instant::now() < deadline).then(|| controller::live_conf(deadline))?.ok()?;
            Some(site::of_job(&conf, info.partition.as_deref(), &info.header))
        });
        let Some(site) = live.by(deadline).flatten().filter(|live| *live != job.site()) else { return false };
        self.recording.timeline.add(Record::Job(JobFacts { site: Some(site), ..JobFacts::default() }));
        self.save_summary(FOR_THE_REPORT);
        true
    }

    /// Also says whether its files are kept. Without any, this step stands for the job.
    fn whole_job(&mut self, waits_for_steps: bool) -> (JobReport, bool) {
        let written = self.write_report(waits_for_steps, FOR_THE_REPORT);
        written.unwrap_or_else(|| (diagnosis::report(vec![self.summary().clone()], &|_| None), false))
    }

    /// Returns the whole job, and whether its files are kept.
    pub(super) fn write_report(&mut self, waits_for_steps: bool, deadline: u64) -> Option<(JobReport, bool)> {
        let job_folder = self.recording.destination.job_folder.clone();
        let attempt = self.recording.destination.attempt;
        let may_go = self.recording.info.settings.files == Keep::Oom && !self.must_keep_files;
        let is_worth_keeping = move |job: &JobReport| {
            !may_go
                || !is_by_default(job)
                || !job.figures.complete
                || job.figures.ran_out()
                || memprofile_report::retry::is_due(job)
        };
        let own = self.summary().clone();
        let patience = self.by(if waits_for_steps { FOR_OTHER_NODES } else { 0 });
        let last_round = self.by(FOR_THE_SUMMARY);
        self.on_disk(deadline, move |files| {
            if let Some(held) = files.held() {
                let of_steps = held.of_steps.iter().filter_map(|timeline| held::summary_of(timeline));
                let job = diagnosis::report(of_steps.chain([own.clone()]).collect(), &|_| None);
                if !is_worth_keeping(&job) {
                    return Ok((job, false));
                }
                files.release()?;
                files.put_summary(&own)?;
            }
            let folder = files.folder().ok_or(std::io::ErrorKind::NotFound)?;
            loop {
                let progress = Progress::of(folder, None);
                if !progress.unfinished.is_empty() && Instant::now() < patience {
                    std::thread::sleep(POLL);
                    continue;
                }
                let mut job = store::load_job_as_of(Path::new(&job_folder), None, attempt)
                    .map_err(std::io::Error::other)?;
                store::consult_siblings(&mut job, last_round.min(Instant::now() + FOR_SIBLINGS));
                if !is_worth_keeping(&job) {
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

    pub(super) fn comment(&mut self, record: Result<JobRecord, Failure>, job: &JobReport) {
        if !self.recording.info.settings.comment {
            return;
        }
        if let Err(why) =
            record.map_err(|why| why.to_string()).and_then(|record| self.set_comment(record, job))
        {
            self.recording
                .stderr
                .complain(Signal::SlurmFailed, format!("cannot set the job's comment: {why}"));
        }
    }

    fn takes_comment(&self, record: &JobRecord, is_by_default: bool) -> bool {
        // Workflow managers read their own comments back.
        let is_left_alone = is_by_default && has_users_text(&record.comment);
        let is_too_late = self.has_ended(record) && !self.recording.info.settings.late_comment;
        !is_left_alone && !record.is_from_scrontab && !is_too_late
    }

    fn has_ended(&self, record: &JobRecord) -> bool {
        record.state != State::Running && !record.is_requeued_after(self.summary().header.attempt)
    }

    fn set_comment(&mut self, mut record: JobRecord, job: &JobReport) -> Result<(), String> {
        if !self.takes_comment(&record, is_by_default(job)) {
            return Ok(());
        }
        let has_ended = self.has_ended(&record);
        if job.attempt > 1 && job.earlier_attempts.len() as u32 + 1 == job.attempt {
            record.comment = without_advice(&record.comment);
        }
        let (token, deadline) = (job.comment_token(), self.by(FOR_THE_COMMENT));
        let set = move |(): &mut ()| match has_ended {
            true => record.set_stored_comment(token, deadline),
            false => record.set_comment(token, deadline),
        };
        let answer = self.recording.slurm.ask(set).by(deadline + Duration::from_millis(100));
        answer.unwrap_or_else(|| Err("no answer in time".into()))
    }
}

/// Whether its advice may pass a bound. With `--cpus-per-task`, any rise over what was typed may need more CPUs.
fn is_bounded_by_the_site(job: &JobReport) -> bool {
    let is_rise =
        job.attempt > 1 || job.figures.suggested_mem_bytes > job.request.map(|request| request.total());
    job.figures.ran_out() || job.tasks.is_some() && is_rise
}

fn is_by_default(job: &JobReport) -> bool {
    job.parts().all(|part| part.details.header.by_default)
}
