use crate::args::SuggestArgs;
use anyhow::{Context, Result, anyhow, ensure};
use memprofile_core::units::parse_size;
use memprofile_report::{history, output};
use std::process::ExitCode;

pub fn run(args: SuggestArgs) -> Result<ExitCode> {
    let default =
        args.default.as_deref().map(parse_size).transpose().map_err(|why| anyhow!("--default: {why}"))?;
    let suggestion = history::runs(&args.work).and_then(|(jobs, site)| {
        let suggestion = history::suggest(&jobs, site).context("no earlier run was measured")?;
        // A run that ran out, or had a request to keep, tells more than its peak.
        let is_only_a_floor = jobs.iter().all(|job| {
            !job.has_finished_its_work() && !job.figures.ran_out() && job.figures.limit_bytes.is_none()
        });
        if is_only_a_floor {
            let peak = jobs.iter().filter_map(|job| job.figures.peak_bytes).max().unwrap_or_default();
            ensure!(
                default.is_some_and(|size| size < suggestion.per_node),
                "no earlier run has finished, so the {peak} that was seen is only a floor"
            );
            output::warn("no earlier run has finished, so this is only a floor");
        }
        Ok(suggestion)
    });
    let option = match (suggestion, default) {
        (Ok(suggestion), _) => suggestion.option(),
        (Err(why), Some(size)) => {
            output::warn(&format!("using the default, as {why:#}"));
            format!("--mem={}", size.slurm_size())
        }
        (Err(why), None) => return Err(anyhow!("{why:#}\nFor a first run, add --default SIZE.")),
    };
    output::print(&format!("{option}\n"))?;
    Ok(ExitCode::SUCCESS)
}
