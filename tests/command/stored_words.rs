//! What a report says of commands that are already stored, and of a job that has not ended.

use crate::{Desk, assert_has};
use memprofile_core::units::unix_now;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

#[test]
fn a_stored_r_command_line_shows_spaces_and_no_other_does() {
    for (program, shown) in [("/usr/lib/R/bin/exec/R", "-e 'x <- 1'"), ("grep", "-e 'x~+~<-~+~1'")] {
        let desk = Desk::with("oom");
        desk.out(&format!(r#"sed -i "s|\"python[^\"]*liver.h5|\"{program} -e 'x~+~<-~+~1'|g" */*"#));
        assert_has(&desk.out("memprofile report"), &[shown]);
        let all = desk.out("memprofile report --json; memprofile report --html /dev/stdout");
        assert_eq!(all.contains("~+~"), program == "grep");
    }
}

/// A calm job's batch step, cut off after its 200th line and last heard of so many seconds ago.
fn unfinished(silent_seconds: f64) -> Desk {
    let desk = Desk::with("calm");
    desk.out("cd memprofile-8840; rm *.json [0-9]*; sed -i '200,$d' batch.*");
    let began = unix_now() - silent_seconds - desk.json("")["elapsed_seconds"].as_f64().unwrap();
    desk.out(&format!(r#"sed -i '1s/"started":[0-9.]*/"started":{began}/' */batch.*"#));
    desk
}

#[test]
fn a_job_is_running_until_its_files_go_stale() {
    // Ahead of the clock, so that it stays fresh for as long as it can.
    let fresh = unfinished(-29.0);
    let text = fresh.out("generate oom .; memprofile report 8840; memprofile report 8840,8841");
    assert_has(&text, &["has been running for", "1 of the jobs is still running"]);
    assert!(!text.contains("incomplete") && fresh.json("8840")["running"] == true, "{text}");

    let stale = unfinished(120.0);
    let text = stale.out("generate oom .; memprofile report 8840; memprofile report 8840,8841");
    assert!(text.contains("incomplete") && !text.contains("running"), "{text}");
    assert_eq!(stale.json("8840")["running"], false);
}

#[test]
fn watch_never_shows_a_peak_below_now() {
    // Totals that lag behind the last row, and a job's counter that is a little above its only step's.
    for (step_mib, job_mib, now) in [(90_000u64, 90_000u64, "87.9 GiB"), (900, 906, "900 MiB")] {
        let desk = unfinished(0.0);
        let (step, job) = (step_mib << 20, job_mib << 20);
        desk.out(&format!(
            r#"cd memprofile-8840; sed -i '2,$d' batch.*
            echo '{{"type":"row","t":5,"bytes":{step},"job_bytes":{job}}}
            {{"type":"totals","t":5,"peak":{{"t":4,"bytes":9000000}},"limits":{{"job_bytes":99000000000}}}}' >>batch.*"#
        ));
        let mut watch = desk.command("exec script -qc 'exec memprofile watch' /dev/null");
        let mut watch = watch.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
        let shown: Vec<String> =
            lines.filter(|line| line.contains("Now") || line.contains("Peak")).take(2).collect();
        watch.kill().unwrap();
        watch.wait().unwrap();
        assert_has(&shown[0], &[&format!("{now} of")]);
        assert_has(&shown[1], &[&format!("{now} so far")]);
    }
}
