//! A job's memory over time on each node, from the summaries' overviews alone.

use crate::summary::overlay::{Layer, each_stretch};
use crate::summary::{JobReport, NodeReport, NodeTotal};
use memprofile_core::units::Bytes;
use std::collections::HashMap;
use std::ops::RangeInclusive;

/// The job's time in equal spans.
#[derive(Clone, Copy)]
pub struct Grid {
    pub seconds: f64,
    pub spans: usize,
}

impl Grid {
    pub fn new(job: &JobReport, spans: usize) -> Self {
        Self { seconds: job.figures.elapsed_seconds.clamp(0.001, 1e12), spans }
    }

    pub fn span_at(self, t: f64) -> usize {
        ((t / self.seconds * self.spans as f64) as usize).min(self.spans - 1)
    }

    /// Without a span that the time only touches.
    pub fn spans_between(self, from: f64, to: f64) -> RangeInclusive<usize> {
        let margin = self.seconds / self.spans as f64 * 1e-3;
        let last = self.span_at(to - margin);
        self.span_at(from + margin).min(last)..=last
    }
}

/// The most that the job held in each span, for each of `job.nodes`.
pub fn of_each_node(job: &JobReport, grid: Grid) -> impl Iterator<Item = Vec<Bytes>> {
    let mut parts: HashMap<&str, Vec<&NodeReport>> = HashMap::new();
    for part in job.parts() {
        parts.entry(&part.node).or_default().push(part);
    }
    job.nodes.iter().map(move |node| {
        of_node(node, &parts.remove(node.node.as_str()).unwrap_or_default(), job.figures.started, grid)
    })
}

/// The most that any node held in each span.
pub fn of_hungriest(job: &JobReport, grid: Grid) -> Vec<Bytes> {
    let higher =
        |most: Vec<Bytes>, node: Vec<Bytes>| most.into_iter().zip(node).map(|(a, b)| a.max(b)).collect();
    of_each_node(job, grid).fold(vec![Bytes::ZERO; grid.spans], higher)
}

/// The maxima of two steps' spans need not have been at one time, so their sum is held to the peak.
pub fn of_layers(layers: &[Layer<Bytes>], peak: Bytes, grid: Grid) -> Vec<Bytes> {
    let mut curve = vec![Bytes::ZERO; grid.spans];
    each_stretch(layers, |from, to, running| {
        let level = running.iter().map(|(_, bytes)| *bytes).sum::<Bytes>().min(peak);
        for most in &mut curve[grid.spans_between(from, to)] {
            *most = level.max(*most);
        }
    });
    curve
}

fn of_node(node: &NodeTotal, parts: &[&NodeReport], job_started: f64, grid: Grid) -> Vec<Bytes> {
    let layers: Vec<_> = parts.iter().map(|part| part.details.overview_layer(job_started)).collect();
    let peak = node.peak.unwrap_or_default();
    let mut curve = of_layers(&layers, peak.bytes, grid);
    // What earlier steps left in tmpfs is in no step's overview.
    if curve.iter().all(|bytes| *bytes < peak.bytes) {
        curve[grid.span_at(peak.t)] = peak.bytes;
    }
    curve
}
