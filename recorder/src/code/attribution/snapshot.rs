//! What the step held at one moment, before it is named. Pure.

use super::stack_id::StackId;
use crate::code::clock::{MILLISECOND, SECOND};
use memprofile_core::units::Pid;

#[derive(Clone)]
pub struct ProcessSnapshot {
    pub pid: Pid,
    pub size: u64,
    pub doubt: u64,
    pub held: Vec<(StackId, u64)>,
    /// The stack of its latest fault, and the time.
    pub latest: Option<(StackId, u64)>,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub time: u64,
    pub processes: Vec<ProcessSnapshot>,
}

impl Snapshot {
    pub fn size(&self) -> u64 {
        self.processes.iter().map(|process| process.size).sum()
    }

    /// Of the moment at which the victim ended. `ended` has each process that did, with the time.
    ///
    /// `None` if so much had been freed since the last census that the last sure high, of `sure_size`, tells more.
    pub fn at_kill(
        victim: Option<Pid>,
        now: u64,
        living: Vec<ProcessSnapshot>,
        ended: &[(ProcessSnapshot, u64)],
        sure_size: u64,
    ) -> Option<Self> {
        let lately = ended.iter().filter(|(_, time)| now < time + 5 * SECOND);
        let end = match victim {
            Some(pid) => lately.rev().find(|(process, _)| process.pid == pid),
            None => lately.max_by_key(|(process, _)| process.size),
        };
        let time = end.map_or(now, |(_, time)| *time);
        // A kill can take several at once, and they are noticed in any order.
        let with_it = ended
            .iter()
            .filter(|(_, other)| other + 20 * MILLISECOND >= time)
            .map(|(process, _)| process.clone());
        let snapshot = Self { time, processes: with_it.chain(living).collect() };
        let has_victim = victim.is_none_or(|pid| snapshot.processes.iter().any(|process| process.pid == pid));
        let doubt: u64 = snapshot.processes.iter().map(|process| process.doubt).sum();
        let grown_since = snapshot.size().saturating_sub(sure_size);
        (has_victim && doubt <= grown_since.max(snapshot.size() / 8)).then_some(snapshot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: i32, doubt: u64) -> ProcessSnapshot {
        ProcessSnapshot { pid: Pid(pid), size: 100, doubt, held: Vec::new(), latest: None }
    }

    #[test]
    fn a_kill_shows_the_victim_and_those_that_were_alive_with_it() {
        let ended = [(process(1, 0), SECOND), (process(2, 0), 2 * SECOND), (process(3, 0), 3 * SECOND)];
        let snapshot = Snapshot::at_kill(Some(Pid(2)), 3 * SECOND, vec![process(4, 0)], &ended, 300).unwrap();
        assert_eq!(snapshot.processes.iter().map(|process| process.pid.0).collect::<Vec<_>>(), [2, 3, 4]);
        let in_doubt = |sure| Snapshot::at_kill(Some(Pid(2)), 3 * SECOND, vec![process(4, 90)], &ended, sure);
        assert!(in_doubt(290).is_none());
        assert!(in_doubt(130).is_some(), "an earlier high of under half the size is no picture of the kill");
    }
}
