//! Reads all CPUs' rings, in the order in which things happened.

use super::record::{self, Record};
use memprofile_core::faults::events::{Buffer, Ring, WAKE_RECORD_BYTES};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

/// Gives each record with the index of its ring. A ring that is left full drops what comes, at no cost to the job.
pub fn drain(rings: &[Arc<Ring>], mut take: impl FnMut(usize, Record)) {
    // First, so that what this leaves in a ring has rung its bell.
    for ring in rings {
        allow_one_wake_record(&ring.bell);
    }
    let rings: Vec<&Buffer> = rings.iter().map(|ring| &ring.samples).collect();
    let heads: Vec<u64> = rings.iter().map(|ring| counter(ring, HEAD).load(Ordering::Acquire)).collect();
    let mut order = Vec::new();
    for (index, (ring, head)) in rings.iter().zip(&heads).enumerate() {
        let mut position = counter(ring, TAIL).load(Ordering::Relaxed);
        while position < *head {
            let (mut header, mut time) = ([0; 8], [0; 8]);
            copy(ring, position, &mut header);
            let length = record::length(header);
            if length < 16 || position + length as u64 > *head {
                break;
            }
            copy(ring, position + record::time_offset(header) as u64, &mut time);
            order.push((u64::from_ne_bytes(time), index, position, length));
            position += length as u64;
        }
    }
    order.sort();
    let mut bytes = Vec::new();
    for (_, index, position, length) in order {
        bytes.resize(length, 0);
        copy(rings[index], position, &mut bytes);
        if let Some(record) = Record::parse(&bytes) {
            take(index, record);
        }
    }
    rings.iter().zip(heads).for_each(|(ring, head)| counter(ring, TAIL).store(head, Ordering::Release));
}

/// The kernel writes up to the byte before the tail.
fn allow_one_wake_record(bell: &Buffer) {
    let head = counter(bell, HEAD).load(Ordering::Acquire);
    counter(bell, TAIL)
        .store((head + 2 * WAKE_RECORD_BYTES).wrapping_sub(bell.bytes() as u64), Ordering::SeqCst);
}

fn counter(ring: &Buffer, offset: usize) -> &AtomicU64 {
    // SAFETY: both counters are aligned words in the ring's first page, which the kernel also treats as atomic.
    unsafe { AtomicU64::from_ptr(ring.mapping().add(offset).cast().as_ptr()) }
}

fn copy(ring: &Buffer, position: u64, into: &mut [u8]) {
    let start = position as usize % ring.bytes();
    let first = into.len().min(ring.bytes() - start);
    let second = (into.len() - first).min(start);
    // SAFETY: both parts lie within the data, and the kernel does not write between the tail and the head.
    unsafe {
        let data = ring.mapping().add(rustix::param::page_size()).as_ptr();
        data.add(start).copy_to_nonoverlapping(into.as_mut_ptr(), first);
        data.copy_to_nonoverlapping(into[first..].as_mut_ptr(), second);
    }
}
