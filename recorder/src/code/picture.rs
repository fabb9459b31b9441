//! What the step held at one moment, before it is named. Pure.

use super::clock::{MILLISECOND, SECOND};
use super::sites::Site;
use memprofile_core::units::Pid;

#[derive(Clone)]
pub struct Portrait {
    pub pid: Pid,
    pub size: u64,
    pub doubt: u64,
    pub held: Vec<(Site, u64)>,
    /// The site of its latest fault, and the time.
    pub latest: Option<(Site, u64)>,
}

#[derive(Clone, Default)]
pub struct Picture {
    pub time: u64,
    pub processes: Vec<Portrait>,
}

impl Picture {
    pub fn size(&self) -> u64 {
        self.processes.iter().map(|process| process.size).sum()
    }

    /// Of the moment at which the victim ended. `ended` has each process that did, with the time.
    ///
    /// `None` if so much had been freed since the last census that it could be wrong.
    pub fn at_kill(
        victim: Option<Pid>,
        now: u64,
        living: Vec<Portrait>,
        ended: &[(Portrait, u64)],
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
        let picture = Self { time, processes: with_it.chain(living).collect() };
        let has_victim = victim.is_none_or(|pid| picture.processes.iter().any(|process| process.pid == pid));
        let doubt: u64 = picture.processes.iter().map(|process| process.doubt).sum();
        (has_victim && doubt <= picture.size() / 8).then_some(picture)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: i32, doubt: u64) -> Portrait {
        Portrait { pid: Pid(pid), size: 100, doubt, held: Vec::new(), latest: None }
    }

    #[test]
    fn a_kill_shows_the_victim_and_those_that_were_alive_with_it() {
        let ended = [(process(1, 0), SECOND), (process(2, 0), 2 * SECOND), (process(3, 0), 3 * SECOND)];
        let picture = Picture::at_kill(Some(Pid(2)), 3 * SECOND, vec![process(4, 0)], &ended).unwrap();
        assert_eq!(picture.processes.iter().map(|process| process.pid.0).collect::<Vec<_>>(), [2, 3, 4]);
        assert!(Picture::at_kill(Some(Pid(2)), 3 * SECOND, vec![process(4, 90)], &ended).is_none());
    }
}
