use super::*;
use rustix::process::{WaitId, WaitIdOptions, waitid};
use std::io::Read;
use std::process::{Child, Command, Stdio};

/// A shell that waits, after a sweep has seen it.
fn swept_child() -> (Child, Pid, Processes) {
    let mut shell = Command::new("sh");
    let mut child =
        shell.args(["-c", "echo; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let pid = Pid(child.id() as i32);
    let mut processes = Processes::new(Scope::Session(pid));
    processes.add_task(pid, 0, 0.0);
    sweep(&mut processes, 1.0);
    assert_eq!(processes.largest_survivor().map(|holder| holder.pid), Some(pid));
    (child, pid, processes)
}

fn sweep(processes: &mut Processes, t: f64) -> Sweep {
    processes.sweep(t, Duration::MAX, |_| Bytes::ZERO, &mut Outbox::default())
}

fn kill_without_reaping(child: &mut Child) {
    child.kill().unwrap();
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(rustix::process::Pid::from_child(child)), options).unwrap();
}

fn departures(processes: &Processes) -> Vec<(f64, Pid, Bytes)> {
    processes.departed.since(0.0).map(|gone| (gone.t, gone.holder.pid, gone.holder.bytes)).collect()
}

#[test]
fn a_zombie_has_departed_with_its_last_size_and_does_not_depart_again() {
    let (mut child, pid, mut processes) = swept_child();
    let size = processes.sums.holders[0].bytes;
    kill_without_reaping(&mut child);
    sweep(&mut processes, 2.0);
    assert_eq!(departures(&processes), [(2.0, pid, size)]);
    child.wait().unwrap();
    sweep(&mut processes, 3.0);
    assert_eq!(departures(&processes), [(2.0, pid, size)]);
}

#[test]
fn a_kill_just_after_a_sweep_is_noticed_without_another() {
    let (mut child, pid, mut processes) = swept_child();
    let size = processes.sums.holders[0].bytes;
    processes.notice_fresh_deaths(1.0);
    assert_eq!(departures(&processes), []);
    kill_without_reaping(&mut child);
    processes.notice_fresh_deaths(1.0);
    child.wait().unwrap();
    assert_eq!(departures(&processes), [(1.0, pid, size)]);
    assert!(processes.largest_survivor().is_none());
}

#[test]
fn a_task_that_ended_before_it_was_tracked_is_a_change() {
    let (mut child, pid, _) = swept_child();
    child.kill().unwrap();
    child.wait().unwrap();
    let mut processes = Processes::new(Scope::Session(pid));
    processes.add_task(pid, 0, 0.0);
    assert_eq!([1.0, 2.0].map(|t| sweep(&mut processes, t).any_change), [true, false]);
}
