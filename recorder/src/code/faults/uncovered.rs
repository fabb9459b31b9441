//! Finds processes that no event covers. The kernel removes a task's events when it executes a setuid program, such as
//! a container's starter, and what that goes on to start has none.

use crate::code::clock::MILLISECOND;
use crate::code::proc::{self, Identity};
use memprofile_core::kernel::process::children;
use memprofile_core::units::Pid;
use std::collections::HashSet;

/// After this, a process is found only when the sampler tells of its growth.
const LONGEST_WATCH: u64 = 20_000 * MILLISECOND;
const MOST_WATCHED: usize = 256;
const MOST_COVERED: usize = 16_384;

#[derive(Default)]
pub struct Uncovered {
    /// Each with the time at which it lost its events.
    starters: Vec<(Pid, u64)>,
    covered: HashSet<Identity>,
    next_look: u64,
}

impl Uncovered {
    pub fn watch(&mut self, starter: Pid, now: u64) {
        if self.starters.len() < MOST_WATCHED {
            self.starters.push((starter, now));
            self.next_look = now;
        }
    }

    pub fn next_look(&self) -> Option<u64> {
        (!self.starters.is_empty()).then_some(self.next_look)
    }

    /// Whether events are yet to be opened for it. It says so once.
    pub fn is_new(&mut self, pid: Pid) -> bool {
        self.covered.len() < MOST_COVERED
            && proc::is_own(pid)
            && Identity::of(pid).is_some_and(|identity| self.covered.insert(identity))
    }

    /// The starters' descendants that have become the user's own again.
    pub fn look(&mut self, now: u64) -> Vec<Pid> {
        if self.next_look().is_none_or(|time| now < time) {
            return Vec::new();
        }
        self.starters.retain(|(pid, since)| now < since + LONGEST_WATCH && Identity::of(*pid).is_some());
        let youngest = self.starters.iter().map(|(_, since)| now.saturating_sub(*since)).min().unwrap_or(0);
        self.next_look = now + (youngest / 50).max(3 * MILLISECOND) * self.starters.len().isqrt() as u64;
        let (mut found, mut queue) =
            (Vec::new(), self.starters.iter().map(|(pid, _)| *pid).collect::<Vec<_>>());
        for _ in 0..4 * MOST_WATCHED {
            let Some(pid) = queue.pop() else { break };
            // Children that it starts from now on inherit its events.
            if self.is_new(pid) {
                found.push(pid);
            } else if proc::is_own(pid) {
                continue;
            }
            queue.extend(children(pid, false));
        }
        found
    }
}
