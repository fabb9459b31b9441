//! The `memprofile` command.

mod args;
mod commands;
mod credentials;
mod output;
mod requests;
mod slurm;
mod store;
mod usage;
mod views;

use args::{Cli, Command};
use clap::Parser;
use std::process::ExitCode;

/// The exit status when the command itself fails; for `check`, "cannot tell".
const FAILED: u8 = 2;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Report(args) => commands::report::run(args),
        Command::Export(args) => commands::export::run(args),
        Command::Usage(args) => commands::usage::run(args),
        _ => Err(anyhow::anyhow!("not built yet")),
    };
    outcome.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        format!("{error:#}").lines().for_each(output::warn);
        ExitCode::from(FAILED)
    })
}
