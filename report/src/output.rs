//! Standard output and error, without the panics of `println!` on a closed pipe.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use memprofile_core::text::inert;
use std::io::{self, Write};
use std::path::PathBuf;

pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut stdout, value)?;
    writeln!(stdout)?;
    Ok(stdout.flush()?)
}

/// One line on stderr, in one write so that it cannot mix with the job's own.
pub fn try_warn(message: &str) -> io::Result<()> {
    io::stderr().write_all(format!("memprofile: {}\n", inert(message)).as_bytes())
}

pub fn warn(message: &str) {
    let _ = try_warn(message);
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let kind = match cause.downcast_ref::<csv::Error>().map(csv::Error::kind) {
            Some(csv::ErrorKind::Io(error)) => Some(error.kind()),
            _ => cause.downcast_ref::<io::Error>().map(io::Error::kind),
        };
        let kind = kind.or_else(|| cause.downcast_ref::<serde_json::Error>()?.io_error_kind());
        kind == Some(io::ErrorKind::BrokenPipe)
    })
}

/// A bar on a terminal's stderr that shows up only when the work takes a while.
pub fn progress(message: &'static str, length: usize) -> ProgressBar {
    if length < 100 { ProgressBar::hidden() } else { bar(message, length as u64, "{pos}/{len}") }
}

/// The same for reading these files. A pipe's length is not known, so it gets none.
pub fn progress_through(files: &[PathBuf]) -> ProgressBar {
    let length: u64 = files.iter().filter_map(|file| file.metadata().ok()).map(|about| about.len()).sum();
    if length < 8 << 20 { ProgressBar::hidden() } else { bar("Reading", length, "{percent}%") }
}

fn bar(message: &'static str, length: u64, figure: &str) -> ProgressBar {
    let bar = ProgressBar::new(length).with_message(message);
    match ProgressStyle::with_template(&format!("{{msg}} [{{bar:40}}] {figure}")) {
        Ok(style) => bar.with_style(style.progress_chars("=> ")),
        Err(_) => bar,
    }
    .with_finish(ProgressFinish::AndClear)
}
