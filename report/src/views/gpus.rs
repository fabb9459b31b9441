//! GPU memory in a report: the opening line, the table of devices, and each device's curve.

use super::content::{Cell, Fact, Section, Table, most_telling};
use super::node_curves::{self, Grid};
use super::words::{clip, percent};
use crate::summary::{GpuTotal, JobReport};
use memprofile_core::units::Bytes;

pub fn opening(job: &JobReport) -> Option<Fact> {
    let Some(gpu) = job.fullest_gpu() else {
        return Some(Fact::new("GPU", job.gpu_peak_bytes?.to_string()).aside("not part of --mem"));
    };
    let text = match gpu.peak_in_words() {
        None if gpu.was_used => "used, but the driver did not say how much".to_owned(),
        None => "not measured".to_owned(),
        Some(_) if !gpu.was_used && job.gpus.iter().any(|gpu| gpu.has_gaps) => "not measured".to_owned(),
        Some(_) if !gpu.was_used => "no process of the job was seen there".to_owned(),
        Some(peak) => peak,
    };
    let which = match job.gpus.len() {
        1 => clip(&gpu.name, 40),
        count if gpu.was_used => format!("{}, the fullest of {count}", clip(&gpu.name, 40)),
        count => format!("{}, one of {count}", clip(&gpu.name, 40)),
    };
    Some(Fact::new("GPU", text).aside(if gpu.was_used {
        format!("{which}; not part of --mem")
    } else {
        which
    }))
}

pub fn section(job: &JobReport, most_rows: usize) -> Option<Section> {
    let row = |gpu: &GpuTotal| {
        let share = gpu.peak_bytes.zip(gpu.total_bytes).map(|(peak, total)| peak.fraction_of(total));
        [
            Cell::text(&gpu.name),
            if job.nodes.len() > 1 { Cell::text(&gpu.node) } else { Cell::default() },
            match gpu.peak_bytes {
                Some(peak) if gpu.has_gaps => Cell::number(peak.0 as f64, format!(">= {peak}")),
                Some(peak) => Cell::size(peak),
                None => Cell::text("unknown"),
            },
            Cell::size(gpu.total_bytes),
            share.map_or_else(Cell::default, |share| Cell::number(share, percent(share))),
            Cell::code(&gpu.uuid),
        ]
    };
    let shown = most_telling(&job.gpus, most_rows, |gpu| gpu.peak_bytes).into_iter().map(row);
    let table = Table::new(["Device", "Node", "Peak", "Total", "Share", "UUID"], shown)
        .explaining(&[("Peak", "this job's own, with what its framework set aside and did not use")]);
    Section::new("GPUs", [table.out_of(job.gpus.len(), "the fullest")])
}

/// The most that the job held on it in each span.
pub fn curve(gpu: &GpuTotal, grid: Grid) -> Vec<Bytes> {
    node_curves::of_layers(&gpu.layers, gpu.peak_bytes.unwrap_or_default(), grid)
}
