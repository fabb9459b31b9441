//! `--mem-profile-oom=retry` at the script's end. The calls run on a thread of their own, and may outlast the step.

use super::{Ending, FOR_STDERR, FOR_THE_RETRY};
use crate::controller::JobRecord;
use crate::retry::{self, Requeue};
use crate::wording;
use crate::worker::Worker;
use memprofile_core::records::layout::attempt_folder;
use memprofile_core::records::{Record, Retry};
use memprofile_report::summary::JobReport;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Instant;

pub struct Retrying {
    /// What became of the job. Another follows if Slurm turns out not to give the memory.
    outcomes: Receiver<Retry>,
    /// Until it has its comment.
    job: Option<JobReport>,
}

impl Ending {
    /// Says whether the job's fate is known, so that its comment can be set now.
    pub(super) fn begin_retry(&mut self, job: &JobReport, record: Option<JobRecord>) -> bool {
        let info = self.recording.info.clone();
        if !info.retries() || !memprofile_report::retry::is_due(job) {
            return true;
        }
        let (sender, outcomes) = mpsc::channel();
        let (report, conf) = (job.clone(), self.recording.conf.clone());
        Worker::isolated(|| ()).post(move |()| {
            let requeue = Requeue::new(&report, &conf, info.retry_max);
            retry::at_its_end(requeue, record, info.settings.retries, &|outcome| drop(sender.send(outcome)));
        });
        let first =
            outcomes.recv_timeout(self.by(FOR_THE_RETRY).saturating_duration_since(Instant::now())).ok();
        let has_decided = first.is_some();
        if let Some(outcome) = first {
            self.announce_retry(outcome);
        }
        self.retrying = match outcomes.try_recv() {
            Err(TryRecvError::Disconnected) => None,
            next => {
                if let Ok(outcome) = next {
                    self.announce_retry(outcome);
                }
                Some(Retrying { outcomes, job: (!has_decided).then(|| job.clone()) })
            }
        };
        has_decided
    }

    /// After the step's end. The calls have their deadlines, and root ends this process if anything else hangs.
    pub(super) fn see_the_retry_through(&mut self) {
        let Some(Retrying { outcomes, mut job }) = self.retrying.take() else { return };
        for outcome in outcomes {
            self.began = Instant::now();
            self.has_files = self.recording.disk.is_some();
            self.record_retry(outcome.clone());
            // The job's output and its comment now belong to that attempt.
            if self.has_next_attempt_begun() {
                continue;
            }
            self.recording.stderr.say(wording::retry(&outcome));
            if let Some(job) = job.take().filter(|_| self.recording.info.settings.comment) {
                let record = JobRecord::ask(&job.job, Instant::now() + retry::FOR_A_CALL);
                self.began = Instant::now();
                self.comment(record, &job);
            }
            self.wait_for_workers();
        }
    }

    fn has_next_attempt_begun(&mut self) -> bool {
        let destination = &self.recording.destination;
        let next = attempt_folder(destination.job_folder.as_ref(), destination.attempt + 1);
        self.on_disk(FOR_STDERR, move |_| Ok(next.exists())) == Some(true)
    }

    fn announce_retry(&mut self, retry: Retry) {
        self.recording.stderr.say(wording::retry(&retry));
        self.record_retry(retry);
    }

    fn record_retry(&mut self, retry: Retry) {
        self.recording.timeline.add(Record::Retry(retry));
        self.save_summary(FOR_STDERR);
        self.write_report(false, FOR_STDERR);
    }
}
