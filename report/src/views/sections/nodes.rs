//! The job on each node, and how evenly its steps were spread.

use super::Room;
use crate::summary::{JobReport, NodeTotal, Spread, StepReport};
use crate::views::content::{Block, Cell, Section, Table};
use crate::views::words::{clip, percent};
use std::cmp::Reverse;
use std::collections::HashMap;

const MOST_IMBALANCES: usize = 3;

pub fn nodes(job: &JobReport, room: Room) -> Option<Section> {
    job.nodes.get(1)?;
    let mut kills: HashMap<&str, u64> = HashMap::new();
    for part in job.parts().filter(|part| part.figures.oom_kills > Some(0)) {
        let count = kills.entry(&part.node).or_default();
        *count = count.saturating_add(part.figures.oom_kills.unwrap_or_default());
    }
    let kills_on = |node: &NodeTotal| kills.get(node.node.as_str()).copied();
    let mut nodes: Vec<&NodeTotal> = job.nodes.iter().collect();
    nodes.sort_by_key(|node| Reverse((kills_on(node), node.peak.map(|peak| peak.bytes))));
    let row = |node: &NodeTotal| {
        let share = node.peak.zip(node.limit_bytes).map(|(peak, limit)| peak.bytes.fraction_of(limit));
        [
            Cell::text(&node.node),
            Cell::size(node.peak.map(|peak| peak.bytes)),
            Cell::seconds(node.peak.map(|peak| peak.t)),
            share.map_or_else(Cell::default, |share| Cell::number(share, percent(share))),
            Cell::count(kills_on(node)),
        ]
    };
    let table = Table::new(
        ["Node", "Peak", "After", "Of limit", "OOM kills"],
        nodes.into_iter().take(room.rows).map(row),
    );

    let mut steps: Vec<&StepReport> = job.steps.iter().collect();
    steps.sort_by_key(|step| Reverse(step.figures.peak_bytes));
    let imbalances = steps.into_iter().filter_map(imbalance).take(MOST_IMBALANCES);
    Section::new("Nodes", imbalances.chain([table.out_of(job.nodes.len(), "the hungriest")]))
}

fn imbalance(step: &StepReport) -> Option<Block> {
    step.nodes.get(1)?;
    let peaks = step.nodes.iter().filter_map(|part| part.figures.peak_bytes);
    let spread = Spread::of(peaks.clone())?;
    let mean = peaks.clone().map(|peak| peak.0 as f64).sum::<f64>() / peaks.count() as f64;
    let hungriest = step.nodes.iter().max_by_key(|part| part.figures.peak_bytes)?;
    let range =
        format!("its {} nodes held {} to {}", step.nodes.len(), spread.least_bytes, spread.most_bytes);
    Some(Block::sentence(match spread.most_bytes.0 as f64 / mean.max(1.0) {
        ratio if ratio < 1.1 => format!("Step {} is balanced: {range}.", step.step),
        ratio => format!(
            "Step {} has an imbalance: {range}, and {} held {ratio:.1} times their average. Every node is given what the hungriest needs.",
            step.step,
            clip(&hungriest.node, 30)
        ),
    }))
}
