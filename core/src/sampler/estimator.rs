//! The peak between samples, as a pure function of the counters at both ends. `docs/accuracy.md` has the method.

use crate::records::{Peak, Spike};
use crate::units::Bytes;

/// The counters at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub t: f64,
    /// What cannot be dropped, swap included.
    pub need: Bytes,
    /// The part of `need` that was just read. The rest is remembered from earlier.
    pub certain: Bytes,
    pub swap: Bytes,
    pub cache: Bytes,
    /// All that the watermarks count.
    pub charged: Bytes,
    pub watermark: Option<Bytes>,
    /// Since the reading before.
    pub recent_watermark: Option<Bytes>,
    /// Rises whenever cache is reclaimed.
    pub reclaims: u64,
}

/// What else is known of the time between two readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// The most that page faults can have brought in.
    pub faulted: Bytes,
    /// The part of that by processes which are gone.
    pub faulted_by_the_dead: Bytes,
    /// The most that can have entered the page cache, where it was looked up.
    pub file_traffic: Option<Bytes>,
    pub excursion: Option<Excursion>,
}

/// One process whose own watermark shows that it was larger between the readings than at either.
#[derive(Clone, Copy, Debug, Default)]
pub struct Excursion {
    pub before: Bytes,
    pub top: Bytes,
    pub after: Bytes,
}

/// The time between two readings.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub from: Reading,
    pub to: Reading,
}

impl Window {
    fn sampled(&self) -> Bytes {
        self.from.need.max(self.to.need)
    }

    fn reclaimed(&self) -> bool {
        self.to.reclaims != self.from.reclaims
    }

    /// The highest charge in this window, where the kernel tells it.
    fn top_charge(&self) -> Option<Bytes> {
        self.to.recent_watermark.or(self.to.watermark.filter(|_| self.to.watermark > self.from.watermark))
    }

    /// What the watermark leaves once the cache is taken off. Cache that came and went is still in it.
    pub fn unexplained_top(&self) -> Option<Bytes> {
        let Self { from, to } = self;
        // Under reclaim, it was the spike that squeezed the cache down to what is left.
        let cache = if self.reclaimed() { to.cache } else { from.cache.max(to.cache) };
        // The kernel charges in batches, ahead of use.
        let slack = |reading: &Reading| reading.charged + reading.swap - reading.need - reading.cache;
        let top = self.top_charge()? + from.swap.min(to.swap) - cache - slack(from).min(slack(to));
        stands_out(top, self.sampled()).then_some(top)
    }

    /// No estimate for this window may be higher.
    fn cap(&self) -> Bytes {
        let Some(watermark) = self.to.recent_watermark.or(self.to.watermark) else { return Bytes(u64::MAX) };
        let cache = match (self.reclaimed(), self.top_charge()) {
            (true, _) => Bytes::ZERO,
            // Cache that has just come may be the very file that a process had mapped.
            (false, Some(_)) => self.from.cache.max(self.to.cache),
            (false, None) => self.from.cache.min(self.to.cache),
        };
        watermark + self.from.swap.max(self.to.swap) - cache
    }

    /// More than either sample saw, if the counters show it.
    pub fn hidden_peak(&self, evidence: &Evidence) -> Option<Bytes> {
        let by_watermark = self.unexplained_top().map(|top| {
            let by_faults = top.min(self.from.need + evidence.faulted);
            // Writing to tmpfs takes no faults. It shows as a charge that no file traffic accounts for.
            by_faults.max(evidence.file_traffic.map_or(Bytes::ZERO, |traffic| top - traffic))
        });
        let by_process = evidence.excursion.map(|process| {
            let others = (self.from.need - process.before).min(self.to.need - process.after);
            (others + process.top).min(self.cap())
        });
        by_watermark.max(by_process).filter(|top| stands_out(*top, self.sampled()))
    }
}

fn stands_out(top: Bytes, level: Bytes) -> bool {
    top > level + Bytes::mib(2).max(level.times(0.01))
}

#[derive(Clone, Debug, Default)]
pub struct Estimator {
    last: Option<Reading>,
    peak: Peak,
    /// Where processes that are gone faulted the most, and how much.
    suspect: Option<(Window, Bytes)>,
}

impl Estimator {
    pub fn window_to(&self, reading: Reading) -> Window {
        Window { from: self.last.unwrap_or(reading), to: reading }
    }

    /// Returns the most that was held since the reading before.
    pub fn observe(&mut self, reading: Reading, evidence: &Evidence) -> Bytes {
        let window = self.window_to(reading);
        let hidden = self.last.and_then(|_| window.hidden_peak(evidence));
        self.last = Some(reading);
        self.peak.low_bytes = self.peak.low_bytes.max(reading.certain);
        self.peak.with_cache_bytes = self.peak.with_cache_bytes.max(reading.watermark);
        self.raise(reading.t, reading.need);
        if let Some(bytes) = hidden {
            self.raise(middle(&window), bytes);
        }
        if evidence.faulted_by_the_dead > self.suspect.map_or(Bytes::ZERO, |(_, faulted)| faulted) {
            self.suspect = Some((window, evidence.faulted_by_the_dead));
        }
        hidden.unwrap_or(reading.need)
    }

    /// The kernel logged that one process held this much.
    pub fn observe_victim(&mut self, t: f64, bytes: Bytes) {
        self.peak.low_bytes = self.peak.low_bytes.max(bytes);
        self.raise(t, bytes);
    }

    /// A process that has exited had this maximum RSS, which no sample saw.
    pub fn observe_exit(&mut self, max_rss: Bytes) -> Option<Spike> {
        let (window, faulted) = self.suspect?;
        // RSS counts mapped files too, and those take few faults.
        if window.from.need + faulted < max_rss.times(0.8) {
            return None;
        }
        let beside_the_others = window.from.need.min(window.to.need) + max_rss.min(faulted);
        let bytes = beside_the_others.max(max_rss.min(window.from.need + faulted)).min(window.cap());
        let spike = Spike { t: middle(&window), bytes };
        self.raise(spike.t, bytes);
        stands_out(bytes, window.sampled()).then_some(spike)
    }

    pub fn estimate(&self) -> Peak {
        self.peak
    }

    /// `ceiling` is what memory and swap together cannot have exceeded, cache included.
    pub fn bounded(&self, ceiling: Option<Bytes>) -> Peak {
        let high_bytes = ceiling.map(|ceiling| ceiling.max(self.peak.low_bytes));
        Peak { bytes: self.peak.bytes.min(high_bytes.unwrap_or(self.peak.bytes)), high_bytes, ..self.peak }
    }

    fn raise(&mut self, t: f64, bytes: Bytes) {
        if bytes > self.peak.bytes {
            (self.peak.t, self.peak.bytes) = (t, bytes);
        }
    }
}

fn middle(window: &Window) -> f64 {
    ((window.from.t + window.to.t) * 500.0).round() / 1000.0
}

#[cfg(test)]
#[path = "estimator_tests.rs"]
mod tests;
