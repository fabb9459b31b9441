//! The command lines of the step's processes. Pure.

use memprofile_core::records::Holder;
use memprofile_core::units::Pid;
use std::collections::{HashMap, VecDeque};

const MOST_ENDED: usize = 256;
const MOST_KNOWN: usize = 8192;

#[derive(Default)]
pub struct Commands {
    /// Each with its process's start.
    known: HashMap<Pid, (u64, Option<String>)>,
    ended: VecDeque<(Pid, u64)>,
}

impl Commands {
    pub fn set(&mut self, pid: Pid, start_ticks: u64, command: Option<String>) {
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        let known = self.known.entry(pid).or_default();
        if known.0 != start_ticks || command.is_some() {
            *known = (start_ticks, command);
        }
    }

    pub fn command(&self, pid: Pid) -> Option<String> {
        self.known.get(&pid)?.1.clone()
    }

    pub fn name_holders(&self, holders: &mut [Holder]) {
        for holder in holders.iter_mut() {
            holder.command = holder.command.take().or_else(|| self.command(holder.pid));
        }
    }

    /// It is remembered for a while, as word of a kill can come after word of the end.
    pub fn note_end(&mut self, pid: Pid, start_ticks: u64) {
        self.ended.push_back((pid, start_ticks));
        if self.ended.len() > MOST_ENDED
            && let Some((pid, start_ticks)) = self.ended.pop_front()
            && self.known.get(&pid).is_some_and(|known| known.0 == start_ticks)
        {
            self.known.remove(&pid);
        }
    }
}
