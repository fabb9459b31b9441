//! Lines on the job's stderr, which may be a file on a full or hung filesystem.

use crate::worker::Worker;
use memprofile_report::output;
use memprofile_slurm::{Failure, Outcome};

/// It has a thread once something has been said.
#[derive(Default)]
pub struct JobStderr(Option<Worker<Outcome<()>>>);

impl JobStderr {
    pub fn say(&mut self, line: String) {
        self.0.get_or_insert_with(|| Worker::sharing(|| Ok(()))).post(move |outcome| {
            if let Err(why) = output::try_warn(&line) {
                *outcome = Err(Failure::refused(why.to_string()));
            }
        });
    }

    pub fn when_written(&mut self, then: impl FnOnce(Outcome<()>) + Send + 'static) {
        match &mut self.0 {
            Some(worker) => worker.post(|outcome| then(outcome.clone())),
            None => then(Ok(())),
        }
    }
}
