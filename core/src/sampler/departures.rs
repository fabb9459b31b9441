//! The processes that ended lately, among which the victim of a kill is sought.
//!
//! A process has departed once it is killed or has no memory left. Its parent may wait for it much later, or never.

use super::tracked::Tracked;
use crate::records::Holder;
use crate::units::Pid;
use std::collections::VecDeque;

const MOST_DEPARTED: usize = 128;

pub struct Departed {
    pub t: f64,
    pub task: Option<u32>,
    pub holder: Holder,
}

/// Newest last.
#[derive(Default)]
pub struct Departures(VecDeque<Departed>);

impl Departures {
    /// Only the first call for a process counts.
    pub fn note(&mut self, tracked: &mut Tracked, t: f64) {
        if !std::mem::replace(&mut tracked.has_departed, true) {
            self.0.push_back(Departed { t, task: tracked.task, holder: tracked.last_holder() });
            self.0.drain(..self.0.len().saturating_sub(MOST_DEPARTED));
        }
    }

    /// For a moment during exec, a process that lives on has no memory.
    pub fn revoke(&mut self, tracked: &mut Tracked) {
        if std::mem::take(&mut tracked.has_departed) {
            self.0.retain(|gone| gone.holder.pid != tracked.pid);
        }
    }

    pub fn since(&self, t: f64) -> impl Iterator<Item = &Departed> {
        self.0.iter().filter(move |gone| gone.t >= t)
    }

    pub fn of(&self, pid: Pid) -> Option<&Departed> {
        self.0.iter().rfind(|gone| gone.holder.pid == pid)
    }
}
