//! `memprofile compare`. The lines of real programs are compared in `tests/code`.

use crate::{Desk, assert_has};
use serde_json::Value;

const OLD: &str = "$REPOSITORY/tests/fixtures/format-1/release-0.1";

#[test]
fn the_peaks_the_change_and_both_curves_are_shown() {
    let desk = Desk::with("oom");
    desk.out("generate calm .");
    let text = desk.out("memprofile compare 8841 8840");
    assert_has(
        &text,
        &["The peak fell from at least 12 GiB to ", "\nBefore\n", "\nAfter\n", "only a floor", "norm.py:31"],
    );
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");

    let change: Value = serde_json::from_str(&desk.out("memprofile compare 8841 8840 --json")).unwrap();
    assert_eq!((&change["before"], &change["after"]), (&desk.json("8841"), &desk.json("8840")));
    let [before, after] = ["before", "after"].map(|when| change[when]["peak_bytes"].as_f64().unwrap());
    assert_has(&text, &[&format!("({:+.0}%)", (after / before - 1.0) * 100.0)]);
}

#[test]
fn folders_of_release_0_1_have_their_lines_compared() {
    let desk = Desk::new();
    let change = desk.out(&format!("memprofile compare {OLD}/python-kill {OLD}/python-kill --json"));
    let line = &serde_json::from_str::<Value>(&change).unwrap()["code"][0];
    assert!(line["before_bytes"].as_u64() > Some(0) && line["before_bytes"] == line["after_bytes"], "{line}");
    assert_has(
        &desk.out(&format!("memprofile compare {OLD}/python-kill {OLD}/element")),
        &["has no lines to compare"],
    );
}

#[test]
fn an_array_or_a_job_without_a_report_is_refused() {
    let desk = Desk::with("array 3");
    for (jobs, words) in [("8850 8850_1", "stands for 3 jobs"), ("8850_1 99", "no report for job 99")] {
        let ran = desk.sh(&format!("memprofile compare {jobs}"));
        assert_eq!((ran.status, &*ran.stdout), (2, ""));
        assert_has(&ran.stderr, &[words]);
    }
}
