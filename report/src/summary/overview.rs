use memprofile_core::stored;
use memprofile_core::units::Bytes;

const MOST_POINTS: usize = 256;

stored! {
    /// A whole timeline in at most 256 equal spans, each with its maximum.
    pub struct Overview {
        pub seconds_per_point: f64,
        pub bytes: Vec<Bytes>,
    }
}

impl Overview {
    pub fn new(seconds_per_point: f64) -> Self {
        Self { seconds_per_point: seconds_per_point.max(0.001), bytes: Vec::new() }
    }

    /// Raises the spans between two times to at least `bytes`.
    pub fn paint(&mut self, from: f64, to: f64, bytes: Bytes) {
        while to > self.seconds_per_point * MOST_POINTS as f64 {
            self.bytes = self.bytes.chunks(2).filter_map(|pair| pair.iter().copied().max()).collect();
            self.seconds_per_point *= 2.0;
        }
        // A row ends a little after its due time, which must not smear it into the next span.
        let margin = ((to - from) / 4.0).clamp(0.0, self.seconds_per_point / 4.0);
        let index = |t: f64| ((t / self.seconds_per_point) as usize).min(MOST_POINTS - 1);
        let last = index(to - margin);
        if self.bytes.len() <= last {
            self.bytes.resize(last + 1, Bytes::ZERO);
        }
        for point in &mut self.bytes[index(from + margin).min(last)..=last] {
            *point = bytes.max(*point);
        }
    }

    /// Of the spans that lie wholly between two times; the maximum of any other may lie outside.
    pub(super) fn most_within(&self, from: f64, to: f64) -> Option<Bytes> {
        let (first, end) = ((from / self.seconds_per_point).ceil(), to / self.seconds_per_point);
        self.bytes.get(first as usize..(end as usize).min(self.bytes.len()))?.iter().copied().max()
    }

    /// `(from, to, bytes)` of each span, in seconds since the step began.
    pub fn spans(&self) -> impl Iterator<Item = (f64, f64, Bytes)> + '_ {
        let width = self.seconds_per_point;
        self.bytes
            .iter()
            .enumerate()
            .map(move |(i, bytes)| (i as f64 * width, (i + 1) as f64 * width, *bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_of_one_second_survives_a_day() {
        let mut overview = Overview::new(1.0);
        for t in 0..86_400 {
            overview.paint(t.into(), (t + 1).into(), Bytes(if t == 5000 { 9 } else { 1 }));
        }
        assert!(overview.bytes.len() <= MOST_POINTS);
        let spikes: Vec<_> = overview.spans().filter(|span| span.2 == Bytes(9)).collect();
        assert!(matches!(spikes[..], [(from, to, _)] if from <= 5000.0 && to > 5000.0));
    }
}
