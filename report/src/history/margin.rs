//! How much room to leave above the peaks of earlier runs. They come with the newest first.

use crate::advice;
use memprofile_core::growth::median;
use memprofile_core::units::Bytes;

/// So many runs in a row show what the work is like now.
pub const RECENT: usize = 10;

/// Fewer do not show what is usual.
pub const ENOUGH_RUNS: usize = 5;

const LEAST: f64 = 1.05;
const ABOVE_AN_OUTLIER: f64 = 1.3;
const MOST: f64 = 1.5;

/// Standard deviations above the median: about one ordinary run in 700 needs more.
const REACH: f64 = 3.0;

/// The median gap between two normal draws, in standard deviations.
const MEDIAN_GAP: f64 = 0.954;

/// The work has shrunk where most of some runs needed more than every later one.
pub fn since_the_last_drop(peaks: &[Bytes]) -> &[Bytes] {
    let mut highest = Bytes::ZERO;
    for (number, runs) in peaks.chunks(RECENT).enumerate() {
        let higher = runs.iter().filter(|peak| **peak > highest.times(LEAST)).count();
        if number > 0 && higher * 2 > runs.len() {
            return &peaks[..number * RECENT];
        }
        highest = runs.iter().copied().fold(highest, Bytes::max);
    }
    peaks
}

/// A factor for the highest peak. `None` without two peaks to compare.
pub fn margin(peaks: &[Bytes]) -> Option<f64> {
    let logs: Vec<f64> = peaks.iter().map(|peak| (peak.0.max(1) as f64).ln()).collect();
    // Neither a drift nor an outlier moves the usual gap between one run and the next.
    let deviation = median(logs.windows(2).map(|pair| (pair[0] - pair[1]).abs()))? / MEDIAN_GAP;
    // Few runs may agree by chance.
    let reach = REACH * deviation * (1.0 + 3.0 / logs.len() as f64);
    // Of equal peaks this is the oldest.
    let (age, highest) = logs.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;

    let around = &logs[age.saturating_sub(RECENT / 2)..logs.len().min(age + RECENT / 2 + 1)];
    let stands_out = (highest - median(around.iter().copied())? - reach).exp() > advice::MARGIN;
    let least = match age {
        _ if stands_out => ABOVE_AN_OUTLIER,
        // It may still be growing.
        ..RECENT => advice::MARGIN,
        _ => LEAST,
    };
    Some((median(logs)? + reach - highest).exp().clamp(least, MOST))
}
