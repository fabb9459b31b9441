//! The site that last faulted in each range of one process's addresses. Pure.

use crate::code::sites::Site;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Claims {
    /// By start. None overlap.
    ranges: BTreeMap<u64, (u64, Site)>,
}

pub type Claim = (Range<u64>, Site);

impl Claims {
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    pub fn bytes(&self) -> u64 {
        self.ranges.iter().map(|(start, (end, _))| end - start).sum()
    }

    /// The last that starts at or below the address.
    pub fn below(&self, address: u64) -> Option<Claim> {
        self.ranges.range(..=address).next_back().map(|(start, (end, site))| (*start..*end, *site))
    }

    pub fn above(&self, address: u64) -> Option<Claim> {
        self.ranges.range(address.checked_add(1)?..).next().map(|(start, (end, site))| (*start..*end, *site))
    }

    /// Tells `displaced` of each site that loses bytes by it.
    pub fn set(&mut self, range: Range<u64>, site: Site, displaced: impl FnMut(Site, u64)) {
        if range.is_empty() {
            return;
        }
        self.remove(range.clone(), displaced);
        let mut end = range.end;
        if let Some(&(next_end, _)) = self.ranges.get(&end).filter(|(_, next)| *next == site) {
            self.ranges.remove(&end);
            end = next_end;
        }
        match self.ranges.range_mut(..range.start).next_back() {
            Some((_, before)) if *before == (range.start, site) => before.0 = end,
            _ => drop(self.ranges.insert(range.start, (end, site))),
        }
    }

    pub fn remove(&mut self, range: Range<u64>, mut displaced: impl FnMut(Site, u64)) {
        while !range.is_empty()
            && let Some((old, site)) = self.below(range.end - 1).filter(|(old, _)| old.end > range.start)
        {
            displaced(site, old.end.min(range.end) - old.start.max(range.start));
            if old.start < range.start {
                self.ranges.insert(old.start, (range.start, site));
            } else {
                self.ranges.remove(&old.start);
            }
            if old.end > range.end {
                self.ranges.insert(range.end, (old.end, site));
            }
        }
    }

    pub fn rename(&mut self, from: Site, to: Site) {
        self.ranges.values_mut().filter(|(_, site)| *site == from).for_each(|(_, site)| *site = to);
    }

    /// Halves their number. Of each pair the longer stays, and takes the other's place too if that is near.
    pub fn coarsen(&mut self) {
        let all: Vec<_> = std::mem::take(&mut self.ranges).into_iter().collect();
        let merge = |pair: &[(u64, (u64, Site))]| {
            let (first, last) = (pair[0], pair[pair.len() - 1]);
            let lengths = (first.1.0 - first.0, last.1.0 - last.0);
            // Drawn in proportion to length, so that no site gains on average.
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
            let (mut claims, mut plain) = (Claims::default(), [None; 80]);
            for (start, length, site) in changes {
                let (range, mut lost) = (start..start + length, 0);
                let cells = &mut plain[start as usize..range.end as usize];
                match site {
                    0 => claims.remove(range, |_, bytes| lost += bytes),
                    _ => claims.set(range, Site(site), |_, bytes| lost += bytes),
                }
                prop_assert_eq!(lost as usize, cells.iter().flatten().count());
                cells.fill((site > 0).then_some(Site(site)));
            }
            for (address, site) in (0..).zip(plain) {
                prop_assert_eq!(claims.below(address).filter(|(range, _)| range.end > address).map(|(_, site)| site), site);
            }
        }
    }
}
