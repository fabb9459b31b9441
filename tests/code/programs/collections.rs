//! Rust's collections, inlined into the user's functions.

use std::collections::HashMap;
use std::hint::black_box;

fn main() {
    let mut counts = HashMap::with_capacity(7 << 20);
    for key in 0..3u64 << 20 {
        counts.insert(key, key); // holds 128
    }
    let mut reads = Vec::new();
    for number in 0..40u64 << 20 {
        reads.push(number); // holds 320
    }
    let names: Vec<String> = (0..2 << 20).map(|_| "x".repeat(black_box(50))).collect(); // holds 176
    std::thread::sleep(std::time::Duration::from_millis(300));
    black_box((counts, reads, names));
}
