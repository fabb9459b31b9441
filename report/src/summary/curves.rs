//! The course of each large process in a few points, so that rules need no timeline.

use memprofile_core::records::Row;
use memprofile_core::stored;
use memprofile_core::units::{Bytes, Pid};

const MOST_CURVES: usize = 16;
const MOST_POINTS: usize = 40;

/// Shells and small tools stay below it.
const SMALLEST: Bytes = Bytes::mib(2);

stored! {
    pub struct Curve {
        pub pid: Pid,
        /// `[t, bytes]`, to be joined by straight lines.
        pub points: Vec<(f64, Bytes)>,
    }
}

/// Keeps the processes of this row, and the largest of those before.
pub(super) fn extend(curves: &mut Vec<Curve>, row: &Row) {
    for &(pid, bytes) in &row.top {
        match curves.iter_mut().find(|curve| curve.pid == pid) {
            Some(curve) => curve.add(row.t, bytes),
            None if bytes >= SMALLEST => curves.push(Curve { pid, points: vec![(row.t, bytes)] }),
            None => {}
        }
    }
    while curves.len() > MOST_CURVES {
        let claim = |curve: &Curve| (curve.last().0 == row.t, curve.points.iter().map(|point| point.1).max());
        let least = (0..curves.len()).min_by_key(|index| claim(&curves[*index]));
        curves.remove(least.unwrap_or(0));
    }
}

impl Curve {
    pub fn first(&self) -> (f64, Bytes) {
        self.points.first().copied().unwrap_or_default()
    }

    pub fn last(&self) -> (f64, Bytes) {
        self.points.last().copied().unwrap_or_default()
    }

    /// Level beyond its ends.
    pub fn at(&self, t: f64) -> Bytes {
        memprofile_core::growth::size_at(&self.points, t)
    }

    fn add(&mut self, t: f64, bytes: Bytes) {
        let is_level = |other: Bytes| other.distance(bytes) <= bytes.times(0.002);
        if matches!(self.points[..], [.., (_, a), (_, b)] if is_level(a) && is_level(b)) {
            self.points.pop();
        }
        self.points.push((t, bytes));
        if self.points.len() > MOST_POINTS {
            // Visvalingam's rule: the point goes whose triangle with its neighbours is the smallest.
            let area = |index: &usize| {
                let [a, b, c] =
                    [index - 1, *index, index + 1].map(|i| (self.points[i].0, self.points[i].1.0 as f64));
                ((b.0 - a.0) * (c.1 - a.1) - (c.0 - a.0) * (b.1 - a.1)).abs().to_bits()
            };
            let least = (1..self.points.len() - 1).min_by_key(area);
            self.points.remove(least.unwrap_or(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_keeps_its_corners_and_a_late_small_process_gets_a_curve() {
        let mut curves = Vec::new();
        for t in 1..=86_400u64 {
            let ramp = (Pid(1), Bytes::mib(100 + t.min(40_000) + t % 3));
            let passing = (Pid(10 + (t / 1000) as i32), Bytes::mib(100 - t / 1000));
            extend(&mut curves, &Row { t: t as f64, top: vec![ramp, passing], ..Row::default() });
        }
        assert!(curves.len() == MOST_CURVES && curves[0].points.len() <= MOST_POINTS);
        for (t, mib) in [(20_000.0, 20_100), (40_000.0, 40_100), (80_000.0, 40_100)] {
            assert!(curves[0].at(t).distance(Bytes::mib(mib)) < Bytes::mib(mib / 100), "{t}");
        }
        assert_eq!(curves.last().unwrap().pid, Pid(96));
    }
}
