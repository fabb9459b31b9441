//! Reads a job's folder, or else its comment. The command's `lookup` finds them.

mod directory;
mod from_comment;
mod load;
mod siblings;

pub use directory::{Directory, Folder, job_of};
pub use from_comment::{NoAnswer, report as from_comment, site_of};
pub use load::{Target, load_all, load_job, load_job_as_of, open_regular, rows, rows_and_processes};
pub use siblings::consult_siblings;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// A new file is private, because a report holds command lines.
pub fn write_like_report(path: &Path, content: &[u8]) -> io::Result<()> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(content)
}
