use crate::args::ExportArgs;
use crate::{store, views};
use anyhow::Result;
use std::process::ExitCode;

pub fn run(args: ExportArgs) -> Result<ExitCode> {
    let jobs = store::open(args.job.job.as_slice(), None)?;
    views::csv::write_timelines(&jobs, std::io::stdout().lock())?;
    Ok(ExitCode::SUCCESS)
}
