use crate::args::ExportArgs;
use anyhow::{Result, bail};
use memprofile_report::{output, store, views};
use std::process::ExitCode;

pub fn run(args: ExportArgs) -> Result<ExitCode> {
    let jobs = store::open(&args.named.jobs, None)?;
    match &jobs[..] {
        _ if args.processes => views::process_csv::write(&jobs, std::io::stdout().lock())?,
        _ if !args.folded => views::csv::write_timelines(&jobs, std::io::stdout().lock())?,
        [job] => match views::folded::folded(job) {
            Some(stacks) => output::print(&stacks)?,
            None => bail!("job {} has no stacks: none of its memory was attributed to code", job.job),
        },
        _ => bail!("--folded takes one job; name one element, as in 123_4"),
    }
    Ok(ExitCode::SUCCESS)
}
