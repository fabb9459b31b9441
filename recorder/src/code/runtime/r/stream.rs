//! How far R has read its script. It reads a line at a time, so that is the end of the statement that runs.

use crate::code::memory::Memory;
use crate::code::origin::{self, Origin};
use crate::code::proc;
use memprofile_report::store::open_regular;
use std::path::Path;

/// In glibc's `FILE`.
const NEXT_TO_READ: usize = 8;
const END_OF_BUFFER: usize = 16;
const NEXT_STREAM: usize = 104;
const DESCRIPTOR: usize = 112;

const MOST_STREAMS: usize = 64;

pub struct Stream {
    address: u64,
    descriptor: i32,
    pub file: String,
    pub text: String,
    /// The text has plain line ends, so where the file has two bytes for each, positions differ.
    has_long_line_ends: bool,
}

impl Stream {
    /// `streams` is where glibc keeps its list. R reads `--file`, or a temporary file for `-e`, or else its stdin.
    pub fn find(origin: &Origin, memory: &Memory, streams: u64) -> Option<Self> {
        let mut own = origin.arguments.iter().take_while(|word| *word != "--args");
        let has_expression = own.clone().any(|word| word == "-e");
        let by_file = own.clone().find_map(|word| word.strip_prefix("--file="));
        let named =
            by_file.or_else(|| own.find(|word| *word == "-f").and_then(|_| own.next()).map(String::as_str));
        let named = named.map(|file| file.replace("~+~", " "));
        let mut address = memory.word(streams, 0)?;
        for _ in 0..MOST_STREAMS {
            let fields = memory.fields(address, &[DESCRIPTOR])?;
            let descriptor = fields.int(DESCRIPTOR);
            let link = format!("/proc/{}/fd/{descriptor}", origin.pid);
            let target = std::fs::read_link(&link).unwrap_or_default();
            let name = target.file_name().unwrap_or_default().to_string_lossy();
            let file = match &named {
                Some(file)
                    if descriptor > 2
                        && std::fs::canonicalize(origin.path_to(file.as_ref()))
                            .is_ok_and(|it| it.file_name() == target.file_name()) =>
                {
                    Some(origin.directory.join(file).to_string_lossy().into_owned())
                }
                None if has_expression => name.starts_with("Rscript").then(|| "-e".to_owned()),
                None if descriptor == 0 => Some(target.to_string_lossy().into_owned()),
                _ => None,
            };
            if let Some(file) = file {
                let opened = open_regular(Path::new(&link)).ok()?;
                let length = opened.metadata().ok()?.len() as usize;
                let text = origin::source_text(opened)?.replace('\0', "");
                return Some(Self {
                    address,
                    descriptor,
                    file,
                    has_long_line_ends: length >= text.len() + text.lines().count().max(4),
                    text,
                });
            }
            address = fields.word(NEXT_STREAM);
        }
        None
    }

    /// In `text`.
    pub fn position(&self, origin: &Origin, memory: &Memory) -> Option<usize> {
        let fields = memory.fields(self.address, &[END_OF_BUFFER])?;
        let buffered = fields.word(END_OF_BUFFER).checked_sub(fields.word(NEXT_TO_READ))?;
        let mut left = proc::position(origin.pid, self.descriptor)?.checked_sub(buffered)? as usize;
        if !self.has_long_line_ends {
            return Some(left);
        }
        let read = self
            .text
            .split_inclusive('\n')
            .take_while(|line| left.checked_sub(line.len() + 1).inspect(|rest| left = *rest).is_some());
        Some(read.map(str::len).sum())
    }
}
