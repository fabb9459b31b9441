use crate::args::{self, UsageArgs};
use anyhow::{Result, ensure};
use jiff::{ToSpan, ZonedDateTime};
use memprofile_report::output;
use memprofile_report::usage::ledger::Ledger;
use memprofile_report::usage::lines::Skipped;
use memprofile_report::usage::views::{self, Usage};
use memprofile_report::usage::window::Window;
use memprofile_report::usage::{GroupBy, Source, sacct, site_log};
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

/// How far back sacct is asked by default. Its own default, since midnight, shows no habits.
const DEFAULT_DAYS: i64 = 7;

pub fn run(args: UsageArgs) -> Result<ExitCode> {
    let usage = read(&args)?;
    let mut stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if args.csv {
        output::warn(usage.source.caveat());
        views::write_csv(&usage, &mut stdout)?;
    } else if args.json {
        views::write_json(&usage, &mut stdout)?;
    } else {
        views::write_text(&usage, args.top, &mut stdout)?;
    }
    stdout.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn read(args: &UsageArgs) -> Result<Usage> {
    let now = ZonedDateTime::now();
    let mut window = Window::new(args.since.as_deref(), args.until.as_deref(), &now)?;
    let by = match args.by {
        args::GroupBy::User => GroupBy::User,
        args::GroupBy::Account => GroupBy::Account,
        args::GroupBy::Name => GroupBy::Name,
    };
    let (mut ledger, mut skipped) = (Ledger::new(by), Skipped::default());
    let source = if args.log.is_empty() { Source::Sacct } else { Source::Log };
    match (source, &args.sacct[..]) {
        (Source::Log, _) => site_log::read(&args.log, &window, &mut ledger, &mut skipped)?,
        (Source::Sacct, files @ [_, ..]) => sacct::read_saved(files, &mut ledger, &mut skipped)?,
        (Source::Sacct, []) => {
            if window.since.is_none() {
                window.since = Some(window.until.as_ref().unwrap_or(&now).checked_sub(DEFAULT_DAYS.days())?);
            }
            sacct::query(&window, args.all_users, &mut ledger, &mut skipped)?;
        }
    }
    if let Some(complaint) = skipped.complaint() {
        ensure!(ledger.total().jobs > 0, "found no job, and {complaint}");
        output::warn(&format!("warning: {complaint}"));
    }
    ledger.sort();
    Ok(Usage { source, window, ledger, skipped_records: skipped.records })
}
