//! When to sample next: on every tick, and sooner while memory moves.

use crate::units::Bytes;

const FIRST_DELAY: f64 = 0.02;
const LONGEST_START: f64 = 0.5;
const SHORTEST_DELAY: f64 = 0.05;
const AFTER_A_BIRTH: f64 = 0.2;

/// How fast one process can touch new memory.
const FASTEST_GROWTH_PER_SECOND: Bytes = Bytes::mib(2048);
const SHORTEST_GLANCE: f64 = 0.1;
const GROWTH_WORTH_A_SAMPLE: Bytes = Bytes::mib(4);

pub struct Pace {
    tick: f64,
    delay: f64,
    last: f64,
    next_tick: f64,
    next_extra: Option<f64>,
    next_glance: Option<f64>,
    headroom: Option<Bytes>,
}

/// What a sample showed of the step's movement.
#[derive(Clone, Copy, Default)]
pub struct Motion {
    pub level: Bytes,
    pub moved: Bytes,
    pub had_births: bool,
    /// How far the nearest limit is, where there is a cgroup to glance at.
    pub headroom: Option<Bytes>,
}

#[derive(Debug, PartialEq)]
pub enum Due {
    Tick,
    /// A sample between ticks, if the sampler can afford it.
    Extra,
    /// A look at the cgroup's total alone, since the limit could be reached before the next sample.
    Glance,
    Nothing,
}

impl Pace {
    pub fn new(interval_seconds: f64) -> Self {
        let tick = tick(interval_seconds);
        Self {
            tick,
            delay: FIRST_DELAY,
            last: 0.0,
            next_tick: tick,
            next_extra: Some(0.0),
            next_glance: None,
            headroom: None,
        }
    }

    pub fn next_wake(&self) -> f64 {
        [self.next_extra, self.next_glance].into_iter().flatten().fold(self.next_tick, f64::min)
    }

    pub fn due(&self, t: f64) -> Due {
        match () {
            () if t >= self.next_tick => Due::Tick,
            () if self.next_extra.is_some_and(|due| t >= due) => Due::Extra,
            () if self.next_glance.is_some_and(|due| t >= due) => Due::Glance,
            () => Due::Nothing,
        }
    }

    /// Passes `is_affordable` on. Either way, this extra sample is no longer due.
    pub fn take_extra(&mut self, is_affordable: bool) -> bool {
        self.next_extra = None;
        is_affordable
    }

    /// Returns whether the glance calls for a sample.
    pub fn glanced(&mut self, t: f64, growth: Bytes) -> bool {
        self.plan_glance(t);
        growth > GROWTH_WORTH_A_SAMPLE
    }

    /// Returns whether this sample was a tick's. The aim is a sample for each 5% of change.
    pub fn sampled(&mut self, t: f64, motion: Motion) -> bool {
        let is_tick = t >= self.next_tick;
        if is_tick {
            self.next_tick = ((t / self.tick + 0.02).floor() + 1.0) * self.tick;
        }
        let stride = Bytes::mib(8).max(motion.level.times(0.05));
        let by_motion =
            (t - std::mem::replace(&mut self.last, t)).max(0.001) * stride.fraction_of(motion.moved);
        let by_births = if motion.had_births { AFTER_A_BIRTH } else { f64::MAX };
        // A task that is slow to start may then be quick to end, so the pace holds until there is something to see.
        let slowing = if motion.level == Bytes::ZERO && t < LONGEST_START { 1.0 } else { 1.5 };
        self.delay =
            (self.delay * slowing).min(by_motion.max(SHORTEST_DELAY)).min(by_births).min(2.0 * self.tick);
        self.next_extra = (t + self.delay * 1.25 < self.next_tick).then_some(t + self.delay);
        self.headroom = motion.headroom;
        self.plan_glance(t);
        is_tick
    }

    fn plan_glance(&mut self, t: f64) {
        let soonest =
            self.headroom.map(|room| t + room.fraction_of(FASTEST_GROWTH_PER_SECOND).max(SHORTEST_GLANCE));
        self.next_glance = soonest.filter(|when| when + 0.05 < self.next_extra.unwrap_or(self.next_tick));
    }
}

/// At most a second, and a whole number of them to the interval.
pub fn tick(interval_seconds: f64) -> f64 {
    interval_seconds / interval_seconds.ceil()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(motion: Motion) -> Pace {
        let mut pace = Pace::new(30.0);
        (1..=20).for_each(|t| assert!(pace.sampled(t.into(), motion)));
        pace
    }

    #[test]
    fn a_steady_step_settles_to_its_ticks_and_a_growing_one_is_hurried() {
        let steady = Motion { level: Bytes::mib(100), ..Motion::default() };
        let mut pace = settled(steady);
        assert_eq!((pace.next_wake(), pace.due(20.9), pace.due(21.0)), (21.0, Due::Nothing, Due::Tick));
        pace.sampled(21.0, Motion { moved: Bytes::mib(900), ..steady });
        assert_eq!((pace.next_wake(), pace.due(21.05)), (21.05, Due::Extra));
    }

    #[test]
    fn samples_stay_close_until_the_task_has_begun() {
        let mut pace = Pace::new(1.0);
        for _ in 0..10 {
            pace.sampled(pace.next_wake(), Motion::default());
        }
        assert!(pace.next_wake() < 0.21, "{}", pace.next_wake());
    }

    #[test]
    fn near_its_limit_a_step_is_glanced_at_and_sampled_once_it_has_grown() {
        let mut pace = settled(Motion { headroom: Some(Bytes::mib(512)), ..Motion::default() });
        assert_eq!(pace.due(20.25), Due::Glance);
        assert!(!pace.glanced(20.25, Bytes::ZERO) && pace.glanced(20.5, Bytes::mib(9)));
        assert_eq!(pace.next_wake(), 20.75);
    }
}
