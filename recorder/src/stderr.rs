//! Lines on the job's stderr, which may be a file on a full or hung filesystem.

use crate::worker::Worker;
use memprofile_core::sampler::Signal;
use memprofile_report::output;
use std::time::Instant;

pub struct JobStderr {
    /// Its state is whether a write has failed.
    worker: Worker<bool>,
    problems: Vec<Signal>,
    /// Problems are the same on every node and in every step, so most recorders keep theirs for slurmd's log.
    tells_of_problems: bool,
}

impl JobStderr {
    pub fn new(tells_of_problems: bool) -> Self {
        Self { worker: Worker::sharing(|| false), problems: Vec::new(), tells_of_problems }
    }

    pub fn say(&mut self, line: String) {
        self.worker.post(move |has_failed| *has_failed |= output::try_warn(&line).is_err());
    }

    /// Once for each kind.
    pub fn complain(&mut self, kind: Signal, line: String) {
        if !self.problems.contains(&kind) {
            self.problems.push(kind);
            if self.tells_of_problems {
                self.say(line);
            }
        }
    }

    pub fn tell_of_later_problems(&mut self) {
        self.tells_of_problems |= self.problems.is_empty();
    }

    /// The problems that the user has not been told of.
    pub fn finish(&mut self, deadline: Instant) -> Vec<Signal> {
        if self.problems.is_empty() {
            self.worker.is_idle_by(deadline);
        } else if self.tells_of_problems
            && self.worker.ask(|has_failed| *has_failed).by(deadline) == Some(false)
        {
            self.problems.clear();
        }
        self.problems.clone()
    }
}
