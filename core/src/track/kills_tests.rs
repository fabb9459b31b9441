use super::*;
use crate::kernel::process::{Stat, Status};
use crate::track::sample::{Census, ProcessReading, Sample};

/// A step on its own counter, whose user's processes are the only ones killed.
struct Step {
    kills: Kills,
    processes: Processes,
    is_grouped: bool,
}

impl Step {
    fn new(log: Log) -> Self {
        let baseline =
            Sample { kills: KillReading { counter: Some(0), ..KillReading::default() }, ..Sample::default() };
        let tally = Tally::Exact { tasks: "/job/step".into(), job: "/job".into() };
        let kills = Kills::new(&Opening { tally, log, baseline, ..Opening::default() });
        Self { kills, processes: Processes::default(), is_grouped: false }
    }

    /// Processes of so many MiB that have been seen and have ended.
    fn bury(&mut self, t: f64, dead: &[(i32, u64)]) {
        let reading = |&(pid, mib): &(i32, u64)| ProcessReading {
            pid: Pid(pid),
            stat: Stat { name: "hog".into(), ..Stat::default() },
            status: Some(Status { anon: Bytes::mib(mib), watermark: Bytes::mib(mib), ..Status::default() }),
            ..ProcessReading::default()
        };
        let born = dead.iter().map(|(pid, _)| (Pid(*pid), None)).collect();
        let gone = dead.iter().map(|(pid, _)| Pid(*pid)).collect();
        for census in [
            Census { born, read: dead.iter().map(reading).collect(), ..Census::default() },
            Census { gone, ..Census::default() },
        ] {
            self.processes.update(t, &census, 0, &mut Vec::new());
        }
    }

    /// Each event's pid and time. The lines are bare, as under the log's rate limit, and tell of 100 MiB.
    fn see(&mut self, t: f64, counter: u64, logged: &[i32]) -> Vec<(Option<i32>, f64)> {
        let line = |pid: &i32| LoggedKill {
            pid: Pid(*pid),
            name: "hog".into(),
            anon: Bytes::mib(100),
            ..LoggedKill::default()
        };
        let logged = logged.iter().map(line).collect();
        let reading = KillReading {
            counter: Some(counter),
            logged,
            is_grouped: self.is_grouped,
            ..KillReading::default()
        };
        self.processes.update(t, &Census::default(), 0, &mut Vec::new());
        let events = self.kills.update(t, &reading, Bytes::ZERO, &self.processes);
        for event in &events {
            drop(self.processes.note_kill(event, &mut Vec::new()));
        }
        events.iter().map(|event| (event.pid.map(|pid| pid.0), event.t)).collect()
    }
}

#[test]
fn a_victim_that_the_kernel_logs_and_counts_twice_is_one_kill() {
    let mut step = Step { is_grouped: true, ..Step::new(Log::Readable) };
    step.bury(1.0, &[(7, 90), (8, 9)]);
    assert_eq!(step.see(1.0, 3, &[7, 7, 8]), [(Some(7), 1.0), (Some(8), 1.0)]);
    assert_eq!(step.kills.count, Some(2));
}

#[test]
fn the_late_line_of_an_inferred_victim_takes_nothing_from_the_count() {
    let mut step = Step::new(Log::Readable);
    step.bury(1.0, &[(7, 90), (8, 9)]);
    assert_eq!((step.see(1.0, 1, &[]), step.see(1.5, 1, &[])), (vec![], vec![(Some(7), 1.0)]));
    assert_eq!(step.see(2.0, 2, &[7, 8]), [(Some(8), 2.0)]);
    assert_eq!(step.kills.count, Some(2));
}

#[test]
fn a_kill_that_was_just_counted_does_not_inherit_the_wait_of_the_one_before() {
    let mut step = Step::new(Log::Readable);
    step.bury(1.0, &[(7, 90)]);
    step.see(1.0, 1, &[]);
    assert_eq!((step.see(2.0, 2, &[7]), step.see(2.5, 2, &[])), (vec![(Some(7), 1.0)], vec![(None, 2.0)]));
}

#[test]
fn a_bare_line_is_taken_only_while_none_of_the_steps_own_can_be_missing() {
    let mut step = Step::new(Log::Readable);
    // Process 7 is inferred for the first kill, but is the victim of the second. Process 9 is another job's.
    step.bury(1.0, &[(7, 90)]);
    step.see(1.0, 1, &[]);
    step.see(1.5, 1, &[]);
    assert_eq!((step.see(2.0, 2, &[7, 9]), step.see(2.5, 2, &[])), (vec![], vec![(None, 2.0)]));
    assert_eq!((step.see(3.0, 3, &[10]), step.see(3.5, 3, &[])), (vec![], vec![(Some(10), 3.0)]));
}

#[test]
fn a_line_without_a_rise_of_the_counter_is_no_kill_then_or_later() {
    let mut step = Step::new(Log::Readable);
    step.bury(1.0, &[(7, 1), (8, 90)]);
    assert_eq!((step.see(1.0, 0, &[7]), step.kills.count), (vec![], Some(0)));
    assert_eq!(step.see(2.0, 1, &[8]), [(Some(8), 2.0)]);
}

#[test]
fn a_pid_that_was_the_steps_long_ago_is_not_blamed_on_it() {
    let mut step = Step::new(Log::Readable);
    step.bury(1.0, &[(7, 90)]);
    step.see(60.0, 1, &[7, 9]);
    assert_eq!(step.see(60.5, 1, &[]), [(None, 60.0)]);
}

#[test]
fn in_a_pid_namespace_the_victim_is_the_dead_namesake_nearest_in_size() {
    let mut step = Step::new(Log::WithOtherPids);
    step.bury(1.0, &[(7, 9), (8, 90)]);
    step.see(1.0, 1, &[7]);
    assert_eq!(step.see(1.5, 1, &[]), [(Some(8), 1.0)]);
}

#[test]
fn the_kill_of_runs_own_companion_is_not_counted() {
    let mut step = Step::new(Log::Unreadable);
    step.kills.tally = Tally::Shared;
    step.bury(1.0, &[(7, 90)]);
    let reading = KillReading { counter: Some(2), own: 1, ..KillReading::default() };
    step.kills.update(1.0, &reading, Bytes::ZERO, &step.processes);
    assert_eq!(step.kills.count, Some(1));
}
