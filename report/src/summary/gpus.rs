//! The job's share of each GPU, from the steps that were on it. It is never part of the host's figures.

use super::overlay::{Layer, each_stretch};
use super::{JobReport, NodeSummary, RowSource};
use crate::finding::Kind;
use memprofile_core::records::{Gpu, Process, Row};
use memprofile_core::stored;
use memprofile_core::units::{Bytes, Pid};
use std::collections::HashMap;

stored! {
    /// A GPU or MIG instance that the job was given or used.
    pub struct GpuTotal {
        pub node: String,
        pub uuid: String,
        pub name: String,
        /// The most that the job's own processes were seen to hold on it together. Null where the driver gave no figure.
        pub peak_bytes: Option<Bytes>,
        /// The device's size.
        pub total_bytes: Option<Bytes>,
        /// Whether a figure was missing at some time, so that the peak may have been higher.
        pub has_gaps: bool,
        /// Whether a process of the job was seen on it.
        pub was_used: bool,
        /// What each step held on it over time.
        #[serde(skip)]
        pub layers: Vec<Layer<Bytes>>,
    }
}

impl GpuTotal {
    /// `31 GiB of 80 GiB`.
    pub fn peak_in_words(&self) -> Option<String> {
        let of_total = self.total_bytes.map_or_else(String::new, |total| format!(" of {total}"));
        Some(format!("{}{}{of_total}", if self.has_gaps { "at least " } else { "" }, self.peak_bytes?))
    }
}

impl NodeSummary {
    pub fn gpu_devices(&self) -> &[Gpu] {
        self.gpus.as_ref().map_or(&[], |gpus| &gpus.devices)
    }

    /// On all devices together.
    pub fn gpu_peak_of(&self, pid: Pid) -> Option<Bytes> {
        self.gpus.as_ref()?.processes.iter().find(|(known, _)| *known == pid).map(|(_, bytes)| *bytes)
    }

    /// What earns a process its place among the largest: one that fills a GPU may be small on the host.
    pub fn weight_of(&self, process: &Process) -> Bytes {
        process.peak_bytes.max(self.gpu_peak_of(process.pid).unwrap_or_default())
    }
}

impl JobReport {
    /// The one on which the job held most.
    pub fn fullest_gpu(&self) -> Option<&GpuTotal> {
        self.gpus.iter().rev().max_by_key(|gpu| (gpu.peak_bytes.unwrap_or_default(), gpu.was_used))
    }

    pub fn has_run_out_on_a_gpu(&self) -> bool {
        self.diagnosis.iter().any(|finding| finding.kind == Kind::GpuOutOfMemory)
    }

    pub(super) fn total_the_gpus(&self, rows: RowSource) -> Vec<GpuTotal> {
        let (mut places, mut steps_on) = (HashMap::new(), Vec::<Vec<(&NodeSummary, usize)>>::new());
        for summary in self.parts().map(|part| &part.details) {
            for (index, gpu) in summary.gpu_devices().iter().enumerate() {
                let place = *places.entry((&summary.header.node, &gpu.uuid)).or_insert(steps_on.len());
                steps_on.resize(steps_on.len().max(place + 1), Vec::new());
                steps_on[place].push((summary, index));
            }
        }
        steps_on.iter().map(|steps| total(steps, self.figures.started, rows)).collect()
    }
}

/// Each step comes with the device's index among its own.
fn total(steps: &[(&NodeSummary, usize)], job_started: f64, rows: RowSource) -> GpuTotal {
    let views = steps.iter().map(|(summary, index)| &summary.gpu_devices()[*index]);
    let (summary, index) = steps[0];
    let first = &summary.gpu_devices()[index];
    let mut users = steps.to_vec();
    users.retain(|(summary, index)| summary.gpu_devices()[*index].was_used);
    let mut peak_bytes = views.clone().filter_map(|gpu| gpu.peak_bytes).max();
    if super::node_peak::overlap(&users.iter().map(|(summary, _)| *summary).collect::<Vec<_>>()) {
        // Overviews are too coarse to say what was held at one time.
        let layer = |(summary, index): &(&NodeSummary, usize)| {
            let held =
                |row: &Row| (row.t, row.gpus.as_ref().and_then(|it| it.on(*index)).unwrap_or_default());
            let values = rows(summary)?.iter().map(held).collect();
            Some(Layer { began: summary.header.started - job_started, values })
        };
        let mut together = Bytes::ZERO;
        each_stretch(&users.iter().filter_map(layer).collect::<Vec<_>>(), |_, _, running| {
            together = together.max(running.iter().map(|(_, bytes)| *bytes).sum());
        });
        peak_bytes = peak_bytes.map(|peak| peak.max(together.min(first.total_bytes.unwrap_or(together))));
    }
    let has_gaps = views.clone().any(|gpu| gpu.has_gaps);
    let overview = |(summary, index): &(&NodeSummary, usize)| {
        Some(summary.layer_of(summary.gpu_overviews.get(*index)?, job_started))
    };
    GpuTotal {
        node: summary.header.node.clone(),
        uuid: first.uuid.clone(),
        name: first.name.clone(),
        peak_bytes: peak_bytes.filter(|peak| *peak > Bytes::ZERO || !has_gaps),
        total_bytes: views.clone().find_map(|gpu| gpu.total_bytes),
        has_gaps,
        was_used: !users.is_empty(),
        layers: users.iter().filter_map(overview).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use memprofile_core::records::{GpuRow, Gpus};
    use memprofile_core::units::StepId;

    /// Each step runs for 2 s, and holds 100 MiB in the first and 10 in the second.
    fn peak_of_steps_from(starts: &[f64]) -> Option<u64> {
        let gpu = Gpu { peak_bytes: Some(Bytes::mib(100)), was_used: true, ..Gpu::default() };
        let step = |(started, number): (&f64, u32)| {
            let gpus = Some(Gpus { devices: vec![gpu.clone()], ..Gpus::default() });
            let mut summary = NodeSummary { gpus, ..NodeSummary::default() };
            summary.header.step = StepId::Srun(number);
            summary.header.started = *started;
            summary.totals.t = 2.0;
            summary
        };
        let row = |(t, mib)| {
            let gpus = Some(Box::new(GpuRow { bytes: vec![Some(Bytes::mib(mib))], top: Vec::new() }));
            Row { t, gpus, ..Row::default() }
        };
        let job = JobReport::new(starts.iter().zip(0..).map(step).collect(), &|_| {
            Some([(1.0, 100), (2.0, 10)].map(row).into())
        });
        assert_eq!(job.gpus.len(), 1);
        job.gpu_peak_bytes.map(Bytes::whole_mib)
    }

    #[test]
    fn steps_on_one_gpu_add_up_only_as_far_as_they_held_it_at_one_time() {
        assert_eq!(
            [[0.0, 5.0], [0.0, 1.0], [0.0, 0.5]].map(|it| peak_of_steps_from(&it)),
            [100, 110, 200].map(Some)
        );
    }
}
