//! What a job's report takes from the attempts before a requeue.

use super::{Attempt, JobReport};
use crate::advice::Suggestion;

impl JobReport {
    /// What to request must also cover what earlier attempts needed, unless this one has shown how much that was.
    pub fn add_earlier_attempts(&mut self, earlier: Vec<JobReport>) {
        let open = earlier.iter().filter(|attempt| !self.figures.shows_the_need_of(&attempt.figures));
        let all = open.chain([&*self]).filter_map(|attempt| attempt.figures.suggestion);
        self.figures.suggest(Suggestion::covering(all));
        if let Some(first) = earlier.first() {
            self.take_inputs_of(first);
        }
        self.retried_oom_kills =
            earlier.iter().filter_map(|job| job.figures.oom_kills).fold(0, u64::saturating_add);
        self.earlier_attempts = earlier
            .into_iter()
            .map(|job| Attempt { attempt: job.attempt, figures: job.figures, retry: job.retry })
            .collect();
    }
}
