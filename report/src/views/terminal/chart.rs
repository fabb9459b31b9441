//! Charts made of characters.

use super::look::Ink;
use super::screen::{Screen, WIDTH};
use crate::summary::{Comparison, JobReport};
use crate::views::node_curves::{self, Grid};
use crate::views::words::{duration, thousands};
use memprofile_core::units::Bytes;

const LABEL_WIDTH: usize = 10;
const COLUMNS: usize = WIDTH - LABEL_WIDTH - 2;
const ROWS: usize = 7;
const HISTOGRAM_BINS: u64 = 8;

/// A limit further above the peak would flatten the chart.
const FURTHEST_LIMIT: f64 = 2.5;

pub fn timeline(screen: &mut Screen, job: &JobReport) {
    let Some(peak) = job.figures.peak_bytes.filter(|peak| *peak > Bytes::ZERO) else { return };
    screen.line("");
    on_scale(
        screen,
        job,
        peak.max(limit(job).filter(|limit| *limit <= peak.times(FURTHEST_LIMIT)).unwrap_or_default()),
    );
}

fn limit(job: &JobReport) -> Option<Bytes> {
    job.figures.oom_events.first().and_then(|kill| kill.limit_bytes).or(job.figures.limit_bytes)
}

pub fn on_scale(screen: &mut Screen, job: &JobReport, top: Bytes) {
    let look = screen.look;
    let grid = Grid::new(job, COLUMNS);
    let curve = node_curves::of_hungriest(job, grid);
    let kills = &job.figures.oom_events;
    let killed_at: Vec<usize> =
        kills.iter().map(|kill| grid.span_at(kill.time - job.figures.started)).collect();
    let limit = limit(job);
    let drawn_limit = limit.filter(|limit| *limit <= top);
    let limit_row =
        drawn_limit.map(|limit| ((limit.fraction_of(top) * ROWS as f64).ceil() as usize).clamp(1, ROWS) - 1);
    let blocks = look
        .either([' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'], [' ', '_', '_', '.', '.', ':', ':', '#', '#']);
    let cross = look.either('✕', 'X');

    for row in (0..ROWS).rev() {
        let cell = |(column, bytes): (usize, &Bytes)| {
            let eighths =
                ((bytes.fraction_of(top) * (ROWS * 8) as f64).round() as usize).max((bytes.0 > 0).into());
            match eighths.saturating_sub(row * 8).min(8) {
                _ if row == limit_row.unwrap_or(ROWS - 1) && killed_at.contains(&column) => {
                    (Ink::Alarm, cross)
                }
                0 if limit_row == Some(row) && column % 2 == 0 => (Ink::Warning, '-'),
                filled => (Ink::Chart, blocks[filled]),
            }
        };
        let cells: Vec<(Ink, char)> = curve.iter().enumerate().map(cell).collect();
        let runs = cells.chunk_by(|a, b| a.0 == b.0);
        let plot: String = runs
            .map(|run| look.paint(run[0].0, &run.iter().map(|cell| cell.1).collect::<String>()))
            .collect();
        let label = drawn_limit.filter(|_| limit_row == Some(row)).or((row == ROWS - 1).then_some(top));
        let axis = if label.is_some() { look.either('┤', '+') } else { look.either('│', '|') };
        screen.line(&format!(
            "{:>LABEL_WIDTH$} {axis}{plot}",
            label.map(|size| size.to_string()).unwrap_or_default()
        ));
    }
    screen.line(&format!(
        "{:>LABEL_WIDTH$} {}{}",
        0,
        look.either('└', '+'),
        look.either("─", "-").repeat(COLUMNS)
    ));

    let key = [
        (job.nodes.len() > 1).then(|| "hungriest node".to_owned()),
        limit.map(|limit| {
            if drawn_limit.is_some() {
                "- - limit".to_owned()
            } else {
                format!("limit {limit}, {}above", if limit > top.times(FURTHEST_LIMIT) { "far " } else { "" })
            }
        }),
        (!kills.is_empty()).then(|| format!("{cross} kill")),
    ];
    let key = key.into_iter().flatten().collect::<Vec<_>>().join("   ");
    let end = duration(grid.seconds);
    let between = COLUMNS - 2 - end.len();
    screen.line(&format!(
        "{:LABEL_WIDTH$}  0s{}{end}",
        "",
        look.paint(Ink::Dim, &format!("{key:^between$}"))
    ));
}

/// How many jobs peaked at each size. A few jobs are clearer in the table.
pub fn histogram(screen: &mut Screen, comparison: &Comparison) {
    const LONGEST_BAR: usize = 44;
    let Some(spread) = comparison.spread.filter(|_| comparison.jobs.len() > 20) else { return };
    let bin_width =
        ((spread.most_bytes - spread.least_bytes).0 / HISTOGRAM_BINS + 1).max(spread.most_bytes.0 / 50);
    let mut counts = Vec::new();
    for peak in comparison.jobs.iter().filter_map(|job| job.figures.peak_bytes) {
        let bin = ((peak - spread.least_bytes).0 / bin_width) as usize;
        counts.resize(counts.len().max(bin + 1), 0usize);
        counts[bin] += 1;
    }
    let most = counts.iter().copied().max().unwrap_or(1);
    screen.heading("Jobs by peak");
    for (bin, count) in (0..).zip(counts) {
        let from = spread.least_bytes + Bytes(bin_width.saturating_mul(bin));
        let to = (from + Bytes(bin_width)).min(spread.most_bytes);
        let bar = screen.look.either("█", "#").repeat((count * LONGEST_BAR).div_ceil(most));
        screen.line(&format!(
            "  {from:>8} to {to:>8} {:>7} {}",
            thousands(count as u64),
            screen.look.paint(Ink::Chart, &bar)
        ));
    }
}
