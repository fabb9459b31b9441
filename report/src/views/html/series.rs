//! One node's rows, of all steps, on a grid. Each span shows its highest moment, so no spike is lost.

use crate::store;
use crate::summary::overlay::{Layer, each_stretch};
use crate::summary::{JobReport, NodeReport};
use crate::views::labels::{command_or_name, labels};
use crate::views::node_curves::Grid;
use crate::views::words::clip;
use memprofile_core::records::{Kinds, Row};
use memprofile_core::units::{Bytes, Pid};
use std::collections::{BTreeMap, HashSet};

const MOST_COMMANDS: usize = 7;

#[derive(serde::Serialize)]
pub struct Series {
    name: String,
    /// Whether it is what the others leave of the total.
    rest: bool,
    mib: Vec<f32>,
}

#[derive(serde::Serialize)]
pub struct Stacks {
    process: Vec<Series>,
    kind: Vec<Series>,
}

/// The rows that were current at one time, each with the index of its part.
type Moment<'a> = Vec<(usize, &'a Row)>;

/// Processes, each with the index of its part.
type Members = HashSet<(usize, Pid)>;

type KindSize = fn(&Kinds) -> Option<Bytes>;

/// To three or four digits, which keeps the page small.
pub fn mib(bytes: Bytes) -> f32 {
    let mib = bytes.fraction_of(Bytes::mib(1));
    let scale = if mib < 10.0 {
        100.0
    } else if mib < 1000.0 {
        10.0
    } else {
        1.0
    };
    ((mib * scale).round() / scale) as f32
}

/// `None` when only summaries are left of the node.
pub fn of_node(job: &JobReport, parts: &[&NodeReport], peak: Bytes, grid: Grid) -> Option<Stacks> {
    let rows: Vec<Vec<Row>> = parts.iter().map(|part| store::rows(job, part).0).collect();
    rows.iter().flatten().next()?;
    let moments = highest_moments(job, parts, &rows, grid);
    let totals: Vec<Bytes> = moments.iter().map(|moment| total(moment).min(peak)).collect();
    let column = |of: &dyn Fn(usize, &Row) -> Bytes| -> Vec<Bytes> {
        moments.iter().map(|moment| moment.iter().map(|(part, row)| of(*part, row)).sum()).collect()
    };

    let kinds: [(&str, KindSize); 4] = [
        ("Anonymous", |kinds| Some(kinds.anon_bytes)),
        ("Shared and tmpfs", |kinds| Some(kinds.shared_bytes)),
        ("Kernel", |kinds| kinds.kernel_bytes),
        ("Swap", |kinds| kinds.swap_bytes),
    ];
    let kinds =
        kinds.map(|(name, size)| (name.to_owned(), column(&|_, row| size(&row.kinds).unwrap_or_default())));
    let (names, members): (Vec<String>, Vec<Members>) = largest_commands(parts, &moments).into_iter().unzip();
    let size_of = |members: &Members| {
        column(&|part, row| {
            row.top.iter().filter(|top| members.contains(&(part, top.0))).map(|top| top.1).sum()
        })
    };
    let processes = names.into_iter().zip(members.iter().map(size_of));
    Some(Stacks {
        process: stack(processes, &totals, "Everything else"),
        kind: stack(kinds, &totals, "Not broken down"),
    })
}

fn total(moment: &[(usize, &Row)]) -> Bytes {
    let whole_job = moment.iter().filter_map(|(_, row)| row.job_bytes).max();
    moment.iter().map(|(_, row)| row.bytes).sum::<Bytes>().max(whole_job.unwrap_or_default())
}

fn highest_moments<'a>(
    job: &JobReport,
    parts: &[&NodeReport],
    rows: &'a [Vec<Row>],
    grid: Grid,
) -> Vec<Moment<'a>> {
    let layer = |(part, rows): (&&NodeReport, &'a Vec<Row>)| Layer {
        began: part.figures.started - job.figures.started,
        values: rows.iter().map(|row| (row.t, row)).collect(),
    };
    let mut highest: Vec<Moment> = vec![Vec::new(); grid.spans];
    each_stretch(&parts.iter().zip(rows).map(layer).collect::<Vec<_>>(), |from, to, moment| {
        for best in
            highest[grid.spans_between(from, to)].iter_mut().filter(|best| total(best) < total(moment))
        {
            moment.clone_into(best);
        }
    });
    highest
}

/// Processes with the same command are one layer, as the ranks of a parallel program differ only by chance.
fn largest_commands(parts: &[&NodeReport], moments: &[Moment]) -> Vec<(String, Members)> {
    let mut commands: BTreeMap<&str, (Bytes, Members)> = BTreeMap::new();
    for (part, row) in moments.iter().flatten() {
        for (pid, size) in &row.top {
            if let Some(process) = parts[*part].details.processes.iter().find(|process| process.pid == *pid) {
                let (peak, members) =
                    commands.entry(command_or_name(process.command.as_deref(), &process.name)).or_default();
                *peak = (*size).max(*peak);
                members.insert((*part, *pid));
            }
        }
    }
    let mut commands: Vec<_> = commands.into_iter().collect();
    commands.sort_by_key(|(_, (peak, _))| std::cmp::Reverse(*peak));
    commands.truncate(MOST_COMMANDS);
    let visible = commands.first().map_or(Bytes::ZERO, |(_, (most, _))| most.times(0.01));
    commands.retain(|(_, (peak, _))| *peak > visible);
    let labels = labels(&commands.iter().map(|(command, _)| *command).collect::<Vec<_>>());
    let layer = |(label, (_, (_, members))): (String, (&str, (Bytes, Members)))| match members.len() {
        1 => (clip(&label, 60), members),
        _ => (format!("{} (its largest processes)", clip(&label, 40)), members),
    };
    labels.into_iter().zip(commands).map(layer).collect()
}

/// Never higher than the totals, as processes may share pages.
fn stack(
    layers: impl IntoIterator<Item = (String, Vec<Bytes>)>,
    totals: &[Bytes],
    rest: &str,
) -> Vec<Series> {
    let mut left = totals.to_vec();
    let mut stack = Vec::new();
    for (name, sizes) in layers {
        let fitted = sizes
            .into_iter()
            .zip(&mut left)
            .map(|(size, left)| mib(size.min(std::mem::replace(left, *left - size))));
        stack.push(Series { name, rest: false, mib: fitted.collect() });
    }
    stack.push(Series { name: rest.to_owned(), rest: true, mib: left.into_iter().map(mib).collect() });
    stack.retain(|series| series.mib.iter().any(|mib| *mib > 0.0));
    stack
}
