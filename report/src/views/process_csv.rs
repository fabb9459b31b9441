//! `export --processes`: one line for each process and time.

use super::csv::{cell, time};
use super::labels::command_or_name;
use crate::store;
use crate::summary::{JobReport, Ranks};
use anyhow::Result;
use memprofile_core::records::{Process, Row};
use memprofile_core::units::{Bytes, Pid};
use std::collections::{BTreeMap, HashMap};
use std::io::Write;

const COLUMNS: [&str; 11] = [
    "job",
    "step",
    "node",
    "time",
    "elapsed_seconds",
    "pid",
    "rank",
    "bytes",
    "name",
    "command",
    "gpu_bytes",
];

pub fn write(jobs: &[JobReport], destination: impl Write) -> Result<()> {
    let mut writer = csv::Writer::from_writer(destination);
    writer.write_record(COLUMNS)?;
    for (job, part) in jobs.iter().flat_map(|job| job.parts().map(move |part| (job, part))) {
        let Some((rows, processes)) = store::rows_and_processes(job, part) else {
            crate::output::warn(&format!(
                "warning: step {} on {} has no timeline",
                part.details.header.step, part.node
            ));
            continue;
        };
        let header = &part.details.header;
        let (id, step, node) = (cell(&job.job), header.step.to_string(), cell(&part.node));
        let ranks = Ranks::of(header, &processes);
        each_size(&rows, &processes, |t, pid, process, [bytes, gpu_bytes]| {
            let text = |of: fn(&Process) -> &str| process.map(|process| cell(of(process)));
            let names = (text(|it| &it.name), text(|it| command_or_name(it.command.as_deref(), &it.name)));
            let rank = process.and_then(|process| ranks.of_process(process));
            writer.serialize((
                &id,
                &step,
                &node,
                time(header.started + t),
                t,
                pid,
                rank,
                bytes,
                names.0,
                names.1,
                gpu_bytes,
            ))
        })?;
    }
    Ok(writer.flush()?)
}

/// On the host, and on the GPUs.
type Sizes = [Option<Bytes>; 2];

/// A size that a row gives only when it changes holds until the next, or until its process ends.
fn each_size<E>(
    rows: &[Row],
    processes: &[Process],
    mut visit: impl FnMut(f64, Pid, Option<&Process>, Sizes) -> Result<(), E>,
) -> Result<(), E> {
    let mut lives: HashMap<Pid, Vec<&Process>> = HashMap::new();
    for process in processes {
        let of_pid = lives.entry(process.pid).or_default();
        of_pid.retain(|earlier| earlier.t != process.t);
        of_pid.push(process);
    }
    let life = |pid: Pid, t: f64| {
        lives.get(&pid)?.iter().copied().filter(|it| it.t <= t).max_by_key(|it| it.t.to_bits())
    };
    let mut held: BTreeMap<Pid, (Bytes, &Process)> = BTreeMap::new();
    for row in rows {
        held.extend(row.resized.iter().filter_map(|&(pid, bytes)| Some((pid, (bytes, life(pid, row.t)?)))));
        held.retain(|_, (_, process)| process.ended_t.is_none_or(|ended| ended > row.t));
        let mut sizes: BTreeMap<Pid, Sizes> = BTreeMap::new();
        for (pid, bytes) in held.iter().map(|(pid, (bytes, _))| (*pid, *bytes)).chain(row.top.iter().copied())
        {
            sizes.insert(pid, [Some(bytes), None]);
        }
        for (pid, bytes) in row.gpus.iter().flat_map(|gpus| &gpus.top) {
            sizes.entry(*pid).or_default()[1] = Some(*bytes);
        }
        sizes.into_iter().try_for_each(|(pid, bytes)| visit(row.t, pid, life(pid, row.t), bytes))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_processs_size_holds_until_it_changes_or_the_process_ends() {
        let row = |t, resized: &[u64]| Row {
            t,
            top: vec![(Pid(1), Bytes(90))],
            resized: resized.iter().map(|bytes| (Pid(2), Bytes(*bytes))).collect(),
            ..Row::default()
        };
        let small = Process { pid: Pid(2), ended_t: Some(3.5), ..Process::default() };
        let mut seen = Vec::new();
        each_size(
            &[row(1.0, &[5]), row(2.0, &[]), row(3.0, &[7]), row(4.0, &[])],
            &[small],
            |_, _, _, bytes| {
                seen.push(bytes[0].unwrap().0);
                Ok::<_, ()>(())
            },
        )
        .unwrap();
        assert_eq!(seen, [90, 5, 90, 5, 90, 7, 90]);
    }
}
