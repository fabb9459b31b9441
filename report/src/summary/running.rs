//! Tells a job that runs from one whose end was never recorded.

use super::JobReport;
use memprofile_core::units::StepId;

/// A running step writes every few seconds.
const SECONDS_UNTIL_STALE: f64 = 30.0;

impl JobReport {
    /// Sets `running` on each step and node that has not ended and was heard of lately, and on the job.
    pub fn mark_running(&mut self, unix_now: f64) {
        let script_has_ended =
            self.steps.iter().any(|step| step.step == StepId::Batch && step.figures.complete);
        for step in &mut self.steps {
            for part in &mut step.nodes {
                // A node's clock may be a little ahead of the reader's.
                let is_fresh = (unix_now - part.details.ended()).abs() <= SECONDS_UNTIL_STALE;
                part.figures.running =
                    is_fresh && !part.figures.complete && !part.details.lost && !script_has_ended;
            }
            step.figures.running = step.nodes.iter().any(|part| part.figures.running);
        }
        self.figures.running = self.steps.iter().any(|step| step.figures.running);
    }
}
