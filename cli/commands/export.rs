use crate::args::ExportArgs;
use crate::lookup;
use anyhow::{Result, bail, ensure};
use memprofile_report::summary::Source;
use memprofile_report::{output, views};
use std::process::ExitCode;

pub fn run(args: ExportArgs) -> Result<ExitCode> {
    let jobs = lookup::open(&args.named.jobs, None)?;
    if let Some(job) = jobs.iter().find(|job| job.source == Source::Comment) {
        let lack = format!(
            "only the comment of job {0} is left, which has no timeline; try `memprofile report {0}`",
            job.job
        );
        ensure!(jobs.iter().any(|job| job.source == Source::Files), lack);
        output::warn(&format!("warning: {lack}"));
    }
    match &jobs[..] {
        _ if args.processes => views::process_csv::write(&jobs, std::io::stdout().lock())?,
        _ if args.lines => {
            ensure!(
                jobs.iter().any(|job| !job.code.is_empty()),
                "job {} has no lines: none of its memory was attributed to code",
                jobs[0].job
            );
            views::line_csv::write(&jobs, std::io::stdout().lock())?
        }
        _ if !args.folded => views::csv::write_timelines(&jobs, std::io::stdout().lock())?,
        [job] => match views::folded::folded(job) {
            Some(stacks) => output::print(&stacks)?,
            None => bail!("job {} has no stacks: none of its memory was attributed to code", job.job),
        },
        _ => bail!("--folded takes one job; name one element, as in 123_4"),
    }
    Ok(ExitCode::SUCCESS)
}
