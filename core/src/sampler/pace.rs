//! When to sample next: on every tick, and sooner while memory moves.

use crate::units::Bytes;

const FIRST_DELAY: f64 = 0.02;
const SHORTEST_DELAY: f64 = 0.05;
const AFTER_A_BIRTH: f64 = 0.2;

/// How fast one process can touch new memory.
const FASTEST_GROWTH_PER_SECOND: Bytes = Bytes::mib(2048);
const SHORTEST_GLANCE: f64 = 0.1;

pub struct Pace {
    tick: f64,
    delay: f64,
}

impl Pace {
    pub fn new(interval_seconds: f64) -> Self {
        Self { tick: tick(interval_seconds), delay: FIRST_DELAY }
    }

    pub fn next_tick(&self, t: f64) -> f64 {
        ((t / self.tick + 0.02).floor() + 1.0) * self.tick
    }

    /// When to sample before the next tick, if at all. The aim is a sample for each 5% of change.
    pub fn hurry(&mut self, t: f64, since: f64, level: Bytes, moved: Bytes, had_births: bool) -> Option<f64> {
        let stride = Bytes::mib(8).max(level.times(0.05));
        let by_motion = (t - since).max(0.001) * stride.fraction_of(moved);
        let by_births = if had_births { AFTER_A_BIRTH } else { f64::MAX };
        self.delay =
            (self.delay * 1.5).min(by_motion.max(SHORTEST_DELAY)).min(by_births).min(2.0 * self.tick);
        (t + self.delay * 1.25 < self.next_tick(t)).then_some(t + self.delay)
    }
}

/// At most a second, and a whole number of them to the interval.
pub fn tick(interval_seconds: f64) -> f64 {
    interval_seconds / interval_seconds.ceil()
}

/// How soon the limit could be reached, which is when to look at the cgroup's total again.
pub fn glance_delay(headroom: Bytes) -> f64 {
    headroom.fraction_of(FASTEST_GROWTH_PER_SECOND).max(SHORTEST_GLANCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_step_settles_to_its_ticks_and_a_growing_one_is_hurried() {
        let mut pace = Pace::new(30.0);
        let mut steady = |t: f64| pace.hurry(t, t - 1.0, Bytes::mib(100), Bytes::ZERO, false);
        assert!(steady(1.0).is_some());
        assert_eq!((2..20).map(|t| steady(t.into())).last(), Some(None));
        assert_eq!(pace.hurry(20.0, 19.0, Bytes::mib(500), Bytes::mib(900), false), Some(20.05));
        assert_eq!(pace.next_tick(19.999), 21.0);
    }
}
