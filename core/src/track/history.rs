//! The last minute at the full rate, and the time around the peak.

use crate::growth;
use crate::records::{Holder, PeakDetail};
use crate::units::Bytes;
use std::collections::VecDeque;

const SECONDS_BEFORE: f64 = 60.0;
const SECONDS_AFTER: f64 = 30.0;
const SECONDS_OF_GROWTH: f64 = 3.0;
const MOST_SAMPLES: usize = 1300;

#[derive(Default)]
pub struct History {
    recent: VecDeque<(f64, Bytes)>,
    /// The last that the recorder was told of. Later peaks within 2% of it count as the same.
    told: Option<PeakDetail>,
    peak: PeakDetail,
}

impl History {
    pub fn add(&mut self, t: f64, bytes: Bytes) {
        self.recent.push_back((t, bytes));
        while self.recent.len() > MOST_SAMPLES
            || self.recent.front().is_some_and(|(then, _)| t - then > SECONDS_BEFORE)
        {
            self.recent.pop_front();
        }
        if t - self.peak.t <= SECONDS_AFTER && self.peak.samples.len() < 2 * MOST_SAMPLES {
            self.peak.samples.push((t, bytes));
        }
    }

    pub fn last_minute(&self) -> Vec<(f64, Bytes)> {
        self.recent.iter().copied().collect()
    }

    /// From the lowest sample of the last seconds to the highest after it, or to `top` now.
    pub fn growth_per_second(&self, t: f64, top: Bytes) -> Option<Bytes> {
        let first = self.recent.partition_point(|(then, _)| t - then > SECONDS_OF_GROWTH).saturating_sub(1);
        let lately = self.recent.range(first..).copied().chain([(t, top)]);
        let high = lately.clone().reduce(|a, b| if b.1 > a.1 { b } else { a })?;
        let before = lately.clone().filter(|(then, _)| *then < high.0);
        let low = before.reduce(|a, b| if b.1 <= a.1 + Bytes::mib(1) { b } else { a })?;
        let rise: Vec<(f64, Bytes)> = lately.filter(|(then, _)| (low.0..=high.0).contains(then)).collect();
        // Two jumps with a pause between them have no steady rate, but they are growth.
        let rate = growth::rate(&rise)?.max(growth::rate(&[low, high])?);
        Some(Bytes(rate.round() as u64))
    }

    /// Returns the peak when it is news, as it always is at a kill. `holders` were seen at about that time.
    pub fn note_peak(
        &mut self,
        t: f64,
        bytes: Bytes,
        is_at_kill: bool,
        holders: impl FnOnce() -> Vec<Holder>,
    ) -> Option<PeakDetail> {
        if bytes <= self.peak.bytes && !is_at_kill {
            return None;
        }
        let is_recent = self.recent.front().is_some_and(|(first, _)| *first <= t);
        self.peak = PeakDetail {
            t,
            bytes,
            samples: if is_recent { self.last_minute() } else { Vec::new() },
            ..PeakDetail::default()
        };
        let holders = holders();
        let largest = |holders: &[Holder]| holders.iter().map(|it| it.bytes).max().unwrap_or_default();
        let is_near = |now: Bytes, then: Bytes| now < then.times(1.02) + Bytes::mib(1);
        // Among many processes, the last 2% can change which one is the largest.
        let is_same = |told: &PeakDetail| {
            is_near(bytes, told.bytes) && is_near(largest(&holders), largest(&told.holders))
        };
        if !is_at_kill && self.told.as_ref().is_some_and(is_same) {
            return None;
        }
        self.told = Some(PeakDetail { t, bytes, holders, ..PeakDetail::default() });
        self.told.clone()
    }

    pub fn final_peak(&self) -> Option<PeakDetail> {
        Some(PeakDetail { holders: self.told.as_ref()?.holders.clone(), ..self.peak.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_that_of_the_last_rise_although_the_victim_is_gone() {
        let mut history = History::default();
        for (t, mib) in [(1.0, 50), (9.0, 50), (10.0, 50), (10.5, 100), (11.0, 150), (11.2, 5)] {
            history.add(t, Bytes::mib(mib));
        }
        assert_eq!(history.growth_per_second(11.2, Bytes::mib(150)), Some(Bytes::mib(100)));
    }

    #[test]
    fn a_pause_between_two_jumps_does_not_hide_their_growth() {
        let mut history = History::default();
        for (t, mib) in [(0.0, 0), (0.05, 40), (1.0, 40), (1.9, 40)] {
            history.add(t, Bytes::mib(mib));
        }
        assert_eq!(history.growth_per_second(2.0, Bytes::mib(100)), Some(Bytes::mib(50)));
    }

    #[test]
    fn the_process_that_grows_last_can_still_be_the_largest_at_the_peak() {
        let mut history = History::default();
        for (t, total, largest) in [(1.0, 452, 60), (2.0, 459, 65), (3.0, 460, 65)] {
            let holder = Holder { bytes: Bytes::mib(largest), ..Holder::default() };
            assert_eq!(history.note_peak(t, Bytes::mib(total), false, || vec![holder]).is_some(), t < 3.0);
        }
        assert_eq!(history.final_peak().unwrap().holders[0].bytes, Bytes::mib(65));
    }

    #[test]
    fn the_peak_keeps_the_minute_before_and_the_half_minute_after() {
        let mut history = History::default();
        for t in 0..1000 {
            let bytes = Bytes::mib(if t == 500 { 90 } else { 10 });
            history.add(t.into(), bytes);
            history.note_peak(t.into(), bytes, false, Vec::new);
        }
        let samples = history.final_peak().unwrap().samples;
        assert_eq!((samples[0].0, samples.len()), (440.0, 91));
    }
}
