//! The phases that `memprofile mark` began, over all of a job's steps and nodes.

use super::{JobReport, Phase};
use memprofile_core::units::StepId;
use std::collections::BTreeMap;

impl JobReport {
    /// All marked phases, timed from the job's start. A batch script's phase includes the steps that ran in it.
    pub fn phases(&self) -> Vec<Phase> {
        let mut phases: Vec<Phase> = Vec::new();
        let mut earlier_in_step = BTreeMap::new();
        for part in self.parts() {
            let header = &part.details.header;
            for (position, phase) in part.details.phases.iter().enumerate() {
                let began = header.started + phase.t;
                let mut peak_bytes = phase.peak_bytes;
                if header.step == StepId::Batch {
                    let steps = self.parts().filter(|other| other.details.header.step != StepId::Batch);
                    let held = steps.map(|other| other.details.most_between(began, began + phase.seconds));
                    peak_bytes = held.fold(peak_bytes, Option::max);
                }
                // Every node of a parallel step marks the same phases.
                let index =
                    *earlier_in_step.entry((header.step, position, &phase.name)).or_insert(phases.len());
                match phases.get_mut(index) {
                    Some(same) => same.peak_bytes = same.peak_bytes.max(peak_bytes),
                    None => {
                        phases.push(Phase { t: began - self.figures.started, peak_bytes, ..phase.clone() })
                    }
                }
            }
        }
        phases.sort_by(|a, b| a.t.total_cmp(&b.t));
        phases
    }
}
