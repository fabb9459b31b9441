//! Bounded reads of a process's files in `/proc`.

use crate::maps::{self, Mapping};
use memprofile_core::kernel::file::field;
use memprofile_core::units::{Bytes, Pid};
use std::io::Read;
use std::path::{Path, PathBuf};

const MOST_READ: u64 = 1 << 20;

/// Empty when the process is gone.
pub fn read(pid: Pid, name: &str) -> Vec<u8> {
    let mut text = Vec::with_capacity(4096);
    if let Ok(file) = std::fs::File::open(format!("/proc/{pid}/{name}")) {
        let _ = file.take(MOST_READ).read_to_end(&mut text);
    }
    text
}

/// The flags that one of its descriptors was opened with.
pub fn open_flags(pid: Pid, descriptor: &str) -> Option<i32> {
    let octal_digits = field(&read(pid, &format!("fdinfo/{descriptor}")), "flags")?;
    i32::from_str_radix(&octal_digits.to_string(), 8).ok()
}

/// Each mapping of a file, with its length.
pub fn mapped_files(pid: Pid) -> Vec<(PathBuf, Bytes)> {
    let of_files = maps::read(pid).into_iter().flatten().filter(|mapping| mapping.path.is_absolute());
    of_files.map(|Mapping { path, range, .. }| (path, Bytes(range.end - range.start))).collect()
}

/// The way to a path as that process sees it, which in a container is not as we do.
pub fn as_seen_by(pid: Pid, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}
