//! Why a job needed the memory that it did, or failed for the lack of it.
//!
//! A rule is a pure function of the job's summaries, in a file of its own with the cases that must and must not trigger
//! it. It runs when the report is read, so a better rule improves old reports. A false cause is a fault.

mod address_space_limit;
mod allocation_refused;
#[cfg(test)]
pub(crate) mod case;
mod copy_on_write;
mod gpu_out_of_memory;
mod hidden_kill;
mod java_heap;
mod lazily_freed;
mod leak;
mod left_behind;
mod other_grower;
mod output;
mod parallel_workers;
mod phrases;
mod ruling;
mod short_of_cache;
mod throttled;
mod tmpfs_full;
mod tool_setting;
mod unused_gpu;
mod unused_nodes;

pub use java_heap::heap_follows_limit;

use crate::advice::{Basis, Need};
use crate::finding::Kind;
use crate::summary::{JobReport, NodeSummary, RowSource};
use ruling::Ruling;

/// As many as a report opens with.
pub const MOST_SHOWN: usize = 3;

/// The most important first: what ended the job, what filled its memory, what slowed it, and what is good to know.
const RULES: [fn(&JobReport) -> Option<Ruling>; 17] = [
    gpu_out_of_memory::rule,
    java_heap::rule,
    allocation_refused::rule,
    address_space_limit::rule,
    tmpfs_full::rule,
    leak::rule,
    other_grower::rule,
    tool_setting::rule,
    copy_on_write::rule,
    parallel_workers::rule,
    left_behind::rule,
    throttled::rule,
    short_of_cache::rule,
    unused_nodes::rule,
    unused_gpu::rule,
    hidden_kill::rule,
    lazily_freed::rule,
];

/// One attempt of a job, with its diagnosis and its suggestions.
pub fn report(summaries: Vec<NodeSummary>, rows: RowSource) -> JobReport {
    let mut job = JobReport::new(summaries, rows);
    let mut needs = Vec::new();
    for ruling in RULES.iter().filter_map(|rule| rule(&job)).collect::<Vec<_>>() {
        needs.extend(ruling.need);
        job.diagnosis.extend(ruling.finding);
    }
    // A buffer, a heap and copied pages also grow steadily, but only so far.
    let is_bounded = |kind| matches!(kind, Kind::ToolSetting | Kind::JavaHeap | Kind::CopyOnWrite);
    if job.diagnosis.iter().any(|finding| is_bounded(finding.kind)) {
        job.diagnosis.retain(|finding| finding.kind != Kind::Leak);
    }
    // Whatever caused the kill, results that were cut short must be warned of.
    if let Some(place) = job.diagnosis.iter().position(|finding| finding.kind == Kind::HiddenKill) {
        job.diagnosis[place.min(MOST_SHOWN - 1)..=place].rotate_right(1);
    }
    // A script may exit 0 after the program that it is for has failed.
    let is_failure = |kind| matches!(kind, Kind::AddressSpaceLimit | Kind::TmpfsFull);
    if job.diagnosis.iter().any(|finding| is_failure(finding.kind)) {
        needs.push((None, Need::whole_request(Basis::Unfinished)));
    }
    job.suggest(&needs);
    job
}
