use crate::args::ExportArgs;
use anyhow::Result;
use memprofile_report::{store, views};
use std::process::ExitCode;

pub fn run(args: ExportArgs) -> Result<ExitCode> {
    let jobs = store::open(&args.named.jobs, None)?;
    views::csv::write_timelines(&jobs, std::io::stdout().lock())?;
    Ok(ExitCode::SUCCESS)
}
