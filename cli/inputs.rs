//! The inputs that `suggest` is given: files, directories, a size, or a file that lists them.

use anyhow::{Context, Result, ensure};
use memprofile_core::input;
use memprofile_core::records::Input;
use memprofile_core::units::parse_size;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const LONGEST_LIST: u64 = 16 << 20;

/// A list has the name of a file in one of its first lines.
const LINES_TO_TELL_A_LIST: usize = 3;

pub fn measure(paths: &[PathBuf]) -> Result<Vec<Input>> {
    paths.iter().map(|path| measure_one(path)).collect()
}

/// One for each element of an array.
pub fn measure_elements(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let [list] = paths else { return measure(paths) };
    let Some(lines) = lines_of_list(list) else { return measure(paths) };
    let of_line = |line: &String| {
        ensure!(!line.is_empty(), "it is empty, so it is not clear which element the next line is for");
        measure_one(line.as_ref())
    };
    (1..)
        .zip(&lines)
        .map(|(number, line)| of_line(line).with_context(|| format!("line {number} of {}", list.display())))
        .collect()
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

/// `None` for a file that is itself the input.
fn lines_of_list(path: &Path) -> Option<Vec<String>> {
    path.metadata().ok().filter(|about| about.len() <= LONGEST_LIST)?;
    let mut text = String::new();
    File::open(path).ok()?.take(LONGEST_LIST).read_to_string(&mut text).ok()?;
    let lines = text.trim_start_matches('\u{feff}').trim_end().lines();
    let lines: Vec<String> = lines.map(|line| line.trim().to_owned()).collect();
    // A data file may well have a line that is `.` or `/`.
    let names_a_file = |line: &String| Path::new(line).file_name().is_some() && Path::new(line).exists();
    lines.iter().take(LINES_TO_TELL_A_LIST).any(names_a_file).then_some(lines)
}
