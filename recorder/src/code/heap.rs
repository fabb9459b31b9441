//! Finds what is free inside glibc's malloc, by walking its heaps from outside.
//!
//! A chunk begins with two words, of which the second is its size. It is free if the next chunk's lowest bit is clear.
//! The job changes its heaps meanwhile, so a walk that does not end exactly at the heap's end counts for nothing.

use super::memory::Memory;
use crate::maps::{Backing, Mapping};
use std::ops::Range;

/// Smaller heaps hold too little to matter.
const SMALLEST_HEAP: u64 = 16 << 20;

/// The heaps of other threads' arenas lie at multiples of this.
const ARENA_ALIGNMENT: u64 = 64 << 20;

/// For one process. A read takes a few microseconds.
const MOST_READS: u32 = 60_000;
const READ_BYTES: usize = 8 << 10;

const PREVIOUS_IN_USE: u64 = 1;
const SMALLEST_CHUNK: u64 = 16;
const SMALLEST_KEPT: u64 = 1024;

pub fn has_large_heap(mappings: &[Mapping]) -> bool {
    heaps(mappings).iter().map(|heap| heap.end - heap.start).sum::<u64>() >= SMALLEST_HEAP
}

/// In order.
pub fn free_ranges(mappings: &[Mapping], memory: &Memory) -> Vec<Range<u64>> {
    let mut reads = 0;
    let mut free = Vec::new();
    for heap in heaps(mappings) {
        let mut starts = first_chunks(&heap, memory).into_iter();
        free.extend(starts.find_map(|start| walk(start..heap.end, memory, &mut reads)).unwrap_or_default());
    }
    free
}

fn heaps(mappings: &[Mapping]) -> Vec<Range<u64>> {
    let mut heaps: Vec<Range<u64>> = Vec::new();
    for mapping in mappings.iter().filter(|it| it.backing == Backing::Private && it.inode == 0) {
        let is_aligned = mapping.range.start.is_multiple_of(ARENA_ALIGNMENT);
        let is_main = mapping.file_name() == "[heap]";
        // `madvise` splits a heap into several mappings.
        match heaps.last_mut().filter(|last| last.end == mapping.range.start && (is_main || !is_aligned)) {
            Some(last) => last.end = mapping.range.end,
            None if is_main || is_aligned => heaps.push(mapping.range.clone()),
            None => {}
        }
    }
    heaps
}

/// An arena's heap begins with a header, and its first heap also with the arena, whose size varies with the release.
fn first_chunks(heap: &Range<u64>, memory: &Memory) -> Vec<u64> {
    if !heap.start.is_multiple_of(ARENA_ALIGNMENT) {
        return vec![heap.start];
    }
    let arena = memory.word(heap.start, 0).unwrap_or(0);
    match arena.wrapping_sub(heap.start) {
        ..=64 => (2100..2320).step_by(16).map(|size| (arena + size) / 16 * 16).collect(),
        _ if (32..=64).contains(&(arena % ARENA_ALIGNMENT)) => vec![heap.start + arena % ARENA_ALIGNMENT],
        _ => Vec::new(),
    }
}

fn walk(heap: Range<u64>, memory: &Memory, reads: &mut u32) -> Option<Vec<Range<u64>>> {
    let (mut window_start, mut window) = (0, Vec::new());
    let (mut chunk, mut previous) = (heap.start, heap.start);
    let mut free = Vec::new();
    while chunk < heap.end {
        if chunk + 16 > window_start + window.len() as u64 {
            *reads += 1;
            // Past a large chunk, the next is likely large too.
            let length = if chunk - previous > READ_BYTES as u64 { 256 } else { READ_BYTES };
            window_start = chunk;
            window = memory.some_bytes(chunk, length);
        }
        let word = u64::from_ne_bytes(*window.get((chunk - window_start) as usize + 8..)?.first_chunk()?);
        let size = word & !15;
        if word & PREVIOUS_IN_USE == 0 && chunk - previous >= SMALLEST_KEPT {
            free.push(previous..chunk);
        }
        // A full heap of an arena ends with a chunk of no size.
        if size == 0 && chunk > heap.start && heap.end - chunk <= 32 {
            return Some(free);
        }
        if size < SMALLEST_CHUNK || *reads > MOST_READS {
            return None;
        }
        (previous, chunk) = (chunk, chunk.checked_add(size)?);
    }
    // The last chunk is the heap's free top.
    free.push(previous..chunk);
    (chunk == heap.end).then_some(free)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::FileExt;

    fn heap_of(sizes_and_flags: &[u64]) -> Option<Vec<Range<u64>>> {
        let (file, mut address) = (tempfile::tempfile().unwrap(), 4096);
        for word in sizes_and_flags {
            file.write_all_at(&word.to_ne_bytes(), address + 8).unwrap();
            address += word & !15;
        }
        walk(4096..4096 + 65_536, &Memory(file), &mut 0)
    }

    #[test]
    fn a_chunk_is_free_when_the_next_says_so_and_a_torn_heap_gives_nothing() {
        assert_eq!(heap_of(&[4097, 8193, 4096, 49_153]), Some(vec![8192..16_384, 20_480..69_632]));
        assert_eq!(heap_of(&[4097, 8193, 4096, 50_001]), None);
    }
}
