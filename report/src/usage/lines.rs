//! Reads a source line by line in bounded memory, and counts what cannot be used.

use anyhow::{Context, Result, bail};
use memprofile_core::text::count;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// Far more than any record. The rest of a longer line is dropped.
pub const LONGEST_RECORD: usize = 1 << 20;

const GZIP: &[u8] = b"\x1f\x8b";

pub struct Lines {
    source: String,
    reader: BufReader<Box<dyn Read>>,
    number: u64,
}

impl Lines {
    pub fn new(source: impl Into<String>, reader: impl Read + 'static) -> Self {
        Self { source: source.into(), reader: BufReader::with_capacity(1 << 16, Box::new(reader)), number: 0 }
    }

    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::new("standard input", io::stdin()));
        }
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self::new(path.display().to_string(), file))
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Of the line last read.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Puts the next line, with its newline, in `line`. False at the end.
    pub fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        line.clear();
        self.read_bounded(line).with_context(|| format!("cannot read {}", self.source))?;
        self.number += 1;
        if self.number == 1 && line.starts_with(GZIP) {
            bail!("{} is compressed; pipe it through `zcat -f` and name - as the file", self.source);
        }
        Ok(!line.is_empty())
    }

    fn read_bounded(&mut self, line: &mut Vec<u8>) -> io::Result<()> {
        let length = self.reader.by_ref().take(LONGEST_RECORD as u64).read_until(b'\n', line)?;
        if length == LONGEST_RECORD && !line.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
        }
        Ok(())
    }
}

/// The records that could not be used.
#[derive(Default)]
pub struct Skipped {
    pub records: u64,
    first: Option<String>,
}

impl Skipped {
    pub fn add(&mut self, source: &str, line: u64, reason: &str) {
        self.records += 1;
        self.first.get_or_insert_with(|| format!("{source}, line {line}: {reason}"));
    }

    pub fn complaint(&self) -> Option<String> {
        let first = self.first.as_ref()?;
        Some(format!("skipped {}; the first is in {first}", count(self.records, "damaged record")))
    }
}
