//! Small text files that the kernel makes anew on each read.

use crate::units::{Bytes, Pid};
use std::fs::{DirEntry, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Kept open, because opening costs more than reading.
pub struct Counter(File);

impl Counter {
    pub fn open(path: impl AsRef<Path>) -> Option<Self> {
        File::open(path).ok().map(Self)
    }

    /// Only where the kernel can reset it for this descriptor alone.
    pub fn open_resettable(path: impl AsRef<Path>) -> Option<Self> {
        File::options().read(true).write(true).open(path).ok().map(Self).filter(Self::reset)
    }

    pub fn reset(&self) -> bool {
        self.0.write_at(b"0\n", 0).is_ok()
    }

    /// These files hand over all that fits in one read. Only the first read allocates.
    pub fn parse<T>(&self, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let mut buffer = [0; 8192];
        let length = self.0.read_at(&mut buffer, 0).ok()?;
        parse(&buffer[..length])
    }

    pub fn number(&self) -> Option<u64> {
        self.parse(number)
    }

    /// v2 writes "no limit" as a word, and v1 as a huge number.
    pub fn limit(&self) -> Option<Bytes> {
        self.number().filter(|bytes| *bytes < 1 << 60).map(Bytes)
    }
}

/// For files that may be long.
pub fn read_all(path: impl AsRef<Path>) -> Option<Vec<u8>> {
    let mut text = Vec::with_capacity(4096);
    // `take` spares the two calls in which `File` asks for a size that these files do not have.
    File::open(path).ok()?.take(64 << 20).read_to_end(&mut text).ok()?;
    Some(text)
}

pub fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = DirEntry> {
    std::fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Of a folder that has an entry for each process or thread.
pub fn pids_in(folder: impl AsRef<Path>) -> impl Iterator<Item = Pid> {
    entries(folder).filter_map(|entry| pids(entry.file_name().as_encoded_bytes()).next())
}

/// The digits that the text begins with, after any blanks.
pub fn number(text: &[u8]) -> Option<u64> {
    let mut digits = text.trim_ascii_start().iter().take_while(|byte| byte.is_ascii_digit()).peekable();
    digits.peek()?;
    digits.try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add(u64::from(digit - b'0')))
}

/// Each line of the form `key 12` or `Key: 12 kB`.
pub fn fields(text: &[u8]) -> impl Iterator<Item = (&[u8], u64)> {
    text.split(|byte| *byte == b'\n').filter_map(|line| {
        let end = line.iter().position(|byte| matches!(byte, b' ' | b':'))?;
        Some((&line[..end], number(&line[end + 1..])?))
    })
}

pub fn field(text: &[u8], key: &str) -> Option<u64> {
    fields(text).find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| value)
}

pub fn pids(text: &[u8]) -> impl Iterator<Item = Pid> {
    let numbers = text.split(u8::is_ascii_whitespace).filter_map(number);
    // A process in another pid namespace is listed as 0.
    numbers.filter_map(|pid| i32::try_from(pid).ok()).filter(|pid| *pid > 0).map(Pid)
}
