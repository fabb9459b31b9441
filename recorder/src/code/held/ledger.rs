//! What each site holds in one process. Pure.
//!
//! A census is exact but dear. In between, touches are added to its result, which stays true until memory is freed.

use super::census::{Count, Hole};
use super::claims::{Claim, Claims};
use crate::code::MIB;
use crate::code::faults::sweeps::Touch;
use crate::code::sites::{BySite, Site};
use memprofile_core::faults::events::PERIOD;
use std::cmp::Reverse;
use std::ops::Range;

/// How far a sweep over huge pages can go beyond its first or last sample.
const REACH: u64 = PERIOD * 2 * MIB;

#[derive(Default)]
pub struct Ledger {
    pub claims: Claims,
    /// What was last taken from a site because a sweep was about to go over it.
    cleared: Option<Claim>,
    held: BySite,
    resident: u64,
    /// Of that, what counts for an older process.
    elsewhere: u64,
    shared: u64,
    /// Since the last reading of its size.
    just_touched: u64,
    was_huge: bool,
    is_sampled: bool,
    is_changed: bool,
    since: SinceCensus,
}

#[derive(Default)]
struct SinceCensus {
    touched: u64,
    grown: u64,
    freed: u64,
    newly_shared: u64,
    /// The ends of such a sweep stay unsampled, whatever is touched after it.
    has_swept_huge_pages: bool,
    /// Growth that no sample stands for, as from `read` or `MAP_POPULATE`.
    unseen: u64,
    /// The sites under which that was seen to happen.
    polled: Vec<(Site, u64)>,
}

impl Ledger {
    /// A fork begins with memory that is its parent's.
    pub fn new(resident: u64, is_fork: bool) -> Self {
        let (elsewhere, grown) = if is_fork { (resident, 0) } else { (0, resident) };
        let since = SinceCensus { grown, unseen: grown, ..SinceCensus::default() };
        Self { resident, elsewhere, since, ..Self::default() }
    }

    pub fn resident(&self) -> u64 {
        self.resident
    }

    /// Its part of the step's memory. A copy on write adds to that, although the process does not grow.
    pub fn size(&self) -> u64 {
        let copied = self.since.touched.saturating_sub(self.since.grown);
        self.resident.saturating_sub(self.elsewhere.saturating_sub(copied))
    }

    /// By how much [`Self::held`] may be wrong.
    pub fn doubt(&self) -> u64 {
        self.since.freed + self.since.touched.saturating_sub(self.since.grown)
    }

    pub fn freed(&self) -> u64 {
        self.since.freed
    }

    pub fn changed(&self) -> u64 {
        self.since.grown.max(self.since.touched) + self.since.freed
    }

    /// Growth that no sample stands for, if it is more than sampling leaves behind anyway.
    pub fn unseen(&self) -> u64 {
        // Each CPU counts for itself, so a thread that moves can go twice as far.
        let lag =
            if self.was_huge || self.since.has_swept_huge_pages { 2 * REACH + 4 * MIB } else { 4 * MIB };
        if self.since.unseen > lag { self.since.unseen } else { 0 }
    }

    /// Whether it is growing in a way that samples do not show.
    pub fn is_unsampled(&self) -> bool {
        self.unseen() > 0 || !self.was_huge && self.since.unseen > MIB / 2
    }

    /// Since [`Self::mark_seen`].
    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    pub fn mark_seen(&mut self) {
        self.is_changed = false;
    }

    /// Never more in all than the process's size.
    pub fn held(&self) -> impl Iterator<Item = (Site, u64)> {
        let scale = (self.size() as f64 / self.held.values().sum::<u64>().max(1) as f64).min(1.0);
        let known = self.held.iter().filter(|(site, bytes)| site.is_known() && **bytes > 0);
        known.map(move |(site, bytes)| (*site, (*bytes as f64 * scale) as u64))
    }

    /// Its site may become known only later.
    pub fn notice(&mut self, touch: &Touch) {
        (self.just_touched, self.was_huge) = (self.just_touched + touch.bytes, touch.is_huge);
        self.since.has_swept_huge_pages |= touch.is_huge;
        self.is_sampled = true;
    }

    pub fn place(&mut self, touch: &Touch, site: Site) {
        let mut displace = |loser, bytes| {
            self.held.entry(loser).and_modify(|held| *held = held.saturating_sub(bytes));
        };
        // A fault inside another site's range shows that it was freed, and huge pages go far beyond their samples.
        let last = touch.range.end - 1;
        let old = match self.cleared.clone().filter(|(range, _)| range.contains(&last)) {
            Some((range, loser)) => self.claims.below(range.end).filter(|(_, other)| *other == loser),
            None => self.claims.below(last),
        };
        if let Some((old, loser)) =
            old.filter(|(old, other)| touch.is_huge && old.end > last && *other != site)
        {
            let beyond = touch.range.start.saturating_sub(REACH).max(old.start)
                ..(touch.range.end + REACH).min(old.end);
            self.claims.remove(beyond.clone(), &mut displace);
            self.cleared = Some((beyond, loser));
        }
        self.claims.set(touch.range.clone(), site, displace);
        *self.held.entry(site).or_default() += touch.bytes;
        self.is_changed = true;
    }

    /// The next census finds its addresses.
    pub fn place_polled(&mut self, site: Site, bytes: u64) {
        *self.held.entry(site).or_default() += bytes;
        match self.since.polled.last_mut() {
            Some((last, sum)) if *last == site => *sum += bytes,
            _ => self.since.polled.push((site, bytes)),
        }
    }

    pub fn resize(&mut self, resident: u64) {
        let (grown, touched) =
            (resident.saturating_sub(self.resident), std::mem::take(&mut self.just_touched));
        let since = &mut self.since;
        since.freed += self.resident.saturating_sub(resident);
        (since.grown, since.touched) = (since.grown + grown, since.touched + touched);
        since.unseen = (since.unseen + grown).saturating_sub(touched);
        self.is_changed |= std::mem::replace(&mut self.resident, resident) != resident;
    }

    /// Takes how much of it is shared memory.
    pub fn share(&mut self, shared: u64) {
        self.since.newly_shared += shared.saturating_sub(std::mem::replace(&mut self.shared, shared));
    }

    /// The process is gone, so what it touched last cannot have been read in its size.
    pub fn close(&mut self) {
        let beyond = self.held.values().sum::<u64>().saturating_sub(self.size());
        self.resize(self.resident + self.just_touched.min(beyond));
    }

    pub fn take_census(&mut self, count: Count) {
        let Count { claimed, mut holes, elsewhere } = count;
        let unseen = self.unseen();
        let mut lost = std::mem::replace(&mut self.held, claimed);
        lost.iter_mut().for_each(|(site, bytes)| {
            *bytes = bytes.saturating_sub(self.held.get(site).map_or(0, |now| *now))
        });
        let mut polled = std::mem::take(&mut self.since).polled;
        (self.elsewhere, self.is_changed) = (elsewhere, true);

        // What no sample saw goes first, so that no neighbour takes it by accident.
        let rest = unseen.saturating_sub(polled.iter().map(|(_, bytes)| bytes).sum());
        let has_polled = !polled.is_empty();
        polled.sort_by_key(|(_, bytes)| Reverse(*bytes));
        polled.push((if has_polled { Site::UNKNOWN } else { Site::JUST_BEFORE }, rest));
        holes.sort_by_cached_key(|hole| Reverse(hole.bytes()));
        for (site, bytes) in polled {
            lost.entry(site).and_modify(|lost| *lost = lost.saturating_sub(bytes));
            self.give_unseen(&mut holes, site, bytes);
        }
        if has_polled {
            self.forget_just_before();
        }
        if !self.is_sampled {
            self.doubt_remnants(&lost);
        }
        for hole in holes {
            let heir = heir(&hole, &lost);
            heir.map(|site| lost.entry(site).and_modify(|lost| *lost = lost.saturating_sub(hole.bytes())));
            for (cell, bytes) in &hole.cells {
                self.give(
                    cell.clone(),
                    *bytes,
                    heir.or_else(|| nearest(&hole, cell)).unwrap_or(Site::UNKNOWN),
                );
            }
        }
    }

    /// Without samples, what seems left of freed memory may be the next line's, which has begun to use its addresses.
    fn doubt_remnants(&mut self, lost: &BySite) {
        for (site, bytes) in lost.iter().filter(|(site, bytes)| site.is_known() && **bytes > 16 * MIB) {
            if let Some(left) = self.held.get(site).copied().filter(|left| *left < bytes * 4) {
                self.held.remove(site);
                self.claims.rename(*site, Site::JUST_BEFORE);
                *self.held.entry(Site::JUST_BEFORE).or_default() += left;
            }
        }
    }

    /// Growth from before polling began can no longer be joined to a line.
    pub fn forget_just_before(&mut self) {
        if let Some(bytes) = self.held.remove(&Site::JUST_BEFORE) {
            self.claims.rename(Site::JUST_BEFORE, Site::UNKNOWN);
            *self.held.entry(Site::UNKNOWN).or_default() += bytes;
        }
    }

    fn give_unseen(&mut self, holes: &mut [Hole], site: Site, mut left: u64) {
        for hole in holes {
            let mut taken = 0;
            // A little more is allowed, as the process went on growing during the census.
            let mut allowed = if hole.bytes() < left + left / 8 + 4 * MIB { hole.bytes() } else { left };
            while left > 0
                && allowed > 0
                && let Some((cell, bytes)) = hole.cells.get(taken).cloned()
            {
                self.give(cell, bytes, site);
                (allowed, taken) = (allowed.saturating_sub(bytes), taken + 1);
            }
            left = left.saturating_sub(hole.cells.drain(..taken).map(|(_, bytes)| bytes).sum());
            // The line went on with what it had begun before it was first polled.
            if taken > 0
                && site.is_known()
                && hole.below == Some(Site::JUST_BEFORE)
                && let Some((range, Site::JUST_BEFORE)) = self.claims.below(hole.gap.start - 1)
            {
                let earlier = self.held.entry(Site::JUST_BEFORE).or_default();
                let bytes = (range.end - range.start).min(*earlier);
                *earlier -= bytes;
                self.give(range, bytes, site);
            }
        }
    }

    fn give(&mut self, range: Range<u64>, bytes: u64, site: Site) {
        self.claims.set(range, site, |_, _| {});
        *self.held.entry(site).or_default() += bytes;
    }
}

/// The most that can count twice: until a census, shared memory counts for each process that has touched it.
pub fn overlap<'a>(ledgers: impl Iterator<Item = &'a Ledger> + Clone) -> u64 {
    let all: u64 = ledgers.clone().map(|ledger| ledger.shared).sum();
    ledgers.map(|ledger| ledger.since.newly_shared.min(all - ledger.shared)).sum()
}

/// The site that all of a hole belongs to. `mremap` moves pages without faults, so what a site lost may have gone there.
fn heir(hole: &Hole, lost: &BySite) -> Option<Site> {
    let bytes = hole.bytes();
    let loss = |site: &Site| lost.get(site).filter(|_| site.is_known()).map_or(0, |lost| *lost);
    let neighbour = || [hole.above, hole.below].into_iter().flatten().find(|site| loss(site) >= bytes / 2);
    let same_size = || lost.keys().copied().filter(|site| loss(site).abs_diff(bytes) < bytes / 8).min();
    match hole.below {
        below if below == hole.above && below.is_some() => below,
        _ if bytes <= MIB => None,
        _ => neighbour().or_else(|| (bytes > REACH).then(same_size)?),
    }
}

fn nearest(hole: &Hole, cell: &Range<u64>) -> Option<Site> {
    let sides = [(cell.start - hole.gap.start, hole.below), (hole.gap.end - cell.end, hole.above)];
    let near =
        sides.into_iter().filter(|(distance, site)| *distance < REACH && site.is_some_and(Site::is_known));
    near.min()?.1
}
