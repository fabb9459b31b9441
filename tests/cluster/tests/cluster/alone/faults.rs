//! Our own failures.

use super::{ENDING, assert_unharmed};
use memprofile_cluster::admin::{plugin_arguments, recorders, root, signal};
use memprofile_cluster::{Home, assert_has, assert_near, until};

#[test]
fn a_missing_unsafe_or_other_recorder_costs_one_line() {
    let home = Home::alice();
    root(&format!("cp /usr/local/bin/memprofile {}/own", home.path.display()));
    root(
        "printf '#!/bin/sh\\nexec /usr/local/bin/memprofile record --plugin-version 0.0.0 --uid 1 --gid 1\\n' >/run/other; chmod 755 /run/other",
    );
    for (recorder, why) in [
        ("/missing".to_owned(), "No such file"),
        (format!("{}/own", home.path.display()), "others than root"),
        ("/run/other".to_owned(), "not of the plugin's release"),
        ("/bin/true".to_owned(), "is not memprofile"),
    ] {
        let _undo = plugin_arguments(&format!("recorder={recorder}"));
        let job = home.batch("", &format!("memprofile mark x; {ENDING}"));
        assert_unharmed(&job);
        assert_eq!(job.output().lines().count(), 2, "{}", job.output());
        assert_has!(job.output(), "worked", why);
    }
}

#[test]
fn a_killed_recorder_is_replaced_and_a_stopped_one_is_woken() {
    let _undo = plugin_arguments("");
    for (signal_number, pause, why) in
        [(libc::SIGKILL, 0, "was replaced"), (libc::SIGSTOP, 10, "was held up")]
    {
        let home = Home::alice();
        let job = home.submit(
            "--mem-profile=1s",
            &format!("workload take=80 sleep=1.2 free touch=ready await=go sleep={pause}; {ENDING}"),
        );
        home.await_file("ready");
        home.await_file(&job.folder());
        signal(until("the recorder", || recorders().pop()), signal_number);
        home.write("go", "");
        let job = job.wait();
        assert_unharmed(&job);
        assert_near(job.report().peak(), 80.0);
        assert_eq!((home.list(&job.folder()).len(), job.our_lines().len()), (3, 2), "{}", job.output());
        assert_has!(job.output(), "worked", why);
    }
}

#[test]
fn a_panic_in_any_hook_or_in_the_thread_costs_one_line() {
    let _undo = plugin_arguments("");
    let home = Home::alice();
    let faults = ["init_post_opt", "task_post_fork", "task_init", "task_exit", "thread"];
    let jobs = faults.map(|fault| {
        home.submit(
            &format!("-w n1 --mem-profile=1s --export=ALL,MEMPROFILE_FAULT={fault}"),
            &format!("sleep 1; {ENDING}"),
        )
    });
    for (fault, job) in faults.into_iter().zip(jobs.map(|job| job.wait())) {
        assert_unharmed(&job);
        assert_has!(job.output(), "worked");
        // Until the tasks are about to start, slurmstepd's stderr is not the user's.
        let told =
            if fault == "init_post_opt" { memprofile_cluster::admin::slurmd_log() } else { job.output() };
        assert_has!(told, "a fault was injected");
        assert!(job.output().matches("injected").count() <= 1, "{fault}: {}", job.output());
    }
}
