//! Another process's memory, which may change while it is read, and may hold anything.

use std::fs::File;
use std::os::unix::fs::FileExt;

pub struct Memory(pub File);

/// The start of a structure.
pub struct Fields(Vec<u8>);

impl Memory {
    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        (address != 0 && self.0.read_exact_at(&mut bytes, address).is_ok()).then_some(bytes)
    }

    /// As far as the word at the last of these offsets.
    pub fn fields(&self, address: u64, offsets: &[usize]) -> Option<Fields> {
        self.bytes(address, offsets.iter().max()? + 8).map(Fields)
    }

    pub fn word(&self, address: u64, offset: usize) -> Option<u64> {
        Some(self.fields(address.checked_add(offset as u64).filter(|_| address != 0)?, &[0])?.word(0))
    }
}

impl Fields {
    pub fn word(&self, offset: usize) -> u64 {
        self.0.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_ne_bytes(*bytes))
    }

    pub fn int(&self, offset: usize) -> i32 {
        self.0.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| i32::from_ne_bytes(*bytes))
    }

    pub fn byte(&self, offset: usize) -> u8 {
        self.0.get(offset).copied().unwrap_or(0)
    }
}
