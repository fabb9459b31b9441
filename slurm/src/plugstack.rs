//! The plugin's lines in plugstack.conf.

use crate::conf::Conf;
use memprofile_core::settings::Settings;
use std::path::{Path, PathBuf};

const DEEPEST_INCLUDE: u32 = 4;

pub fn path(conf: &Conf) -> PathBuf {
    conf.path.with_file_name("").join(conf.get("plugstackconfig").unwrap_or("plugstack.conf"))
}

/// The words of each.
pub fn our_lines(conf: &Conf) -> Vec<Vec<String>> {
    lines_in(&path(conf), 0)
}

pub fn settings(conf: &Conf) -> Option<Settings> {
    Some(Settings::parse(our_lines(conf).first()?.iter().skip(2).map(String::as_str)).0)
}

fn lines_in(file: &Path, depth: u32) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split('#').next());
    let ours = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["include", pattern] if depth < DEEPEST_INCLUDE => {
            let files = glob::glob(&file.with_file_name("").join(pattern).to_string_lossy())
                .into_iter()
                .flatten()
                .flatten();
            files.flat_map(|file: PathBuf| lines_in(&file, depth + 1)).collect()
        }
        ref words @ [_, plugin, ..] if plugin.ends_with("memprofile.so") => {
            vec![words.iter().map(|word| word.to_string()).collect()]
        }
        _ => Vec::new(),
    };
    lines.flat_map(ours).collect()
}
