//! The most that a job's steps held together on one node.

use super::overlay::{Layer, each_stretch};
use super::{NodeReport, NodeSummary};
use memprofile_core::records::{Peak, Row};
use memprofile_core::units::Bytes;

/// Counters of one job's cgroup and of its only step differ by this much without meaning anything.
pub const NOISE: Bytes = Bytes::mib(8);

/// Gives a summary's rows. It is asked only where steps overlapped on a node that has no job cgroup.
pub type RowSource<'a> = &'a dyn Fn(&NodeSummary) -> Option<Vec<Row>>;

/// From the job's cgroup, or else from rows aligned in time: never from adding the steps' peaks.
pub(super) fn job_peak_on_node(parts: &[&NodeReport], job_started: f64, rows: RowSource) -> Option<Peak> {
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
