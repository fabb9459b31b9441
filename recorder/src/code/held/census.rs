//! Probes one page in each cell of a process's address space, and counts the cell for whoever claims that page.

use super::claims::{Claims, scatter};
use super::pagemap::Page;
use crate::code::sites::{BySite, Site};
use crate::maps::{Backing, Mapping};
use std::collections::HashSet;
use std::ops::Range;

const SMALLEST_CELL: u64 = 256 << 10;
const ALL_PROBES: u64 = 32_768;

/// Of all the step's processes at one time. They are taken oldest first, and a shared page counts for the first.
pub struct Census {
    cell: u64,
    /// By family and address, or by file and offset.
    counted: HashSet<(u64, u64)>,
}

/// What it found in one process.
#[derive(Default)]
pub struct Count {
    pub claimed: BySite,
    pub holes: Vec<Hole>,
    /// Counted for an older process.
    pub elsewhere: u64,
}

/// Resident memory between two claims, or a claim and its mapping's end.
#[derive(Default)]
pub struct Hole {
    pub gap: Range<u64>,
    pub below: Option<Site>,
    pub above: Option<Site>,
    /// Each with the bytes that it stands for.
    pub cells: Vec<(Range<u64>, u64)>,
}

impl Hole {
    pub fn bytes(&self) -> u64 {
        self.cells.iter().map(|(_, bytes)| bytes).sum()
    }
}

pub struct Space<'a> {
    pub mappings: &'a [Mapping],
    pub family: u64,
    pub resident: u64,
}

impl Census {
    /// `largest` is the size of the largest process.
    pub fn new(processes: usize, largest: u64) -> Self {
        let probes = (ALL_PROBES / processes.max(1) as u64).clamp(128, 2048);
        Self { cell: (largest / probes).next_power_of_two().max(SMALLEST_CELL), counted: HashSet::new() }
    }

    /// Also removes the claims on what is no longer resident. `None`, with nothing changed, if the process is gone.
    pub fn count(
        &mut self,
        space: &Space,
        claims: &mut Claims,
        page: impl Fn(u64) -> Option<Page>,
    ) -> Option<Count> {
        let (mut resident, mut empty, mut covered) = (Vec::new(), Vec::new(), 0);
        for mapping in space.mappings.iter().filter(|mapping| mapping.backing != Backing::Nothing) {
            empty.push(covered..mapping.range.start);
            covered = mapping.range.end;
            self.probe(mapping, claims, &page, &mut resident, &mut empty)?;
        }
        empty.push(covered..u64::MAX);
        empty.into_iter().for_each(|range| claims.remove(range, |_, _| {}));

        // Pages of zeroes look like shared ones, but are not part of the process's size.
        let shared = resident.iter().filter(|(.., page)| *page == Page::Shared).count() as u64;
        let room = space.resident.saturating_sub((resident.len() as u64 - shared) * self.cell);
        let shared_cell = self.cell.min(room / shared.max(1));

        let mut count = Count::default();
        for (mapping, address, page) in resident {
            let bytes = if page == Page::Shared { shared_cell } else { self.cell };
            let is_first = match page {
                Page::Shared => self.counted.insert((space.family, address)),
                Page::File => {
                    self.counted.insert((mapping.inode, address - mapping.range.start + mapping.offset))
                }
                Page::Exclusive | Page::Absent => true,
            };
            match claims.below(address) {
                _ if !is_first => count.elsewhere += bytes,
                Some((range, site)) if range.end > address => {
                    *count.claimed.entry(site).or_default() += bytes
                }
                _ => self.add_to_hole(&mut count.holes, mapping, claims, address, bytes),
            }
        }
        Some(count)
    }

    fn probe<'a>(
        &self,
        mapping: &'a Mapping,
        claims: &Claims,
        page: impl Fn(u64) -> Option<Page>,
        resident: &mut Vec<(&'a Mapping, u64, Page)>,
        empty: &mut Vec<Range<u64>>,
    ) -> Option<()> {
        // Shared memory is probed at the same offsets in all processes, wherever each has mapped it.
        let is_shared = mapping.backing == Backing::SharedMemory;
        let origin = if is_shared { mapping.range.start.wrapping_sub(mapping.offset) } else { 0 };
        let index_of = |address: u64| address.wrapping_sub(origin) / self.cell;
        let start_of = |index: u64| origin.wrapping_add(index * self.cell);
        let (mut index, last) = (index_of(mapping.range.start), index_of(mapping.range.end - 1));
        let (mut absent_since, mut skipped_from, mut fine_until) = (index, index, index);
        while index <= last {
            let address = start_of(index).wrapping_add(scatter(index) % self.cell);
            let found = if mapping.range.contains(&address) { page(address)? } else { Page::Absent };
            if found != Page::Absent && (found != Page::File || is_shared) {
                if skipped_from < index {
                    (fine_until, index) = (index, skipped_from);
                    continue;
                }
                resident.push((mapping, address, found));
                // The cells at a stretch's ends may be resident in part.
                if index > absent_since + 2 {
                    empty.push(start_of(absent_since + 1)..start_of(index - 1));
                }
                absent_since = index + 1;
            }
            // A terabyte may be reserved, so steps grow with the empty stretch, but never pass the start of a claim.
            let step = if index < fine_until { 1 } else { ((index + 1 - absent_since) / 8).max(1) };
            let next_claim = claims.above(start_of(index + 1).wrapping_sub(1)).filter(|_| step > 1);
            skipped_from = index + 1;
            index = next_claim
                .map_or(last, |(range, _)| index_of(range.start).min(last))
                .clamp(index + 1, index + step);
        }
        if last > absent_since + 1 {
            empty.push(start_of(absent_since + 1)..start_of(last));
        }
        Some(())
    }

    fn add_to_hole(
        &self,
        holes: &mut Vec<Hole>,
        mapping: &Mapping,
        claims: &Claims,
        address: u64,
        bytes: u64,
    ) {
        if holes.last().is_none_or(|hole| !hole.gap.contains(&address)) {
            let below = claims.below(address).filter(|(range, _)| range.end > mapping.range.start);
            let above = claims.above(address).filter(|(range, _)| range.start < mapping.range.end);
            holes.push(Hole {
                gap: below.as_ref().map_or(mapping.range.start, |(range, _)| range.end)
                    ..above.as_ref().map_or(mapping.range.end, |(range, _)| range.start),
                below: below.map(|(_, site)| site),
                above: above.map(|(_, site)| site),
                cells: Vec::new(),
            });
        }
        if let Some(hole) = holes.last_mut() {
            let start = address / self.cell * self.cell;
            hole.cells.push((start.max(hole.gap.start)..(start + self.cell).min(hole.gap.end), bytes));
        }
    }
}
