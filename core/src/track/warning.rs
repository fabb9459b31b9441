//! When to warn a job that can checkpoint.

use crate::growth;
use crate::units::Bytes;

/// A job that grows steadily is warned so long before it would reach its limit.
const SECONDS_TO_REACT: f64 = 1.25;

/// Of the limit. Anything faster is more often a load that will stop by itself, so it brings the warning no sooner.
const FASTEST_SHARE_A_SECOND: f64 = 0.2;

const SECONDS_OF_GROWTH: f64 = 3.0;

/// `curve` is the step's recent sizes, up to now. `held` is all under the `limit` that cannot be reclaimed.
pub fn is_due(share: f64, curve: &[(f64, Bytes)], held: Bytes, limit: Bytes) -> bool {
    // Of the steps under one limit, it is for the one that grows to say so.
    let [.., (_, before), (t, now)] = *curve else { return false };
    if now <= before + Bytes::kib(64) {
        return false;
    }
    let since = t - SECONDS_OF_GROWTH;
    let mut lately = vec![(since, growth::size_at(curve, since))];
    lately.extend(curve.iter().filter(|(then, _)| *then > since));
    let rate =
        Bytes(growth::rate(&lately).unwrap_or_default() as u64).min(limit.times(FASTEST_SHARE_A_SECOND));
    held >= limit.times(share) || held + rate.times(SECONDS_TO_REACT) >= limit
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The percentage of the limit at which a job is warned that holds so many percent at each time.
    fn warned_at(percent: impl Fn(f64) -> f64) -> Option<u64> {
        let curve: Vec<_> =
            (0..600).map(|n| f64::from(n) / 10.0).map(|t| (t, Bytes::mib(10).times(percent(t)))).collect();
        let is_warned = |last: &usize| is_due(0.9, &curve[..=*last], curve[*last].1, Bytes::mib(1000));
        (0..curve.len()).find(is_warned).map(|last| curve[last].1.whole_mib() / 10)
    }

    #[test]
    fn slow_growth_is_warned_of_at_the_share_and_fast_growth_sooner() {
        assert_eq!(warned_at(|t| 2.0 * t), Some(90));
        assert_eq!(warned_at(|t| 20.0 * t), Some(76));
        assert_eq!(warned_at(|t| 20.0 * t.floor()), Some(80));
    }

    #[test]
    fn a_quick_load_that_stays_below_the_share_is_left_alone() {
        assert_eq!(warned_at(|t| (200.0 * (t - 5.0)).clamp(1.0, 85.0)), None);
        assert_eq!(warned_at(|t| (20.0 * t).min(70.0)), None);
    }
}
