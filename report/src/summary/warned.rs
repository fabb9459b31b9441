//! Whether `--mem-profile-signal` is what ended a job.

use super::{EndReason, JobReport, NodeReport};
use memprofile_core::records::Warning;

/// A job has a minute to stop, and besides that the time to write out its memory at this rate.
const SECONDS_TO_STOP: f64 = 60.0;
const MIB_A_SECOND: f64 = 100.0;

impl JobReport {
    pub fn warning(&self) -> Option<(&NodeReport, &Warning)> {
        self.parts().find_map(|part| Some((part, part.details.warning.as_ref()?)))
    }

    /// A program may exit 0 after its checkpoint, so the time decides. Later than that, it has gone on with its work.
    pub(super) fn take_warning(&mut self) {
        let Some((part, warning)) = self.warning() else { return };
        let patience = SECONDS_TO_STOP + warning.limit_bytes.whole_mib() as f64 / MIB_A_SECOND;
        let deadline = part.details.header.started + warning.t + patience;
        let has_job_ended = self.figures.started + self.figures.elapsed_seconds <= deadline
            && self.steps.first().is_some_and(|step| step.figures.complete);
        let has_step_failed = part.details.ended() <= deadline && part.figures.exit_code > Some(0);
        let is_ended_by_slurm = matches!(self.figures.end_reason, EndReason::Cancelled | EndReason::Timeout);
        if self.figures.ran_out() || is_ended_by_slurm || !(has_job_ended || has_step_failed) {
            return;
        }
        self.figures.stopped_at_warning = true;
        for step in &mut self.steps {
            for part in step.nodes.iter_mut().filter(|part| part.details.warning.is_some()) {
                part.figures.stopped_at_warning = true;
                step.figures.stopped_at_warning = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnosis::case::Case;
    use memprofile_core::records::Stop;
    use memprofile_core::units::Bytes;

    fn warned(seconds_before_its_end: f64) -> Case {
        Case::holding(370, 400).with(|summary| {
            summary.totals.t = 1000.0;
            let t = 1000.0 - seconds_before_its_end;
            summary.warning = Some(Warning { t, limit_bytes: Bytes::mib(400), ..Warning::default() });
        })
    }

    #[test]
    fn a_job_that_stops_soon_after_its_warning_has_run_out_and_one_that_goes_on_has_not() {
        assert_eq!(warned(5.0).option(), "--mem=600M");
        assert!(crate::retry::is_due(&warned(5.0).report()));
        assert!(!warned(500.0).report().figures.ran_out());
        assert!(!warned(5.0).stopped(Stop::Cancelled).report().figures.ran_out());
    }
}
