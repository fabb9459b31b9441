use crate::{Desk, assert_has};

#[test]
fn input_output_and_the_exit_status_pass_through() {
    let desk = Desk::new();
    let ran = desk.sh("echo in | memprofile run -- sh -c 'cat; echo err >&2; exit 7'");
    assert_eq!((ran.status, ran.stdout.as_str()), (7, "in\n"));
    assert!(ran.stderr.starts_with("err\nmemprofile: peak") && ran.stderr.lines().count() == 2, "{ran:?}");
    assert_eq!((&desk.json("")["exit_code"], &desk.json("")["end_reason"]), (&7.into(), &"exit".into()));
}

#[test]
fn a_signal_reaches_the_command_and_its_death_by_one_is_ours() {
    let desk = Desk::new();
    let script = "memprofile run -- sh -c 'trap \"echo caught; exit 5\" USR1; touch ready; while sleep 0.05; do :; done' &
        until [ -e ready ]; do sleep 0.05; done; kill -USR1 $!; wait $!";
    let ran = desk.sh(script);
    assert_eq!((ran.status, ran.stdout.as_str()), (5, "caught\n"));
    assert_eq!(desk.sh("exec memprofile run --dir second -- sh -c 'kill -TERM $$'").status, -15);
    assert_eq!(
        (&desk.json("second")["exit_code"], &desk.json("second")["end_reason"]),
        (&143.into(), &"signal".into())
    );
}

/// Real-time signals are queued, so none is lost to another that is still pending.
#[test]
fn a_signal_to_the_whole_group_reaches_the_command_once() {
    let count = "import signal
kinds = {signal.SIGINT, signal.SIGTERM, signal.SIGRTMIN, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, kinds)
while print(flush=True) or (kind := signal.sigwait(kinds)) != signal.SIGRTMAX: print(int(kind), end='')";
    let desk = Desk::new();
    std::fs::write(desk.path("count.py"), count).unwrap();
    let printed = desk.out(
        "set -m; touch got; memprofile run -- python3 count.py >got & run=$!
        has() { until [ $(wc -l <got) -ge $1 ]; do sleep 0.01; done; }
        has 1; kill -INT -- -$run; has 2; kill -TERM -- -$run; has 3; kill -RTMIN -- -$run; has 4
        kill -RTMAX $run; wait $run; xargs <got",
    );
    assert_eq!(printed, format!("2 15 {}\n", libc::SIGRTMIN()));
}

#[test]
fn the_command_inherits_the_signal_mask_it_would_have_had() {
    let (desk, show) = (Desk::new(), "grep -E 'SigBlk|SigIgn' /proc/self/status");
    assert_eq!(
        desk.out(&format!("trap '' HUP; memprofile run -- {show}")),
        desk.out(&format!("trap '' HUP; {show}"))
    );
}

#[test]
fn a_missing_command_or_a_bad_interval_is_named_and_leaves_nothing() {
    let desk = Desk::new();
    for (arguments, status, cause) in
        [("-- no-such-command", 127, "no-such-command"), ("--interval soon -- true", 2, "try 1s")]
    {
        let ran = desk.sh(&format!("memprofile run {arguments}"));
        assert_eq!(ran.status, status);
        assert_has(&ran.stderr, &[cause]);
    }
    assert_eq!(desk.out("ls -A"), "");
}

#[test]
fn a_directory_that_cannot_be_made_costs_the_command_nothing() {
    let ran = Desk::new().sh("touch file; memprofile run --dir file/below -- echo worked");
    assert_eq!((ran.status, ran.stdout.as_str()), (0, "worked\n"));
    assert_has(&ran.stderr, &["cannot write to", "Not a directory", "peak"]);
}

#[test]
fn the_peak_of_a_child_that_lived_for_a_moment_is_found() {
    let desk = Desk::new();
    desk.out("memprofile run -- sh -c 'dd if=/dev/zero of=/dev/null bs=200M count=1; true'");
    let mib = desk.json("")["peak_bytes"].as_f64().unwrap() / f64::from(1 << 20);
    assert!((190.0..210.0).contains(&mib), "{mib}");
}

#[test]
fn mark_check_and_env_work_inside_a_run_and_mark_does_nothing_outside() {
    let desk = Desk::new();
    let ran = desk.sh("memprofile mark alone");
    assert_eq!((ran.status, ran.stdout + &ran.stderr), (0, String::new()));
    let inside = desk.out(
        "memprofile run -- sh -c 'memprofile mark --load it && memprofile check && memprofile report --env'",
    );
    assert_has(
        &inside,
        &["MEMPROFILE_COMPLETE=0\n", "MEMPROFILE_OOM_KILLS=0\n", "MEMPROFILE_EXIT_CODE=''\n"],
    );
    assert_has(&desk.out("memprofile report"), &["--load it"]);
}

#[test]
fn the_command_inherits_an_ignored_sigpipe_and_a_closed_stdin() {
    let desk = Desk::new();
    desk.write("look.sh", "grep SigIgn /proc/$$/status; [ -e /proc/$$/fd/0 ] && echo open; true");
    let under = |runner: &str| desk.out(&format!("trap '' PIPE; {runner} sh look.sh <&-"));
    assert_eq!(under("memprofile run --"), under(""));
}

#[test]
fn many_small_workers_add_up() {
    let desk = Desk::new();
    desk.write(
        "forks.py",
        "import os, time\nfor _ in range(100):\n    if os.fork() == 0:\n        held = b'x' * (2 << 20)\n        \
         time.sleep(5)\n        os._exit(0)\nfor _ in range(100):\n    os.wait()\n",
    );
    desk.out("memprofile run -- python3 forks.py");
    let peak = desk.json("")["peak_bytes"].as_u64().unwrap() >> 20;
    assert!((200..320).contains(&peak), "{peak}");
}
