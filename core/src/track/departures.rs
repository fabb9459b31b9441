//! The processes that ended lately, among which the victim of a kill is sought.
//!
//! A process has departed once it is killed or has no memory left. Its parent may wait for it much later, or never.

use super::process::Tracked;
use crate::units::Pid;
use std::collections::VecDeque;

const MOST_DEPARTED: usize = 128;

/// After this, its pid may be another process's.
const SECONDS_TO_REMEMBER: f64 = 2.5;

pub struct Departed {
    pub t: f64,
    /// As it was while it lived.
    pub process: Tracked,
    pub is_known_victim: bool,
}

/// Newest last.
#[derive(Default)]
pub struct Departures(VecDeque<Departed>);

impl Departures {
    /// Only the first call for a process counts.
    pub fn note(&mut self, tracked: &mut Tracked, t: f64) {
        if !std::mem::replace(&mut tracked.has_departed, true) {
            self.0.push_back(Departed { t, process: tracked.clone(), is_known_victim: false });
            self.0.drain(..self.0.len().saturating_sub(MOST_DEPARTED));
        }
    }

    /// For a moment during exec, a process that lives on has no memory.
    pub fn revoke(&mut self, tracked: &mut Tracked) {
        if std::mem::take(&mut tracked.has_departed) {
            self.0.retain(|gone| gone.process.pid != tracked.pid);
        }
    }

    pub fn forget_old(&mut self, t: f64) {
        self.0.retain(|gone| t - gone.t <= SECONDS_TO_REMEMBER);
    }

    pub fn all(&self) -> impl Iterator<Item = &Departed> + Clone {
        self.0.iter()
    }

    pub fn of(&mut self, pid: Pid) -> Option<&mut Departed> {
        self.0.iter_mut().rfind(|gone| gone.process.pid == pid)
    }
}
