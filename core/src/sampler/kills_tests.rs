use super::*;
use crate::sampler::members::Scope;
use tempfile::TempDir;

/// A step whose counter is a plain file, and whose lines of the log are handed to it.
struct Step {
    folder: TempDir,
    kills: Kills,
}

impl Step {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = Cgroup { version: Version::V1, path: folder.path().to_owned() };
        let cgroup = root.child("job_1/step_0");
        std::fs::create_dir_all(&cgroup.path).unwrap();
        std::fs::write(cgroup.path.join("memory.stat"), "").unwrap();
        set_counter(&folder, 0);
        let tally = Tally::Exact(Position { cgroup, root }.step().unwrap());
        Self { folder, kills: Kills::new(tally, None, 0) }
    }

    /// Each event's pid and time.
    fn poll(&mut self, t: f64, counter: u64, logged: &[i32]) -> Vec<(Option<i32>, f64)> {
        set_counter(&self.folder, counter);
        self.kills
            .named
            .extend(logged.iter().map(|pid| LoggedKill { pid: Pid(*pid), ..LoggedKill::default() }));
        let events = self.kills.poll(t, true, Bytes::ZERO, &mut Processes::new(Scope::Children));
        events.iter().map(|event| (event.pid.map(|pid| pid.0), event.t)).collect()
    }
}

fn set_counter(folder: &TempDir, kills: u64) {
    std::fs::write(folder.path().join("job_1/step_0/memory.oom_control"), format!("oom_kill {kills}\n"))
        .unwrap();
}

#[test]
fn a_victim_that_the_kernel_logs_and_counts_twice_is_one_kill() {
    let mut step = Step::new();
    assert_eq!(step.poll(1.0, 3, &[7, 7, 8]), [(Some(7), 1.0), (Some(8), 1.0)]);
    assert_eq!(step.kills.count(), Some(2));
}

#[test]
fn the_late_line_of_an_inferred_victim_takes_nothing_from_the_count() {
    let mut step = Step::new();
    step.poll(1.0, 1, &[]);
    step.kills.victims.push_back((Pid(7), true));
    assert_eq!(step.poll(2.0, 2, &[7, 8]), [(Some(8), 2.0)]);
    assert_eq!(step.kills.count(), Some(2));
}

#[test]
fn a_kill_that_was_just_counted_does_not_inherit_the_wait_of_the_one_before() {
    let mut step = Step::new();
    (step.kills.counter, step.kills.count, step.kills.waiting_since) = (Some(1), Some(1), Some(1.0));
    assert_eq!(step.poll(2.0, 2, &[7]), [(Some(7), 1.0), (None, 2.0)]);
}

#[test]
fn a_bare_line_is_taken_only_while_none_of_the_steps_own_can_be_missing() {
    let bare = |pid| LoggedKill { pid: Pid(pid), ..LoggedKill::default() };
    let mut step = Step::new();
    step.poll(1.0, 1, &[]);
    // Process 7 was inferred for the first kill, but was the victim of the second. Process 9 is another job's.
    step.kills.victims.push_back((Pid(7), true));
    (step.kills.counter, step.kills.count, step.kills.unplaced) = (Some(2), Some(2), vec![bare(9)]);
    assert_eq!(step.poll(2.0, 2, &[7]), [(None, 2.0)]);

    (step.kills.counter, step.kills.count, step.kills.unplaced) = (Some(3), Some(3), vec![bare(10)]);
    assert_eq!(step.poll(3.0, 3, &[]), [(Some(10), 3.0)]);
}
