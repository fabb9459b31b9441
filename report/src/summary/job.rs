//! Merges the summaries of one attempt of one job.

use super::overlay::{Layer, each_stretch};
use super::{EndReason, Figures, Fingerprint, Focus, GpuTotal, NodeSummary, Phase};
use crate::advice::{Outcome, Shortage, Suggestion, Tasks};
use crate::finding::Finding;
use memprofile_core::records::{CodeLine, Conclusion, FORMAT, Input, Peak, Per, Request, Retry, Row, Stop};
use memprofile_core::seen::Seen;
use memprofile_core::units::{Bytes, StepId};
use memprofile_core::{stored, words};
use memprofile_slurm::comment::Token;
use std::collections::{BTreeMap, BTreeSet};

/// Counters of one job's cgroup and of its only step differ by this much without meaning anything.
pub const NOISE: Bytes = Bytes::mib(8);

stored! {
    /// `memprofile report --json` for one job.
    pub struct JobReport {
        pub format: u32,
        pub source: Source,
        pub job: String,
        pub component: Option<String>,
        pub job_name: Option<String>,
        pub cluster: Option<String>,
        /// Of the first process that was killed, or else of the largest.
        pub command: Option<String>,
        pub attempt: u32,
        /// The size of `inputs`, or what `--mem-profile-input` stated. Null where that is not known.
        pub input_bytes: Option<Bytes>,
        /// The files that its commands named, without software, outputs and what its array's elements all read.
        pub inputs: Vec<Input>,
        #[serde(skip)]
        pub is_input_stated: bool,
        #[serde(skip)]
        pub fingerprints: Vec<Fingerprint>,
        /// The hashes of the files that were left out because other runs read them too, the largest first.
        #[serde(skip)]
        pub shared_files: Vec<u32>,
        /// What the finished elements of its array say of its need.
        #[serde(skip)]
        pub prediction: Option<String>,
        #[serde(flatten)]
        pub figures: Figures,
        /// The most important first.
        pub diagnosis: Vec<Finding>,
        /// Where the peak was.
        pub peak_node: Option<String>,
        /// What was allocated on that node.
        pub request: Option<Request>,
        #[serde(skip)]
        pub tasks: Option<Tasks>,
        pub nodes_allocated: u32,
        /// The whole job on each node that was seen.
        pub nodes: Vec<NodeTotal>,
        pub steps: Vec<StepReport>,
        /// What each line held at the peak, at the first kill or at `--at`, the largest first. The row with a null file is what
        /// could not be attributed. Empty if code was not sampled.
        pub code: Vec<CodeLine>,
        #[serde(skip)]
        pub focus: Focus,
        pub gpus: Vec<GpuTotal>,
        /// The most that the job held on any one of them.
        pub gpu_peak_bytes: Option<Bytes>,
        /// The attempts before a requeue.
        pub earlier_attempts: Vec<Attempt>,
        /// The kills in those attempts. `oom_kills` has this attempt's.
        pub retried_oom_kills: u64,
        /// Null unless a retry was asked for, and memory ran out.
        pub retry: Option<Retry>,
        pub output_file: Option<String>,
        pub folder: Option<String>,
        /// Files that were damaged or missing.
        pub warnings: Vec<String>,
    }

    pub struct StepReport {
        pub step: StepId,
        #[serde(flatten)]
        pub figures: Figures,
        pub nodes_allocated: u32,
        pub nodes: Vec<NodeReport>,
    }

    pub struct NodeReport {
        pub node: String,
        #[serde(flatten)]
        pub figures: Figures,
        /// The summary file.
        pub details: NodeSummary,
    }

    pub struct NodeTotal {
        pub node: String,
        /// Its `t` is seconds since the job's `started`.
        pub peak: Option<Peak>,
        pub limit_bytes: Option<Bytes>,
        #[serde(skip)]
        pub outcome: Outcome,
    }

    pub struct Attempt {
        pub attempt: u32,
        #[serde(flatten)]
        pub figures: Figures,
        pub retry: Option<Retry>,
    }
}

words! {
    /// What a report was made from.
    #[derive(Default)]
    #[schemars(rename = "ReportSource")]
    pub enum Source {
        #[default]
        Files,
        /// Only accounting knew the job.
        Comment,
    }
}

/// Gives a summary's rows. It is asked only where steps overlapped on a node that has no job cgroup.
pub type RowSource<'a> = &'a dyn Fn(&NodeSummary) -> Option<Vec<Row>>;

impl JobReport {
    /// The id of its array, and its index there.
    pub fn element(&self) -> Option<(&str, &str)> {
        self.job.split_once('_')
    }

    pub fn array(&self) -> Option<&str> {
        Some(self.element()?.0)
    }

    /// Without a diagnosis or suggestions, which `diagnosis::report` adds.
    pub fn new(mut summaries: Vec<NodeSummary>, rows: RowSource) -> Self {
        summaries.sort_by_cached_key(|summary| (summary.header.step, node_order(&summary.header.node)));
        let stop = summaries.iter().filter_map(|summary| Some((summary.stopped?, summary.ended()))).next();
        let mut steps: Vec<StepReport> = Vec::new();
        for summary in summaries {
            // Only one step asks Slurm. Its answer covers those that a signal ended at the same time or later.
            let ended_with_job = |(_, when): &(Stop, f64)| match summary.signal {
                Some(_) => summary.ended() > when - 40.0,
                None => summary.ended() > *when,
            };
            let stopped = summary.stopped.or(stop.filter(ended_with_job).map(|(stop, _)| stop));
            if steps.last().is_none_or(|step| step.step != summary.header.step) {
                let (step, nodes_allocated) = (summary.header.step, summary.header.step_nodes);
                steps.push(StepReport { step, nodes_allocated, ..StepReport::default() });
            }
            let (node, figures) = (summary.header.node.clone(), Figures::of_node(&summary, stopped));
            if let Some(step) = steps.last_mut() {
                step.nodes.push(NodeReport { node, figures, details: summary });
            }
        }

        let mut warnings = Vec::new();
        for step in &mut steps {
            step.figures = Figures::merged(step.nodes.iter().map(|node| &node.figures));
            if step.nodes.len() < step.nodes_allocated as usize {
                step.figures.mark_incomplete();
                let (seen, all) = (step.nodes.len(), step.nodes_allocated);
                warnings.push(format!(
                    "step {0} has files ({0}.NODE.jsonl) from {seen} of its {all} nodes",
                    step.step
                ));
            }
        }

        let figures = Figures::merged(steps.iter().map(|step| &step.figures));
        let mut job = Self { format: FORMAT, figures, steps, warnings, ..Self::default() };
        job.take_identity();
        job.take_inputs();
        job.take_warning();
        job.take_ending();
        let retry = job.parts().find_map(|part| part.details.retry.clone());
        job.retry = retry;
        job.total_the_nodes(rows);
        job.take_word_of_a_kill();
        job.gpus = job.total_the_gpus(rows);
        job.gpu_peak_bytes = job.fullest_gpu().and_then(|gpu| gpu.peak_bytes);
        job.command = job.main_command();
        job.resolve_code(&[]);
        job
    }

    /// Every step on every node.
    pub fn parts(&self) -> impl Iterator<Item = &NodeReport> + Clone {
        self.steps.iter().flat_map(|step| &step.nodes)
    }

    /// The step and node to tell the story by: that of the first kill, or else the hungriest.
    pub fn main_part(&self) -> Option<&NodeReport> {
        let kill = self.figures.oom_events.first();
        let killed = self.parts().find(|part| {
            kill.is_some_and(|kill| kill.node == part.node && kill.step == part.details.header.step)
        });
        let on_peak_node =
            self.parts().filter(|part| self.peak_node.as_ref().is_none_or(|node| *node == part.node));
        killed.or_else(|| on_peak_node.max_by_key(|part| part.figures.peak_bytes))
    }

    fn main_command(&self) -> Option<String> {
        let of_victim = self.figures.oom_events.first().and_then(|kill| kill.command.as_ref());
        let of_largest = self.main_part()?.details.processes.iter().filter_map(|it| it.command.as_ref());
        // Slurm's copy of the script has another path in each job.
        of_victim.into_iter().chain(of_largest).find(|command| !command.contains("/slurm_script")).cloned()
    }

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

    /// Without those that were lost: given up, or without an end in a step that other nodes have ended.
    pub fn nodes_seen(&self) -> u32 {
        let lost = self.steps.iter().flat_map(|step| {
            let has_ended = step.nodes.iter().any(|part| part.figures.complete);
            step.nodes.iter().filter(move |part| part.details.lost || has_ended && !part.figures.complete)
        });
        (self.nodes.len() - lost.map(|part| &part.node).collect::<BTreeSet<_>>().len()) as u32
    }

    pub fn conclusion(&self) -> Conclusion {
        Conclusion {
            end_reason: self.figures.end_reason,
            cause: self.diagnosis.first().map(|finding| finding.kind),
            suggestion: self.figures.suggested_mem_bytes,
            input: self.input_bytes,
        }
    }

    pub fn comment_token(&self) -> Token {
        // sbatch refuses --mem beside a script's --mem-per-cpu, so the form matters where the user chose one.
        let is_chosen = self.request.is_some_and(|request| !request.site_default);
        let in_form = self.figures.suggestion.filter(|it| is_chosen && it.per != Per::Node);
        let (mut seen, all) = (self.nodes_seen(), self.nodes_allocated);
        // `oom` must keep the earlier attempts' kills, so only `nodes` can say that this attempt's are not known.
        if self.retried_oom_kills > 0 && matches!(self.kills(), Seen::AtLeast(0) | Seen::Nothing) {
            seen = seen.min(all.saturating_sub(1));
        }
        let attempts = self.earlier_attempts.iter().map(|attempt| &attempt.figures).chain([&self.figures]);
        let kills = attempts.clone().map(Figures::kills);
        let counted = kills.clone().filter_map(Seen::at_least).fold(0, u64::saturating_add);
        Token {
            peak: attempts.filter_map(|figures| figures.peak().at_least()).max(),
            limit: self.figures.limit_bytes,
            oom_kills: (counted > 0 || kills.clone().all(|kills| kills.is_all())).then_some(counted),
            suggestion: self.figures.suggested_mem_bytes,
            nodes: (seen < all).then_some((seen, all)),
            suggestion_each: in_form.map(|suggestion| (suggestion.per, suggestion.each)),
            earlier_oom_kills: Some(self.retried_oom_kills).filter(|kills| *kills > 0),
            tasks: self.tasks.filter(|_| in_form.is_none() && self.site().max_per_cpu_bytes.is_some()),
            gpu: self.gpu_peak_bytes,
            input: self.input_bytes,
            is_input_stated: self.is_input_stated,
            files: std::array::from_fn(|place| {
                self.fingerprints.get(place).copied().filter(|_| self.input_bytes.is_some())
            }),
            shared_files: std::array::from_fn(|place| self.shared_files.get(place).copied()),
            cause: self.diagnosis.first().map(|finding| finding.kind),
        }
    }

    /// Unix time at which the job's time limit ends.
    pub fn deadline(&self) -> Option<f64> {
        let told = self.parts().find_map(|part| part.details.evidence.as_ref()?.deadline);
        told.or_else(|| {
            Some(self.figures.started + self.parts().find_map(|part| part.details.time_limit_seconds)?)
        })
    }

    fn take_identity(&mut self) {
        let headers = self.steps.iter().flat_map(|step| &step.nodes).map(|part| &part.details.header);
        self.nodes_allocated = headers.clone().map(|header| header.job_nodes).max().unwrap_or_default();
        self.output_file = headers.clone().find_map(|header| header.output_file.clone());
        self.tasks = headers.clone().find_map(|header| {
            Some(Tasks { count: header.asked.tasks?, cpus_each: header.asked.cpus_per_task })
        });
        if let Some(first) = headers.clone().next() {
            self.job = first.job.clone();
            self.component = first.component.clone();
            self.attempt = first.attempt;
            self.job_name = first.job_name.clone();
            self.cluster = first.cluster.clone();
        }
    }

    /// A job ends as its batch script did, or else as its last step did.
    fn take_ending(&mut self) {
        let ended = |step: &StepReport| step.figures.started + step.figures.elapsed_seconds;
        let batch = self.steps.iter().find(|step| step.step == StepId::Batch);
        let Some(last) = batch.or(self.steps.iter().max_by(|a, b| ended(a).total_cmp(&ended(b)))) else {
            return;
        };
        let ran_out = self.figures.ran_out();
        let was_cut_short = last.figures.exit_code != Some(0)
            || last.figures.end_reason == EndReason::Signal
            || self.figures.stopped_at_warning;
        self.figures.exit_code = last.figures.exit_code;
        self.figures.signal = last.figures.signal;
        self.figures.end_reason = match last.figures.end_reason {
            EndReason::Cancelled if self.figures.over_memory_kill => EndReason::Oom,
            EndReason::Exit | EndReason::Signal if ran_out && was_cut_short => EndReason::Oom,
            reason => reason,
        };
    }

    /// A step that told the script of its kill may have left no files that show it.
    fn take_word_of_a_kill(&mut self) {
        if self.figures.oom_kills > Some(0) || !self.parts().any(|part| part.details.was_told_of_a_kill) {
            return;
        }
        self.figures.oom_kills = Some(1);
        if matches!(self.figures.end_reason, EndReason::Exit | EndReason::Signal) {
            self.figures.end_reason = EndReason::Oom;
        }
        self.figures.mark_incomplete();
        for node in &mut self.nodes {
            node.outcome.shortages.push(Shortage::default());
        }
    }

    fn total_the_nodes(&mut self, rows: RowSource) {
        let mut by_node: BTreeMap<_, Vec<&NodeReport>> = BTreeMap::new();
        for part in self.steps.iter().flat_map(|step| &step.nodes) {
            by_node.entry(node_order(&part.node)).or_default().push(part);
        }
        let mut hungriest = None;
        let mut oom_kills = None;
        let typed_per_cpu = self.parts().find_map(|part| part.details.header.asked.per_cpu_bytes);
        for parts in by_node.values() {
            let totals = parts.iter().map(|part| &part.details.totals);
            let peak = job_peak_on_node(parts, self.figures.started, rows);
            let limit_at = |time: f64| {
                let limits = parts.iter().map(|part| part.details.limits_at(time));
                let of_job = limits.map(|limits| limits.job_bytes.or(limits.step_bytes));
                // Only a step that still ran has seen the job's limit change.
                let had_ended =
                    |part: &&NodeReport| part.details.ended() < time || part.details.header.started > time;
                let current = parts.iter().zip(of_job.clone()).filter(|(part, _)| !had_ended(part));
                current.filter_map(|(_, limit)| limit).max().or_else(|| of_job.flatten().max())
            };
            let limit_bytes = limit_at(peak.map_or(f64::MAX, |peak| self.figures.started + peak.t));
            let request = parts.iter().find_map(|part| part.details.header.job_request);
            let overhead = totals.clone().filter_map(|totals| totals.overhead_bytes).max();

            // The job's own counter also knows of steps that left no files.
            let of_steps = totals.clone().filter_map(|totals| totals.oom_kills).reduce(u64::saturating_add);
            let of_recorders =
                totals.clone().map(|totals| totals.recorder_oom_kills).fold(0, u64::saturating_add);
            let of_job = totals.filter_map(|totals| totals.job_oom_kills).max();
            let kills = of_steps.max(of_job.map(|kills| kills.saturating_sub(of_recorders)));
            oom_kills = [oom_kills, kills].into_iter().flatten().reduce(u64::saturating_add);
            let unseen = (kills.unwrap_or(0) > of_steps.unwrap_or(0)).then(Shortage::default);
            let as_typed = request.and_then(|request| request.as_typed(typed_per_cpu));
            let unexplained = parts.iter().filter_map(|part| part.details.totals.unexplained_bytes).max();
            let outcome = Outcome {
                // One node cannot show that the job needs no more.
                peak: Seen::new(peak.map(|peak| peak.bytes.max(unexplained.unwrap_or_default())), false),
                overhead,
                request: as_typed.or(request),
                is_as_typed: as_typed.is_some(),
                tasks: self.tasks,
                limit: limit_at(f64::MIN),
                shortages: parts.iter().flat_map(|part| part.figures.shortages()).chain(unseen).collect(),
                ..Outcome::default()
            };

            let node = parts[0].node.clone();
            if hungriest <= peak.map(|peak| peak.bytes) {
                hungriest = peak.map(|peak| peak.bytes);
                self.peak_node = Some(node.clone());
                self.request = request;
                self.figures.limit_bytes = limit_bytes;
            }
            self.nodes.push(NodeTotal { node, peak, limit_bytes, outcome });
        }

        let peaks = self.nodes.iter().filter_map(|node| node.peak);
        let figures = &mut self.figures;
        let bounded = figures.complete && peaks.clone().all(|peak| peak.high_bytes.is_some());
        figures.peak_bytes = hungriest;
        figures.peak_low_bytes = peaks.clone().map(|peak| peak.low_bytes).max();
        figures.peak_high_bytes = peaks.clone().filter_map(|peak| peak.high_bytes).max().filter(|_| bounded);
        figures.peak_with_cache_bytes = peaks.filter_map(|peak| peak.with_cache_bytes).max();
        figures.oom_kills = oom_kills;
    }
}

/// Sorts node9 before node10.
fn node_order(name: &str) -> (String, usize, String) {
    (name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(), name.len(), name.to_owned())
}

/// From the job's cgroup, or else from rows aligned in time: never from adding the steps' peaks.
fn job_peak_on_node(parts: &[&NodeReport], job_started: f64, rows: RowSource) -> Option<Peak> {
    let measured: Vec<&NodeSummary> =
        parts.iter().map(|part| &part.details).filter(|summary| summary.is_measured()).collect();
    let mut peaks = Vec::new();
    for summary in &measured {
        let step = summary.totals.peak;
        let peak = match summary.totals.job_peak {
            Some(job) if measured.len() > 1 || job.bytes > step.bytes + NOISE => {
                let higher = if job.bytes > step.bytes { job } else { step };
                Peak { t: higher.t, bytes: higher.bytes, low_bytes: job.low_bytes.max(step.low_bytes), ..job }
            }
            _ => step,
        };
        peaks.push(Peak { t: summary.header.started - job_started + peak.t, ..peak });
    }
    let mut peak = *peaks.iter().max_by_key(|peak| peak.bytes)?;
    peak.low_bytes = peaks.iter().map(|peak| peak.low_bytes).max()?;
    peak.with_cache_bytes = peaks.iter().filter_map(|peak| peak.with_cache_bytes).max();
    peak.high_bytes = peaks.iter().try_fold(peak.bytes, |high, peak| Some(high.max(peak.high_bytes?)));

    if measured.iter().all(|summary| summary.totals.job_peak.is_none()) && overlap(&measured) {
        let (t, bytes) = highest_sum(&measured, job_started, rows);
        peak.high_bytes = None;
        if bytes > peak.bytes {
            peak.t = t;
            peak.bytes = bytes;
        }
    }
    Some(peak)
}

pub(super) fn overlap(summaries: &[&NodeSummary]) -> bool {
    let mut spans: Vec<_> =
        summaries.iter().map(|summary| (summary.header.started, summary.ended())).collect();
    spans.sort_by(|a, b| a.0.total_cmp(&b.0));
    spans.windows(2).any(|pair| pair[1].0 < pair[0].1)
}

fn highest_sum(summaries: &[&NodeSummary], job_started: f64, rows: RowSource) -> (f64, Bytes) {
    let layer = |summary: &&NodeSummary| match rows(summary) {
        Some(rows) => Layer {
            began: summary.header.started - job_started,
            values: rows.iter().map(|row| (row.t, row.bytes)).collect(),
        },
        None => summary.overview_layer(job_started),
    };
    // A value stands for all the time since the one before, but it was seen only at the end of that.
    let with_times = |Layer { began, values }: Layer<Bytes>| Layer {
        began,
        values: values.into_iter().map(|(t, bytes)| (t, (bytes, began + t))).collect(),
    };
    let mut highest = (0.0, Bytes::ZERO);
    each_stretch(&summaries.iter().map(layer).map(with_times).collect::<Vec<_>>(), |_, _, running| {
        let values = running.iter().map(|(_, value)| *value);
        let sum = values.clone().map(|(bytes, _)| bytes).sum();
        if let Some((_, seen)) = values.max_by_key(|(bytes, _)| *bytes).filter(|_| sum > highest.1) {
            highest = (seen, sum);
        }
    });
    highest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peak_of_steps_together_is_dated_by_the_sample_that_saw_it() {
        let (script, mut step) = (NodeSummary::default(), NodeSummary::default());
        step.header.started = 0.5;
        let rows = |summary: &NodeSummary| {
            let mib = if summary.header.started > 0.0 { 400 } else { 5 };
            Some(vec![Row { t: 1.0, bytes: Bytes::mib(mib), ..Row::default() }])
        };
        assert_eq!(highest_sum(&[&script, &step], 0.0, &rows), (1.5, Bytes::mib(405)));
    }
}
