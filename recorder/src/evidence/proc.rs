//! Bounded reads of a process's files in `/proc`.

use memprofile_core::units::{Bytes, Pid};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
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

/// What follows `key:` on its line.
pub fn value<'a>(text: &'a [u8], key: &str) -> Option<&'a str> {
    let rest = text
        .split(|byte| *byte == b'\n')
        .find_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b":"))?;
    str::from_utf8(rest).ok()?.split_whitespace().next()
}

pub fn kib(status: &[u8], key: &str) -> Option<Bytes> {
    value(status, key)?.parse().ok().map(Bytes::kib)
}

/// The flags that one of its descriptors was opened with.
pub fn open_flags(pid: Pid, descriptor: &str) -> Option<i32> {
    i32::from_str_radix(value(&read(pid, &format!("fdinfo/{descriptor}")), "flags")?, 8).ok()
}

/// Each mapping of a file, with its length.
pub fn mapped_files(pid: Pid) -> Vec<(PathBuf, Bytes)> {
    let of_line = |line: &[u8]| {
        let path = &line[line.iter().position(|byte| *byte == b'/')?..];
        let (from, to) = str::from_utf8(line.split(|byte| *byte == b' ').next()?).ok()?.split_once('-')?;
        let address = |text| u64::from_str_radix(text, 16).ok().map(Bytes);
        Some((OsStr::from_bytes(path).into(), address(to)? - address(from)?))
    };
    read(pid, "maps").split(|byte| *byte == b'\n').filter_map(of_line).collect()
}

/// The way to a path as that process sees it, which in a container is not as we do.
pub fn as_seen_by(pid: Pid, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}
