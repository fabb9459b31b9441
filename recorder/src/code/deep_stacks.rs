//! How deep each process's first thread has gone into its stack. A recursion can use it all between two samples of the
//! process, but not without page faults.

use super::MIB;
use super::faults::record::Sample;
use crate::evidence::limits;
use memprofile_core::records::Extent;
use memprofile_core::units::{Bytes, Pid};
use rustc_hash::FxHashMap;

const MOST_FOLLOWED: usize = 4096;
const MOST_KEPT: usize = 4;

/// A fault this near to the stack pointer is on the stack.
const NEAR: u64 = 256 << 10;

/// A stack pointer that is further from the others is on another stack, such as a coroutine's.
const LONGEST_STEP: u64 = 4 * MIB;

#[derive(Default)]
pub struct DeepStacks {
    /// The lowest and the highest stack pointer.
    spans: FxHashMap<Pid, (u64, u64)>,
    pub found: Vec<Extent>,
}

impl DeepStacks {
    pub fn take(&mut self, sample: &Sample) {
        let (pid, sp) = (sample.pid, sample.registers.sp);
        if sample.tid != pid.0 || sample.address.abs_diff(sp) > NEAR {
            return;
        }
        if self.spans.len() > MOST_FOLLOWED {
            self.spans.clear();
        }
        let span = self.spans.entry(pid).or_insert((sp, sp));
        let is_same_stack = sp + LONGEST_STEP > span.0 && sp < span.1 + LONGEST_STEP;
        *span = if is_same_stack { (span.0.min(sp), span.1.max(sp)) } else { (sp, sp) };
        let depth = Bytes(span.1 - span.0);
        if let Some(known) = self.found.iter_mut().find(|known| known.pid == pid) {
            known.stack_bytes = known.stack_bytes.max(depth);
        } else if depth.0 > NEAR {
            // If the process has ended already, the limit is not known, and the rule takes its parent's.
            self.found.truncate(MOST_KEPT - 1);
            self.found.insert(0, Extent { stack_bytes: depth, ..limits::extent_without_mappings(pid) });
        }
    }
}
