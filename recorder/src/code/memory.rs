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

impl Memory {
    /// Up to its NUL, or as far as can be read.
    pub fn c_string(&self, address: u64, longest: usize) -> Option<String> {
        let bytes = self.some_bytes(address, longest);
        Some(memprofile_core::text::from_bytes(&bytes[..bytes.iter().position(|byte| *byte == 0)?]))
    }

    /// Fewer where the mapping ends.
    pub fn some_bytes(&self, address: u64, most: usize) -> Vec<u8> {
        let mut bytes = vec![0; most];
        let length = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }
}

/// Memory that is full of pointers into itself and of small numbers, which leads a reader furthest astray.
#[cfg(test)]
pub fn nonsense(seed: u64) -> Memory {
    use super::attribution::scatter;
    const LENGTH: u64 = 1 << 16;
    let word = |place: u64| match scatter(seed ^ place << 32) {
        number if number % 8 < 4 => (number >> 8) % LENGTH / 8 * 8,
        number if number % 8 < 7 => (number >> 8) % 24,
        number => number.wrapping_mul(0x9e37_79b9_7f4a_7c15),
    };
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&Vec::from_iter((0..LENGTH / 8).flat_map(|place| word(place).to_ne_bytes())), 0)
        .unwrap();
    Memory(file)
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
