//! The data that the page's scripts draw. `scripts/common.js` declares the same shapes. Sizes are MiB.

use super::history::History;
use super::series::{self, Stacks, mib};
use crate::history::in_mib;
use crate::output;
use crate::summary::{Change, Comparison, GpuTotal, JobReport, NodeReport};
use crate::views::content::most_telling;
use crate::views::gpus;
use crate::views::node_curves::{self, Grid};
use crate::views::verdict::victim;
use crate::views::words::{clip, job_and_name};
use memprofile_core::records::OomEvent;
use memprofile_core::units::{Bytes, Pid, StepId};
use serde::Serialize;
use std::collections::{HashMap, HashSet};

/// With these, the numbers take at most 4 MB.
const MOST_NODES: usize = 1024;
const OVERVIEW_SPANS: usize = 160;
const MOST_DETAILED_NODES: usize = 24;
const DETAILED_NUMBERS_IN_ALL: usize = 280_000;
const MOST_SPANS: usize = 6000;
const DETAILED_KILLS_IN_ALL: usize = 512;
const MOST_KILLS_ON_A_NODE: usize = 64;
const MOST_GPUS_ON_A_NODE: usize = 16;
const SPANS_OF_A_CHANGE: usize = 600;
const MOST_MARKERS: usize = 200;
const MOST_JOBS: usize = 20_000;

#[derive(Serialize)]
pub struct JobCharts {
    seconds: f64,
    first_node: usize,
    nodes: Vec<Node>,
    marks: Vec<Marker>,
    pub code: Vec<super::code::Profile>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    peak: f32,
    peak_t: f64,
    limit: Option<f32>,
    overview: Vec<f32>,
    stacks: Option<Stacks>,
    kills: Vec<Kill>,
    steps: Vec<Marker>,
    gpus: Vec<Gpu>,
}

#[derive(Serialize)]
struct Gpu {
    name: String,
    held: String,
    total: Option<f32>,
    mib: Vec<f32>,
}

#[derive(Serialize)]
struct Marker {
    t: f64,
    seconds: f64,
    text: String,
}

#[derive(Serialize)]
struct Kill {
    t: f64,
    text: String,
    pid: Option<Pid>,
    mib: Option<f32>,
}

pub fn of_job(job: &JobReport) -> JobCharts {
    let started = job.figures.started;
    let mut by_node: HashMap<&str, Vec<&NodeReport>> = HashMap::new();
    job.parts().for_each(|part| by_node.entry(&part.node).or_default().push(part));
    let parts_on = |index: usize| by_node.get(job.nodes[index].node.as_str()).map_or(&[][..], Vec::as_slice);
    let peak = |index: usize| job.nodes[index].peak.unwrap_or_default();
    let importance = |index: &usize| {
        (parts_on(*index).iter().any(|part| !part.details.oom_events.is_empty()), peak(*index).bytes)
    };
    let all: Vec<usize> = (0..job.nodes.len()).collect();
    let chosen =
        |most| -> HashSet<usize> { most_telling(&all, most, importance).into_iter().copied().collect() };
    let (shown, detailed) = (chosen(MOST_NODES), chosen(MOST_DETAILED_NODES));

    let interval = job.parts().map(|part| part.details.header.interval_seconds).fold(1.0, f64::min).max(0.01);
    let spans = (job.figures.elapsed_seconds / interval * 4.0) as usize;
    let grid = Grid::new(job, spans.clamp(OVERVIEW_SPANS, MOST_SPANS));
    let progress = output::progress("Drawing", job.nodes.len());
    let overviews = progress.wrap_iter(node_curves::of_each_node(job, Grid::new(job, OVERVIEW_SPANS)));
    let node = |(index, overview): (usize, Vec<Bytes>)| {
        let (total, is_detailed) = (&job.nodes[index], detailed.contains(&index));
        let most_kills = if is_detailed { DETAILED_KILLS_IN_ALL / detailed.len() } else { 1 };
        let kills = first_kills(parts_on(index), most_kills.min(MOST_KILLS_ON_A_NODE));
        let parts = if is_detailed { parts_on(index) } else { &[] };
        let steps = parts.iter().filter(|part| parts.len() > 1 && part.details.header.step != StepId::Batch);
        let step = |part: &&NodeReport| Marker {
            t: part.figures.started - started,
            seconds: part.figures.elapsed_seconds,
            text: format!("step {}", part.details.header.step),
        };
        let kill = |kill: &&OomEvent| Kill {
            t: kill.time - started,
            text: clip(victim(kill), 60),
            pid: kill.pid,
            mib: kill.rss_bytes.map(mib),
        };
        let used_gpus = job.gpus.iter().filter(|gpu| is_detailed && gpu.was_used && gpu.node == total.node);
        let gpu = |gpu: &GpuTotal| Gpu {
            name: format!(
                "{} {}",
                clip(&gpu.name, 40),
                clip(&gpu.uuid, 48).chars().take(12).collect::<String>()
            ),
            held: gpu.peak_in_words().unwrap_or_default(),
            total: gpu.total_bytes.map(mib),
            mib: gpus::curve(gpu, Grid::new(job, OVERVIEW_SPANS)).into_iter().map(mib).collect(),
        };
        let most_numbers = DETAILED_NUMBERS_IN_ALL / detailed.len();
        Node {
            name: clip(&total.node, 40),
            peak: mib(peak(index).bytes),
            peak_t: peak(index).t,
            limit: total.limit_bytes.map(mib),
            overview: overview.into_iter().map(mib).collect(),
            stacks: History::read(job, parts, &kills)
                .map(|history| series::stacks(&history, peak(index).bytes, grid, most_numbers)),
            kills: kills.iter().filter(|kill| !kill.collateral).map(kill).collect(),
            steps: steps.take(MOST_MARKERS).map(step).collect(),
            gpus: used_gpus.take(MOST_GPUS_ON_A_NODE).map(gpu).collect(),
        }
    };
    let first = all.iter().copied().max_by_key(importance).unwrap_or_default();
    let marks = job.phases().into_iter().take(MOST_MARKERS);
    JobCharts {
        code: super::code::profiles(job),
        seconds: grid.seconds,
        first_node: shown.iter().filter(|index| **index < first).count(),
        nodes: overviews.enumerate().filter(|(index, _)| shown.contains(index)).map(node).collect(),
        marks: marks
            .map(|phase| Marker { t: phase.t, seconds: phase.seconds, text: clip(&phase.name, 40) })
            .collect(),
    }
}

/// The kernel's own choices come before those that only died with them.
fn first_kills<'a>(parts: &[&'a NodeReport], most: usize) -> Vec<&'a OomEvent> {
    let mut kills: Vec<&OomEvent> = parts.iter().flat_map(|part| &part.details.oom_events).collect();
    kills.sort_by(|a, b| a.collateral.cmp(&b.collateral).then(a.time.total_cmp(&b.time)));
    kills.truncate(most);
    kills
}

#[derive(Serialize)]
pub struct ChangeCharts {
    seconds: f64,
    pub curves: Vec<Curve>,
}

#[derive(Serialize)]
pub struct Curve {
    name: String,
    /// The shorter job's has fewer spans.
    mib: Vec<f32>,
}

pub fn of_change(change: &Change) -> ChangeCharts {
    let jobs = [("Before", &change.before), ("After", &change.after)];
    let seconds = jobs.iter().map(|(_, job)| Grid::new(job, 1).seconds).fold(0.0, f64::max);
    let grid = Grid { seconds, spans: SPANS_OF_A_CHANGE };
    let curve = |(when, job): (&str, &JobReport)| Curve {
        name: format!("{when}: job {}", job_and_name(job)),
        mib: node_curves::of_hungriest(job, grid)[..=grid.span_at(job.figures.elapsed_seconds)]
            .iter()
            .copied()
            .map(mib)
            .collect(),
    };
    ChangeCharts {
        seconds,
        curves: jobs.into_iter().filter(|(_, job)| !job.nodes.is_empty()).map(curve).collect(),
    }
}

#[derive(Serialize)]
pub struct JobPoint {
    id: String,
    peak: Option<f32>,
    limit: Option<f32>,
    ran_out: bool,
    input: Option<f64>,
    /// The usual peak for that input.
    fit: Option<f32>,
}

pub fn of_comparison(comparison: &Comparison) -> Vec<JobPoint> {
    let point = |job: &JobReport| JobPoint {
        id: clip(job.component.as_ref().unwrap_or(&job.job), 30),
        peak: job.figures.peak_bytes.map(mib),
        limit: job.figures.limit_bytes.map(mib),
        ran_out: job.figures.ran_out(),
        input: job.input_bytes.map(in_mib),
        fit: comparison.fit.as_ref().zip(job.input_bytes).map(|(fit, input)| fit.at(in_mib(input)) as f32),
    };
    most_telling(&comparison.jobs, MOST_JOBS, |job| (job.figures.ran_out(), job.figures.peak_bytes))
        .into_iter()
        .map(point)
        .collect()
}
