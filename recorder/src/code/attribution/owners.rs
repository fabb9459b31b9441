//! The stack that last faulted in each range of one process's addresses. Pure.

use super::stack_id::StackId;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Owners {
    /// By start. None overlap.
    ranges: BTreeMap<u64, (u64, StackId)>,
}

pub type Owned = (Range<u64>, StackId);

impl Owners {
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    pub fn bytes(&self) -> u64 {
        self.ranges.iter().map(|(start, (end, _))| end - start).sum()
    }

    /// The last that starts at or below the address.
    pub fn below(&self, address: u64) -> Option<Owned> {
        self.ranges.range(..=address).next_back().map(|(start, (end, stack))| (*start..*end, *stack))
    }

    pub fn above(&self, address: u64) -> Option<Owned> {
        self.ranges
            .range(address.checked_add(1)?..)
            .next()
            .map(|(start, (end, stack))| (*start..*end, *stack))
    }

    /// Tells `displaced` of each stack that loses bytes by it.
    pub fn set(&mut self, range: Range<u64>, stack: StackId, displaced: impl FnMut(StackId, u64)) {
        if range.is_empty() {
            return;
        }
        self.remove(range.clone(), displaced);
        let mut end = range.end;
        if let Some(&(next_end, _)) = self.ranges.get(&end).filter(|(_, next)| *next == stack) {
            self.ranges.remove(&end);
            end = next_end;
        }
        match self.ranges.range_mut(..range.start).next_back() {
            Some((_, before)) if *before == (range.start, stack) => before.0 = end,
            _ => drop(self.ranges.insert(range.start, (end, stack))),
        }
    }

    pub fn remove(&mut self, range: Range<u64>, mut displaced: impl FnMut(StackId, u64)) {
        while !range.is_empty()
            && let Some((old, stack)) = self.below(range.end - 1).filter(|(old, _)| old.end > range.start)
        {
            displaced(stack, old.end.min(range.end) - old.start.max(range.start));
            if old.start < range.start {
                self.ranges.insert(old.start, (range.start, stack));
            } else {
                self.ranges.remove(&old.start);
            }
            if old.end > range.end {
                self.ranges.insert(range.end, (old.end, stack));
            }
        }
    }

    pub fn longest(&self) -> Option<Range<u64>> {
        self.ranges.iter().map(|(start, (end, _))| *start..*end).max_by_key(|range| range.end - range.start)
    }

    pub fn rename(&mut self, from: StackId, to: StackId) {
        self.ranges.values_mut().filter(|(_, stack)| *stack == from).for_each(|(_, stack)| *stack = to);
    }

    /// Halves their number. Of each pair the longer stays, and takes the other's place too if that is near.
    pub fn coarsen(&mut self) {
        let all: Vec<_> = std::mem::take(&mut self.ranges).into_iter().collect();
        let merge = |pair: &[(u64, (u64, StackId))]| {
            let (first, last) = (pair[0], pair[pair.len() - 1]);
            let lengths = (first.1.0 - first.0, last.1.0 - last.0);
            // Drawn in proportion to length, so that no stack gains on average.
            let kept = if scatter(first.0.wrapping_add(last.1.0)) % (lengths.0 + lengths.1) < lengths.0 {
                first
            } else {
                last
            };
            let is_near = last.0.saturating_sub(first.1.0) <= (lengths.0 + lengths.1).max(1 << 20);
            match (is_near, lengths.0 >= lengths.1) {
                (true, _) => (first.0, (last.1.0, kept.1.1)),
                (false, true) => first,
                (false, false) => last,
            }
        };
        self.ranges = all.chunks(2).map(merge).collect();
    }
}

/// A number that looks random, and is the same for the same seed.
pub fn scatter(seed: u64) -> u64 {
    let mixed = (seed ^ seed >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn the_newest_claim_wins_at_every_address(changes in prop::collection::vec((0..60u64, 0..20u64, 0..4u32), 0..40)) {
            let (mut owners, mut plain) = (Owners::default(), [None; 80]);
            for (start, length, stack) in changes {
                let (range, mut lost) = (start..start + length, 0);
                let cells = &mut plain[start as usize..range.end as usize];
                match stack {
                    0 => owners.remove(range, |_, bytes| lost += bytes),
                    _ => owners.set(range, StackId(stack), |_, bytes| lost += bytes),
                }
                prop_assert_eq!(lost as usize, cells.iter().flatten().count());
                cells.fill((stack > 0).then_some(StackId(stack)));
            }
            for (address, stack) in (0..).zip(plain) {
                prop_assert_eq!(owners.below(address).filter(|(range, _)| range.end > address).map(|(_, stack)| stack), stack);
            }
        }
    }
}
