//! Which rises of a kill counter are ours, where others share that counter.

use crate::units::Bytes;

/// A kill is ours only if at least this much of ours vanished with it.
const SMALLEST_SUSPECT: Bytes = Bytes::mib(16);

/// A large victim takes a while to die.
const SECONDS_TO_DIE: f64 = 1.9;

#[derive(Default)]
pub struct SharedCounter {
    /// When the counter rose with no sign yet that the victim was ours, and by how much.
    pending: Option<(f64, u64)>,
}

impl SharedCounter {
    /// Returns the kills that are now known to be ours. Each rise has one more sample, however late that comes.
    pub fn count_ours(&mut self, t: f64, risen: u64, largest_loss_since: impl Fn(f64) -> Bytes) -> u64 {
        let (since, earlier) = self.pending.take().unwrap_or((t, 0));
        if largest_loss_since(since) >= SMALLEST_SUSPECT {
            return earlier + risen;
        }
        let pending = if t - since < SECONDS_TO_DIE { (since, earlier + risen) } else { (t, risen) };
        self.pending = Some(pending).filter(|(_, count)| *count > 0);
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is its time, the counter's rise, and the MiB that vanished.
    fn ours(samples: &[(f64, u64, u64)]) -> Vec<u64> {
        let mut counter = SharedCounter::default();
        samples.iter().map(|&(t, risen, mib)| counter.count_ours(t, risen, |_| Bytes::mib(mib))).collect()
    }

    #[test]
    fn a_rise_is_ours_when_the_victim_goes_by_the_next_sample_however_late() {
        assert_eq!(ours(&[(1.0, 1, 50)]), [1]);
        assert_eq!(ours(&[(1.0, 1, 0), (9.0, 0, 50), (10.0, 0, 50)]), [0, 1, 0]);
    }

    #[test]
    fn a_strangers_kill_is_forgotten_without_the_one_that_follows_it() {
        assert_eq!(ours(&[(1.0, 1, 0), (2.0, 0, 15), (3.0, 1, 0), (4.0, 0, 50)]), [0, 0, 0, 1]);
    }
}
