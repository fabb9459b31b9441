//! How fast a size grows. A kill, a warning, a leak and `watch` each choose their stretch of time, and ask here.

use crate::units::Bytes;

/// Samples crowd where memory moves, so the curve is read at so many evenly spaced times.
const READINGS: usize = 17;

/// In bytes a second, and negative for a fall. `curve` is `(t, size)` in the order of time.
///
/// It is the median slope between any two readings, which neither one jump nor a short stall moves.
pub fn rate(curve: &[(f64, Bytes)]) -> Option<f64> {
    let (from, to) = (curve.first()?.0, curve.last()?.0);
    let times = (0..READINGS).map(|number| from + (to - from) * number as f64 / (READINGS - 1) as f64);
    let readings: Vec<(f64, f64)> = times.map(|t| (t, size_at(curve, t).0 as f64)).collect();
    median_slope(&readings)
}

/// Between two samples, it lies on the straight line.
pub fn size_at(curve: &[(f64, Bytes)], t: f64) -> Bytes {
    let next = curve.partition_point(|(then, _)| *then < t);
    match (next.checked_sub(1).map(|index| curve[index]), curve.get(next).copied()) {
        (Some((t0, before)), Some((t1, after))) => {
            let share = (t - t0) / (t1 - t0);
            before.times(1.0 - share) + after.times(share)
        }
        (Some((_, only)), None) | (None, Some((_, only))) => only,
        (None, None) => Bytes::ZERO,
    }
}

/// Theil and Sen's estimate. `None` unless two points differ in `x`.
pub fn median_slope(points: &[(f64, f64)]) -> Option<f64> {
    let mut slopes = Vec::new();
    for (number, (x0, y0)) in points.iter().enumerate() {
        let later = points[number + 1..].iter().filter(|(x1, _)| x1 != x0);
        slopes.extend(later.map(|(x1, y1)| (y1 - y0) / (x1 - x0)));
    }
    median(slopes)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mib_a_second(curve: &[(f64, u64)]) -> Option<i64> {
        let curve: Vec<_> = curve.iter().map(|(t, mib)| (*t, Bytes::mib(*mib))).collect();
        rate(&curve).map(|rate| (rate / f64::from(1 << 20)).round() as i64)
    }

    #[test]
    fn a_last_jump_is_no_growth_and_a_last_stall_does_not_hide_one() {
        assert_eq!(mib_a_second(&[(0.0, 10), (9.0, 10), (9.1, 300), (9.2, 600), (10.0, 900)]), Some(0));
        assert_eq!(mib_a_second(&[(0.0, 0), (8.0, 400), (10.0, 400)]), Some(50));
        assert_eq!(mib_a_second(&[(0.0, 100), (10.0, 0)]), Some(-10));
        assert_eq!(mib_a_second(&[(3.0, 100)]), None);
    }
}
