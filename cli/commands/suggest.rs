use crate::args::SuggestArgs;
use anyhow::{Context, Result, anyhow};
use memprofile_core::units::parse_size;
use memprofile_report::{history, output};
use std::process::ExitCode;

pub fn run(args: SuggestArgs) -> Result<ExitCode> {
    let default =
        args.default.as_deref().map(parse_size).transpose().map_err(|why| anyhow!("--default: {why}"))?;
    let suggestion = history::runs(&args.work)
        .and_then(|(jobs, site)| history::suggest(&jobs, site).context("no earlier run was measured"));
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
