//! Damage costs only the damaged records, with a warning that names the file.

use crate::{Desk, assert_has};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::fs;

const TIMELINE: &str = "memprofile-8841/batch.node12.jsonl";
const SUMMARY: &str = "memprofile-8841/batch.node12.json";

#[test]
fn a_summary_is_the_fold_of_its_timeline_also_after_a_trip_through_windows() {
    let desk = Desk::with("oom");
    let whole = desk.json("");
    desk.out(&format!(
        "sed -i 's/^{{/{{\"added_later\":[1],/; s/$/\\r/; 1s/^/\\xef\\xbb\\xbf/' {SUMMARY} {TIMELINE}"
    ));
    assert_eq!(desk.json(""), whole);
    desk.out(&format!("rm {SUMMARY}"));
    assert_eq!(desk.json(""), whole);
}

#[test]
fn a_torn_or_padded_timeline_still_names_the_kill() {
    for damage in ["truncate -s -30", "truncate -s -30 $T; truncate -s +2M", "sed -i '20s/.*/{{{/; $d'"] {
        let ran =
            Desk::with("oom").sh(&format!("T={TIMELINE}; rm {SUMMARY}; {damage} $T; memprofile report"));
        assert_has(&ran.stdout, &["liver.h5", "incomplete"]);
        assert_has(&ran.stderr, &["warning", TIMELINE]);
    }
}

#[test]
fn a_damaged_summary_gives_way_to_the_timeline() {
    let ran = Desk::with("oom").sh(&format!("truncate -s 100 {SUMMARY}; memprofile report"));
    assert_has(&ran.stdout, &["The script still exited 0"]);
    assert_has(&ran.stderr, &[SUMMARY]);
}

#[test]
fn a_missing_node_makes_the_report_incomplete() {
    let desk = Desk::with("nodes 4 0.02");
    let ran = desk.sh("rm */0.node003.*; memprofile report");
    assert_has(&ran.stderr, &["3 of its 4 nodes"]);
    assert_eq!((&desk.json("")["complete"], &desk.json("")["peak_high_bytes"]), (&false.into(), &().into()));
}

#[test]
fn inside_a_job_this_nodes_count_does_not_answer_for_a_missing_node() {
    let desk = Desk::with("nodes 4 0.02");
    desk.out("mv memprofile-* job");
    let check = || desk.sh("memprofile run -- env SLURM_MEMPROFILE_DIR=job memprofile check");
    assert_eq!(check().status, 0);
    desk.out("rm job/0.node003.*");
    let ran = check();
    assert_eq!(ran.status, 2);
    assert_has(&ran.stderr, &[".0 were not all seen"]);
}

#[test]
fn a_step_whose_files_cannot_be_read_keeps_the_request() {
    let desk = Desk::with("nodes 4 0.02");
    assert_eq!(desk.json("")["suggestion_grounds"]["basis"], "peak");
    desk.out("cd memprofile-*; echo damaged >1.node003.jsonl");
    let job = desk.json("");
    assert_eq!(job["suggested_mem_bytes"], job["limit_bytes"]);
    assert_eq!(desk.sh("memprofile check").status, 2);
}

#[test]
fn a_newer_format_is_refused() {
    for file in [SUMMARY, TIMELINE] {
        let ran = Desk::with("oom").sh(&format!(
            "sed 's/\"format\":1/\"format\":2/' {file} >new; rm */*; mv new {file}; memprofile report"
        ));
        assert_eq!((ran.status, ran.stdout.as_str()), (2, ""));
        assert_has(&ran.stderr, &[file, "format 2", "newer memprofile"]);
    }
}

#[test]
fn an_endless_line_deep_nesting_or_a_fifo_is_given_up_on() {
    for (plant, why) in [
        ("head -c 3M /dev/zero | tr '\\0' x >>$T", "longer than 1 MiB"),
        ("(printf '{\"type\":\"row\",\"x\":'; head -c 500K /dev/zero | tr '\\0' '[') >>$T", "damaged"),
        ("rm $T; mkfifo $T", "not a regular file"),
    ] {
        assert_has(
            &Desk::with("oom").sh(&format!("T={TIMELINE}; rm {SUMMARY}; {plant}; memprofile report")).stderr,
            &[why, TIMELINE],
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: ProptestConfig::default().cases / 4,
        max_shrink_iters: 50,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Numbers are what the views compute with, so it is numbers that are swapped for extreme ones.
    #[test]
    fn no_number_in_a_file_makes_a_view_panic_or_hang(
        file in prop::sample::select(&[SUMMARY, TIMELINE][..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&["0", "1", "-1", "1e300", "-1e300", "1e-300", "4294967295", "18446744073709551615", "null"][..])), 1..4),
    ) {
        let desk = Desk::with("oom");
        let mut text = fs::read_to_string(desk.path(file)).unwrap();
        for (place, number) in edits {
            let is_in_row = |at: usize| text[text[..at].rfind('\n').map_or(0, |end| end + 1)..].starts_with("{\"type\":\"row\"");
            let starts = text.match_indices("\":").map(|(at, _)| at + 2).filter(|at| text.as_bytes()[*at].is_ascii_digit());
            let starts: Vec<usize> = starts.filter(|at| !is_in_row(*at) || at % 20 == 0).collect();
            let from = *place.get(&starts);
            text.replace_range(from..from + text[from..].find([',', '}']).unwrap(), number);
        }
        fs::remove_file(desk.path(SUMMARY)).unwrap();
        fs::write(desk.path(file), text).unwrap();
        for view in ["report", "report --html page", "export", "report . memprofile-8841 --json"] {
            let ran = desk.sh(&format!("timeout 60 memprofile {view} >/dev/null"));
            prop_assert!([0, 2].contains(&ran.status), "{view}: {ran:?}");
        }
    }
}
