use crate::args::ReportArgs;
use anyhow::{Context, Result, anyhow, bail};
use memprofile_report::summary::{Comparison, JobReport};
use memprofile_report::views::{self, terminal::Look};
use memprofile_report::{output, store};
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

/// The two shapes of `--json`.
#[derive(schemars::JsonSchema, serde::Serialize)]
#[serde(untagged)]
#[schemars(title = "memprofile report")]
enum Report {
    Job(Box<JobReport>),
    Jobs(Comparison),
}

pub fn run(args: ReportArgs) -> Result<ExitCode> {
    if args.schema {
        let schema = schemars::generate::SchemaSettings::default().for_serialize().into_generator();
        return print_json(&schema.into_root_schema_for::<Report>());
    }
    let step = args
        .step
        .as_ref()
        .map(|step| step.to_ascii_lowercase().parse())
        .transpose()
        .map_err(|error: String| anyhow!(error))?;
    let mut jobs = store::open(&args.jobs, step)?;
    let report = match jobs.len() {
        1 => Report::Job(Box::new(jobs.remove(0))),
        _ => Report::Jobs(Comparison::new(jobs)),
    };

    if args.json {
        return print_json(&report);
    } else if args.env {
        let Report::Job(job) = &report else {
            bail!("--env describes one job; name one element, such as 123_4")
        };
        output::print(&views::env::render(job))?;
    } else if let Some(file) = &args.html {
        let page = match &report {
            Report::Job(job) => views::html::job(job)?,
            Report::Jobs(comparison) => views::html::comparison(comparison)?,
        };
        store::write_like_report(file, page.as_bytes())
            .with_context(|| format!("cannot write {}", file.display()))?;
    } else {
        let look = Look::of_stdout();
        output::print(&match &report {
            Report::Job(job) => views::terminal::job(job, look),
            Report::Jobs(comparison) => views::terminal::comparison(comparison, look),
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_json(value: &impl serde::Serialize) -> Result<ExitCode> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut stdout, value)?;
    writeln!(stdout)?;
    stdout.flush()?;
    Ok(ExitCode::SUCCESS)
}
