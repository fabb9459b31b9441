//! Where Slurm says that a job's output file and work directory are.

use super::command;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(15);

/// The directories that may hold the job's folder, as the controller knows them.
pub fn from_scontrol(job: &str) -> Result<Vec<PathBuf>, String> {
    let text = ask("scontrol", &["show", "job", job])?;
    let records = text.split("\n\n").map(|record| {
        let field =
            |key: &str| record.lines().filter_map(|line| line.trim_start().strip_prefix(key)).next_back();
        directories(field("WorkDir=").unwrap_or_default(), field("StdOut=").unwrap_or_default())
    });
    Ok(records.flatten().collect())
}

/// The same from the accounting database, which remembers longer.
pub fn from_sacct(job: &str) -> Result<Vec<PathBuf>, String> {
    let query = |extra: &[&str]| ask("sacct", &[&["-nXP", "--delimiter=\x1f", "-j", job], extra].concat());
    // sacct knows the output file since Slurm 24.05.
    let text =
        query(&["-o", "WorkDir,StdOut", "--expand-patterns"]).or_else(|_| query(&["-o", "WorkDir"]))?;
    let records = text.lines().map(|line| line.split_once('\x1f').unwrap_or((line, "")));
    Ok(records.flat_map(|(work, output)| directories(work, output)).collect())
}

fn ask(program: &str, arguments: &[&str]) -> Result<String, String> {
    command::output(program, arguments, Instant::now() + PATIENCE)
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn directories(work: &str, output: &str) -> Vec<PathBuf> {
    let beside_output =
        Path::new(work).join(output).parent().filter(|_| !output.is_empty()).map(Path::to_owned);
    beside_output
        .into_iter()
        .chain([PathBuf::from(work)])
        .filter(|path| path.is_absolute() && path != Path::new("/dev"))
        .collect()
}
