//! The census of real processes, and what tracking makes of it.

use super::*;
use rustix::process::{WaitId, WaitIdOptions, waitid};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

const ALL: Wanted = Wanted { all: true, io: false, allowance: Duration::from_secs(60), has_room: &|| true };

/// A shell that waits, after a census has seen it.
fn counted_child() -> (Child, Pid, Processes) {
    let mut shell = Command::new("sh");
    let mut child =
        shell.args(["-c", "echo; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let pid = Pid(child.id() as i32);
    let mut processes = Processes::new(Scope::Session(pid));
    processes.add_task(pid, 0);
    let census = processes.census(1.0, ALL);
    assert_eq!(census.born, [(pid, Some(0))]);
    assert!(census.read[0].status.unwrap().anon > Bytes::ZERO && census.read[0].open_files >= Some(3));
    (child, pid, processes)
}

#[test]
fn a_zombie_is_read_as_killed_and_without_memory_and_is_gone_once_reaped() {
    let (mut child, pid, mut processes) = counted_child();
    child.kill().unwrap();
    waitid(
        WaitId::Pid(rustix::process::Pid::from_child(&child)),
        WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
    )
    .unwrap();
    let census = processes.census(2.0, ALL);
    assert_eq!((census.read[0].stat.is_killed, census.read[0].status), (true, Some(Default::default())));
    child.wait().unwrap();
    assert_eq!(processes.census(3.0, ALL).gone, [pid]);
}

#[test]
fn a_task_that_ended_before_it_was_watched_is_gone_once() {
    let (mut child, pid, _) = counted_child();
    child.kill().unwrap();
    child.wait().unwrap();
    let mut processes = Processes::new(Scope::Session(pid));
    processes.add_task(pid, 0);
    assert_eq!([1.0, 2.0].map(|t| processes.census(t, ALL).gone.len()), [1, 0]);
}

#[test]
fn a_process_that_has_the_pid_of_a_member_is_not_signalled_for_it() {
    let (mut child, pid, mut processes) = counted_child();
    let signal_all = |processes: &Processes, signal| {
        for (listed, stat) in processes.all_now().into_iter().filter(|(listed, _)| *listed == pid) {
            crate::kernel::process::signal(listed, stat.start_ticks, signal);
        }
    };
    processes.live.get_mut(&pid).unwrap().stat.start_ticks -= 1;
    signal_all(&processes, rustix::process::Signal::KILL);
    processes.live.get_mut(&pid).unwrap().stat.start_ticks += 1;
    signal_all(&processes, rustix::process::Signal::TERM);
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&child.wait().unwrap()), Some(libc::SIGTERM));
}

#[test]
fn a_new_child_is_found_by_its_parent_or_by_its_pid_whichever_are_fewer() {
    for others_that_ran in [0, 100_000] {
        let mut shell = Command::new("sh");
        shell.args(["-c", "read line; sleep 60 & echo $!; read line; kill $!"]);
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let parent = Pid(shell.id() as i32);
        let mut members = Members::new(Scope::Session(parent));
        let mut list = |ran: &[(Pid, bool)]| members.candidates(ran, true, |pid| pid == parent);
        assert_eq!([list(&[]), list(&[])], [[], []]);

        writeln!(shell.stdin.as_mut().unwrap()).unwrap();
        let child = BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let found = list(&vec![(parent, false); 1 + others_that_ran]);
        assert!(found.contains(&(Pid(child.parse().unwrap()), None)), "{found:?} lacks {child}");
        shell.wait().unwrap();
    }
}
