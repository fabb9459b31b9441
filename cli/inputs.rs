//! The inputs that `suggest` is given: files, directories, a size, or a file that lists them.

use anyhow::{Context, Result, ensure};
use memprofile_core::input;
use memprofile_core::records::Input;
use memprofile_core::units::{Bytes, parse_size};
use memprofile_report::decoding::decoded;
use memprofile_report::output;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const LONGEST_LIST: Bytes = Bytes::mib(16);

pub fn measure(paths: &[PathBuf]) -> Result<Vec<Input>> {
    paths.iter().map(|path| measure_one(path)).collect()
}

/// One for each element of an array.
pub fn measure_elements(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let [list] = paths else { return measure(paths) };
    if list.is_dir() || !list.exists() {
        return measure(paths);
    }
    let text = read_start(list).with_context(|| format!("cannot read {}", list.display()))?;
    let lines = text.trim_ascii_end().split(|byte| *byte == b'\n');
    let lines = lines.map(|line| Path::new(OsStr::from_bytes(line.trim_ascii())));
    if !is_list(lines.clone()) {
        output::warn(&format!(
            "taking {} for the input of one element, as its first lines name no file",
            list.display()
        ));
        return measure(paths);
    }
    ensure!(text.len() as u64 <= LONGEST_LIST.0, "the list {} is longer than {LONGEST_LIST}", list.display());
    let of_line = |line: &Path| {
        ensure!(line != Path::new(""), "it is empty, so it is not clear which element the next line is for");
        measure_one(line)
    };
    (1..)
        .zip(lines)
        .map(|(number, line)| of_line(line).with_context(|| format!("line {number} of {}", list.display())))
        .collect()
}

/// A list names something that exists in its first three lines. `.` and `/` do not count, as data may have such lines.
fn is_list<'a>(lines: impl Iterator<Item = &'a Path>) -> bool {
    lines.take(3).any(|line| line.file_name().is_some() && line.exists())
}

fn measure_one(path: &Path) -> Result<Input> {
    // A bare number is more likely a sample's name that was mistyped.
    let size = path
        .to_str()
        .filter(|text| text.ends_with(char::is_alphabetic))
        .and_then(|text| parse_size(text).ok());
    match size.filter(|_| !path.exists()) {
        Some(bytes) => Ok(Input { bytes, path: path.display().to_string(), ..Input::default() }),
        None => input::measure(path).with_context(|| format!("cannot measure {}", path.display())),
    }
}

/// One byte more than a list may have.
fn read_start(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut text = Vec::new();
    decoded(File::open(path)?).take(LONGEST_LIST.0 + 1).read_to_end(&mut text)?;
    Ok(text)
}
