//! Gives each distinct stack a number, within a bounded size.

use super::naming::{Namer, Origin};
use super::native::binary::Binary;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Near this, new stacks keep only their innermost frames. At it, they are not attributed.
const MOST_SPOTS: usize = 1 << 20;
const MOST_SITES: usize = 100_000;
const MOST_UNITS: usize = 100_000;
const SPOTS_WHEN_CROWDED: usize = 12;

/// A stack in a process of some name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site(pub u32);

pub type BySite = FxHashMap<Site, u64>;

impl Site {
    pub const UNKNOWN: Self = Self(u32::MAX);
    /// Unknown, unless polling is about to find a line that goes on with the same memory.
    pub const JUST_BEFORE: Self = Self(u32::MAX - 1);

    pub fn is_known(self) -> bool {
        self < Self::JUST_BEFORE
    }
}

/// A frame before it is named.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Spot {
    pub unit: u32,
    /// A line of Python, or an address in a binary.
    pub position: u64,
}

#[derive(Clone)]
pub enum Unit {
    Python(Arc<Function>),
    Native(Arc<Binary>),
}

#[derive(PartialEq, Eq, Hash)]
pub struct Function {
    pub file: String,
    pub name: String,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub touched: u64,
    pub samples: u32,
}

struct Entry {
    tally: Tally,
    /// The site with this stack's outer frames too; unknown if there are several.
    fuller: Option<Site>,
}

pub struct Sites {
    namer: Namer,
    units: Vec<Unit>,
    functions: FxHashMap<Arc<Function>, u32>,
    /// By the process's name, and the spots with the innermost first.
    numbers: FxHashMap<Arc<str>, FxHashMap<Box<[Spot]>, Site>>,
    entries: Vec<Entry>,
    spots: usize,
}

impl Sites {
    pub fn new(namer: Namer) -> Self {
        let (functions, numbers) = Default::default();
        Self { namer, units: Vec::new(), functions, numbers, entries: Vec::new(), spots: 0 }
    }

    pub fn add_unit(&mut self, unit: Unit) -> Option<u32> {
        (self.units.len() < MOST_UNITS).then(|| {
            self.units.push(unit);
            self.units.len() as u32 - 1
        })
    }

    pub fn add_function(&mut self, function: Function) -> Option<u32> {
        if let Some(unit) = self.functions.get(&function) {
            return Some(*unit);
        }
        let function = Arc::new(function);
        let unit = self.add_unit(Unit::Python(function.clone()))?;
        self.functions.insert(function, unit);
        Some(unit)
    }

    /// A new one is named at once, while its process and its files are still there.
    pub fn site(&mut self, origin: &Arc<Origin>, mut spots: &[Spot]) -> Site {
        let known = |spots| self.numbers.get(&origin.name)?.get(spots).copied();
        if let Some(site) = known(spots) {
            return site;
        }
        let fullness = (self.spots * 100 / MOST_SPOTS).max(self.entries.len() * 100 / MOST_SITES);
        if fullness >= 70 {
            spots = &spots[..spots.len().min(SPOTS_WHEN_CROWDED)];
        }
        if let Some(site) = known(spots).or((spots.is_empty() || fullness >= 100).then_some(Site::UNKNOWN)) {
            return site;
        }
        let site = Site(self.entries.len() as u32);
        self.entries.push(Entry { tally: Tally::default(), fuller: None });
        self.spots += spots.len();
        self.numbers.entry(origin.name.clone()).or_default().insert(spots.into(), site);
        let units = spots.iter().map(|spot| (*spot, self.units[spot.unit as usize].clone()));
        self.namer.name(site, origin.clone(), units.collect());
        site
    }

    pub fn count(&mut self, site: Site, bytes: u64) {
        if let Some(Entry { tally, .. }) = self.entries.get_mut(site.0 as usize) {
            (tally.touched, tally.samples) = (tally.touched + bytes, tally.samples.saturating_add(1));
        }
    }

    pub fn tallies(&self) -> Vec<(Site, Tally)> {
        (0..).zip(&self.entries).map(|(number, entry)| (self.fullest(Site(number)), entry.tally)).collect()
    }

    /// Notes that `full` is a stack whose innermost frames are those of `cut`.
    pub fn complete(&mut self, cut: Site, full: Site) {
        if let Some(entry) = self.entries.get_mut(cut.0 as usize).filter(|_| cut != full) {
            entry.fuller =
                Some(if entry.fuller.is_none_or(|known| known == full) { full } else { Site::UNKNOWN });
        }
    }

    pub fn fullest(&self, site: Site) -> Site {
        self.entries
            .get(site.0 as usize)
            .and_then(|entry| entry.fuller)
            .filter(|full| full.is_known())
            .unwrap_or(site)
    }

    pub fn namer(&self) -> &Namer {
        &self.namer
    }
}
