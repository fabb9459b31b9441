//! The elements of one array: those that have finished tell what those that ran out need.

use super::{History, form_of, runs_of};
use crate::advice::Basis;
use crate::summary::{JobReport, leave_out_shared_inputs};
use memprofile_core::text::count;

pub struct Elements(History);

impl Elements {
    pub fn of(jobs: &[JobReport]) -> Self {
        let mut runs = runs_of(jobs);
        runs.retain(|run| run.ending == super::Ending::Fitted);
        Self(History::of(&runs))
    }

    /// Replaces the step up after a kill, where the size of the input explains that kill.
    pub fn predict(&self, job: &mut JobReport) {
        let Some((fit, input)) = self.0.fit().zip(job.input_bytes) else { return };
        let Some((own, too_little)) = job.figures.suggestion.zip(job.figures.too_little()) else { return };
        let Some(answer) = self.0.answer(form_of(job), Some(input)) else { return };
        let predicted = answer.suggestion;
        let is_plain_kill = own.grounds.basis == Basis::Kill && job.step_that_ran_out_of_its_own().is_none();
        if is_plain_kill && predicted.per_node >= too_little.times(1.2) || predicted.per_node > own.per_node {
            job.figures.suggest(Some(predicted));
            let elements = count(fit.runs() as u64, "element");
            job.prediction = Some(format!(
                "Its input is {input}, and the {elements} that finished needed {}.",
                fit.in_words()
            ));
        }
    }
}

/// For each array among the jobs, whose elements stand together.
pub fn size_elements(jobs: &mut [JobReport]) {
    for elements in
        jobs.chunk_by_mut(|a, b| a.array().is_some() && a.array() == b.array()).filter(|it| it.len() > 1)
    {
        leave_out_shared_inputs(elements);
        let finished = Elements::of(&*elements);
        elements.iter_mut().filter(|job| job.figures.ran_out()).for_each(|job| finished.predict(job));
    }
}
