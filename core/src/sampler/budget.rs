//! Keeps one kind of work to a share of a core.

use crate::kernel::usage::CpuClock;
use std::time::{Duration, Instant};

pub struct Budget {
    share: f64,
    burst_seconds: f64,
    credit_seconds: f64,
    /// Turns that may overdraw, so that a slow machine still sees a rare event in detail.
    most_spare_turns: f64,
    spare_turns: f64,
    refilled: Instant,
}

impl Budget {
    const SPARE_TURNS_PER_SECOND: f64 = 0.5;

    pub fn new(share: f64, burst: Duration, spare_turns: u32) -> Self {
        let (burst_seconds, spare_turns) = (burst.as_secs_f64(), spare_turns.into());
        Self {
            share,
            burst_seconds,
            credit_seconds: burst_seconds,
            most_spare_turns: spare_turns,
            spare_turns,
            refilled: Instant::now(),
        }
    }

    /// The CPU time that may be spent now.
    pub fn credit(&mut self) -> Duration {
        let passed = std::mem::replace(&mut self.refilled, Instant::now()).elapsed().as_secs_f64();
        self.credit_seconds = (self.credit_seconds + passed * self.share).min(self.burst_seconds);
        self.spare_turns =
            (self.spare_turns + passed * Self::SPARE_TURNS_PER_SECOND).min(self.most_spare_turns);
        Duration::from_secs_f64(self.credit_seconds.max(0.0))
    }

    pub fn take_turn(&mut self) -> bool {
        if !self.credit().is_zero() {
            return true;
        }
        let has_spare = self.spare_turns >= 1.0;
        self.spare_turns -= f64::from(u8::from(has_spare));
        has_spare
    }

    /// Charges the calling thread's CPU time since `start`.
    pub fn charge_since(&mut self, start: Duration) {
        self.charge(thread_time().saturating_sub(start));
    }

    pub fn charge(&mut self, cpu_time: Duration) {
        self.credit_seconds -= cpu_time.as_secs_f64();
    }
}

pub fn thread_time() -> Duration {
    CpuClock::THIS_THREAD.read().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overdrawn_budget_gives_only_its_spare_turns() {
        let mut budget = Budget::new(0.0, Duration::ZERO, 3);
        budget.charge_since(Duration::ZERO);
        assert_eq!((0..4).map(|_| budget.take_turn()).collect::<Vec<_>>(), [true, true, true, false]);
    }
}
