//! Standard output and error, without the panics of `println!` on a closed pipe.

use memprofile_core::text::inert;
use std::io::{self, Write};

pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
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
pub fn progress(message: &'static str, length: usize) -> indicatif::ProgressBar {
    if length < 100 {
        return indicatif::ProgressBar::hidden();
    }
    let bar = indicatif::ProgressBar::new(length as u64).with_message(message);
    match indicatif::ProgressStyle::with_template("{msg} [{bar:40}] {pos}/{len}") {
        Ok(style) => bar.with_style(style.progress_chars("=> ")),
        Err(_) => bar,
    }
    .with_finish(indicatif::ProgressFinish::AndClear)
}
