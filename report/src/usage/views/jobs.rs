//! `--jobs`: the jobs themselves.

use super::Usage;
use super::table::{label, or_dash, write_table};
use crate::usage::job::{Job, Mib, Names};
use crate::views::csv::cell;
use anyhow::Result;
use memprofile_core::records::{EndReason, Kind};
use memprofile_core::units::{Bytes, format_seconds};
use serde::Serialize;
use std::io::{self, Write};

const COLUMNS: &str = "job,user,account,partition,name,nodes,elapsed_seconds,request_bytes,peak_bytes,\
    wasted_gib_hours,oom_kills,end_reason,cause,suggested_mem_bytes";

/// Sizes are per node.
#[derive(Serialize)]
pub struct JobRow<Text> {
    job: Text,
    user: Text,
    account: Text,
    partition: Text,
    name: Text,
    nodes: u32,
    elapsed_seconds: f64,
    request_bytes: Option<Bytes>,
    peak_bytes: Option<Bytes>,
    wasted_gib_hours: Option<f64>,
    oom_kills: Option<u32>,
    end_reason: EndReason,
    cause: Option<Kind>,
    suggested_mem_bytes: Option<Bytes>,
}

impl<Text> JobRow<Text> {
    pub fn of<'a>(job: &Job, names: &'a Names, show: impl Fn(&'a str) -> Text) -> Self {
        let text = |name| show(names.text(name));
        Self {
            job: job.id.map_or_else(|| show(""), text),
            user: text(job.identity.user),
            account: text(job.identity.account),
            partition: text(job.identity.partition),
            name: text(job.identity.name),
            nodes: job.nodes,
            elapsed_seconds: (job.seconds * 10.0).round() / 10.0,
            request_bytes: job.request.map(Mib::bytes),
            peak_bytes: job.peak.map(Mib::bytes),
            wasted_gib_hours: job.wasted_gib_hours().map(|wasted| (wasted * 1e4).round() / 1e4),
            oom_kills: job.oom_kills,
            end_reason: job.end_reason,
            cause: job.cause,
            suggested_mem_bytes: job.suggestion.map(Mib::bytes),
        }
    }
}

pub fn write_csv(usage: &Usage, jobs: &[Job], destination: impl Write) -> Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(destination);
    writer.write_record(COLUMNS.split(','))?;
    jobs.iter().try_for_each(|job| writer.serialize(JobRow::of(job, &usage.ledger.names, cell)))?;
    Ok(writer.flush()?)
}

pub fn write_text(usage: &Usage, jobs: &[Job], top: usize, out: &mut impl Write) -> io::Result<()> {
    let titles = ["Job", "User", "Name", "Ended", "Cause", "Elapsed", "Request", "Peak", "Kills", "Next"];
    let mut table = vec![titles.map(str::to_owned).to_vec()];
    for row in jobs.iter().take(top).map(|job| JobRow::of(job, &usage.ledger.names, label)) {
        table.push(vec![
            row.job,
            row.user,
            row.name,
            row.end_reason.word().to_owned(),
            or_dash(row.cause.map(Kind::word)),
            format_seconds(row.elapsed_seconds),
            or_dash(row.request_bytes),
            or_dash(row.peak_bytes),
            or_dash(row.oom_kills),
            or_dash(row.suggested_mem_bytes.map(|size| format!("--mem={}", size.slurm_size()))),
        ]);
    }
    writeln!(out, "\nThe jobs, per node, the most wasteful first:")?;
    write_table(out, 5, &table)?;
    match jobs.len().saturating_sub(top) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more: see --top, --csv or --json"),
    }
}
