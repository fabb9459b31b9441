//! A recorder that never answers.

use super::assert_nodes_are_clean;
use memprofile_cluster::admin::{Undo, plugin_arguments, processes, root};
use memprofile_cluster::{Home, assert_has, until};
use std::time::UNIX_EPOCH;

/// `before_reaping` is the reaper's first command, with root's first will in `$will`.
fn stuck_recorder(before_reaping: &str) -> [Undo; 2] {
    let script = format!(
        "#!/bin/bash\n[ $1 = reap ] || exec setsid sleep 601\nread -r will\n{before_reaping}\n\
        exec /usr/local/bin/memprofile reap < <(echo \"$will\"; exec cat 2>&-)\n"
    );
    std::fs::write("/run/stuck", script).unwrap();
    root("chmod 755 /run/stuck");
    [
        plugin_arguments("recorder=/run/stuck log=/run/late.jsonl"),
        Undo("rm /run/stuck /run/late.jsonl".into()),
    ]
}

#[track_caller]
fn assert_one_line_is_logged_and_nothing_is_left() {
    until("the recorder's end", || processes("sleep\x00601").is_empty().then_some(()));
    until("the reaper's end", || processes("/usr/local/bin/memprofile\0reap").is_empty().then_some(()));
    let log = until("the line", || Some(root("cat /run/late.jsonl || true")).filter(|log| !log.is_empty()));
    assert_has!(log, "\"exit_code\":3");
    assert_eq!(log.lines().count(), 1, "{log}");
}

/// The one test that goes by the clock, so it runs only natively.
#[test]
fn natively_it_holds_its_step_up_for_less_than_five_seconds() {
    let _undo = stuck_recorder("");
    let ran = Home::alice().sh("srun --mem-profile=1s sh -c 'date +%s.%N; exit 3'");
    let held = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - ran.stdout.trim().parse::<f64>().unwrap();
    assert!(ran.status == 3 && (4.0..5.0).contains(&held), "{held} s: {ran:?}");
    assert_one_line_is_logged_and_nothing_is_left();
    assert_nodes_are_clean();
}

/// As on a starved node, where slurmstepd ends before the sampling thread has had another turn.
#[test]
fn by_cgroup_the_reaper_logs_and_cleans_up_when_slurmstepd_cannot() {
    let _undo = stuck_recorder("kill -KILL $PPID");
    let home = Home::alice();
    let job = home.submit("-w n1 --no-requeue --mem-profile=1s", "touch began; exit 3");
    home.await_file("began");
    until("the log", || root("ls /run").contains("late.jsonl").then_some(()));
    assert_one_line_is_logged_and_nothing_is_left();
    root(&format!("rm /run/slurm/n1/n1_{0}.*; scancel {0}", job.id));
    job.wait();
    assert_nodes_are_clean();
}
