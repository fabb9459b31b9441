//! Keeps attribution within its share of a core. Pure.
//!
//! Samples are thinned by leaving the rings alone for longer: a full ring drops them, and fewer stacks are read.

use super::attribution::CensusReason;
use super::clock::{MILLISECOND, SECOND};

/// When something was last done, and the CPU time that it took.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub time: u64,
    pub cost: u64,
}

impl Effort {
    /// For at most 5% of the time.
    pub fn spacing_when_busy(self) -> u64 {
        20 * self.cost
    }

    /// For at most 1% of the time.
    pub fn after_rest(self) -> u64 {
        self.time + 100 * self.cost
    }
}

/// CPU time that may be spent. Over any minute, that is at most the burst and 60 s times the share.
pub struct Allowance {
    share: f64,
    burst: f64,
    left: f64,
    time: u64,
}

impl Allowance {
    /// 2.1 s a minute. With naming's 0.7 s, that stays under 5%.
    pub fn for_sampling(now: u64) -> Self {
        Self::new(0.02, 900 * MILLISECOND, now)
    }

    pub fn for_naming(now: u64) -> Self {
        Self::new(0.004, 450 * MILLISECOND, now)
    }

    fn new(share: f64, burst: u64, time: u64) -> Self {
        Self { share, burst: burst as f64, left: burst as f64, time }
    }

    pub fn spend(&mut self, now: u64, cost: u64) {
        let earned = now.saturating_sub(std::mem::replace(&mut self.time, now)) as f64 * self.share;
        self.left = (self.left + earned).min(self.burst) - cost as f64;
    }

    pub fn is_spent(&self) -> bool {
        self.left < 0.0
    }

    /// Whether enough is left for work that can wait.
    pub fn is_ample(&self) -> bool {
        self.left > self.burst / 4.0
    }

    fn time_to_recover(&self) -> u64 {
        (-self.left.min(0.0) / self.share) as u64
    }
}

/// Memory that is freed and touched again all the time tells nothing new, and is watched with less effort than growth.
pub struct Pace {
    pub allowance: Allowance,
    /// The step's highest size in this window and in the one before.
    highs: [u64; 2],
    window_end: u64,
    last_growth: u64,
}

const WINDOW: u64 = 2 * SECOND;

impl Pace {
    pub fn new(now: u64) -> Self {
        Self {
            allowance: Allowance::for_sampling(now),
            highs: [0; 2],
            window_end: now + WINDOW,
            last_growth: now,
        }
    }

    pub fn note_size(&mut self, now: u64, size: u64) {
        if size > self.highs[0].max(self.highs[1]) + (1 << 20) {
            self.highs[0] = size;
            self.last_growth = now;
        } else if size > self.highs[0] && size <= self.highs[1] + (1 << 20) {
            self.highs[0] = size;
        }
        if now > self.window_end {
            self.highs = [size, self.highs[0]];
            self.window_end = now + WINDOW;
        }
    }

    /// After a round that cost so much.
    pub fn pause(&self, now: u64, cost: u64, least: u64) -> u64 {
        let is_growing = now < self.last_growth + SECOND / 2;
        let wanted = match (is_growing, self.allowance.is_ample()) {
            (true, true) => (cost * 10).min(4 * MILLISECOND.max(cost / 4)),
            (true, false) => cost * 50,
            (false, _) => (cost * 200).min(20 * MILLISECOND.max(cost * 2)),
        };
        wanted.max(least).max(self.allowance.time_to_recover())
    }

    pub fn next_census(&self, last: Effort, reason: CensusReason) -> u64 {
        let times_its_cost = match reason {
            _ if !self.allowance.is_ample() => 150,
            CensusReason::NewHighInDoubt => 3,
            CensusReason::UnsampledGrowth => 8,
            CensusReason::AtRest => 30,
            CensusReason::InDoubt => 100,
        };
        last.time + last.cost * times_its_cost
    }

    /// The longer the step has been without a fault, the more seldom.
    pub fn next_look_for_falls(&self, last: Effort, last_sample: u64) -> u64 {
        let calm = last.time.saturating_sub(last_sample);
        last.time + (calm / 8).clamp(SECOND / 20, 30 * SECOND).max(1000 * last.cost)
    }

    /// Between readings of the processes' sizes, where growth does not announce itself by samples.
    pub fn poll_interval(&self, now: u64, cost: u64) -> u64 {
        let calm = now.saturating_sub(self.last_growth);
        let slowest = (cost * 3000).max(200 * MILLISECOND);
        (calm / 100).max(cost * 20).clamp(2 * MILLISECOND, slowest).max(if calm > 5 * SECOND {
            slowest
        } else {
            0
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_minute_of_endless_growth_takes_more_than_its_share() {
        for cost in [MILLISECOND / 20, MILLISECOND, 60 * MILLISECOND] {
            let (mut pace, mut now, mut rounds) = (Pace::new(0), 0, Vec::new());
            while now < 200 * SECOND {
                now += cost;
                pace.note_size(now, now * 10);
                pace.allowance.spend(now, cost);
                rounds.push(now);
                now += pace.pause(now, cost, MILLISECOND);
            }
            let in_a_minute =
                |first: usize| rounds[first..].partition_point(|time| *time < rounds[first] + 60 * SECOND);
            let most = (0..rounds.len()).map(in_a_minute).max().unwrap() as u64 * cost;
            assert!((SECOND..2200 * MILLISECOND).contains(&most), "{most} at {cost}");
        }
    }

    #[test]
    fn polling_a_steady_step_takes_under_a_third_of_a_thousandth() {
        let cost = MILLISECOND;
        assert!(Pace::new(0).poll_interval(10 * SECOND, cost) >= 3000 * cost);
    }
}
