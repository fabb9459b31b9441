//! The promises: stored reports keep opening, and JSON keys stay.

use crate::{Desk, assert_has};
use serde_json::Value;

/// Later releases may add keys, but may not drop or change one.
#[track_caller]
fn assert_covers(now: &Value, then: &Value, path: &str) {
    match then {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, then)| assert_covers(&now[key], then, &format!("{path}/{key}")))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(i, then)| assert_covers(&now[i], then, &format!("{path}/{i}"))),
        _ => assert_eq!(now, then, "{path}"),
    }
}

#[test]
fn real_files_of_format_1_open_whole_from_summaries_and_from_timelines() {
    for job in ["oom", "two-nodes"] {
        let desk = Desk::new();
        let stored: Value = serde_json::from_str(
            &desk.out(&format!("cp -r $REPOSITORY/tests/fixtures/format-1/{job} job; cat job/batch.n1.json")),
        )
        .unwrap();
        for _ in ["from summaries", "from timelines"] {
            let report = desk.json("job");
            assert_covers(&report["steps"][0]["nodes"][0]["details"], &stored, "");
            assert_eq!((&report["complete"], &report["warnings"]), (&true.into(), &Value::Array(Vec::new())));
            assert_has(
                &desk.out("memprofile report job --html page; memprofile export job; rm -f job/*.json"),
                &[",batch,n1,"],
            );
        }
    }
}

#[test]
fn folders_of_each_release_give_the_figures_and_lines_that_it_printed() {
    let first = ["python-kill", "steps", "element", "killed-element", "abort", "run"].map(|job| ("0.1", job));
    let later = [("9661550", "python"), ("9661550", "compiled"), ("da7a710", "pool"), ("da7a710", "marked")];
    for (release, job) in first.into_iter().chain(later) {
        let desk = Desk::new();
        let fixture = format!("$REPOSITORY/tests/fixtures/format-1/release-{release}/{job}");
        let mut printed: Value =
            serde_json::from_str(&desk.out(&format!("cp -r {fixture} job; cat {fixture}.json"))).unwrap();
        printed["folder"] = desk.path("job").to_str().into();
        let mut report = desk.json("job");
        if release == "9661550" {
            // It counted the stacks that were too small for a row as unattributed.
            let is_a_line = |row: &Value| row["file"].as_str().is_some_and(|file| file != "[smaller lines]");
            for rows in [&mut report["code"], &mut printed["code"]] {
                rows.as_array_mut().unwrap().retain(is_a_line);
            }
        }
        assert_covers(&report, &printed, job);
    }
}

#[test]
fn the_lines_that_come_from_the_stacks_are_those_that_were_once_written_beside_them() {
    let desk = Desk::new();
    desk.out("cp -r $REPOSITORY/tests/fixtures/format-1/stages job; rm job/*.json");
    let lines = || desk.json("job")["steps"][0]["nodes"][0]["details"]["lines"].take();
    let mut written = lines();
    assert!(written[0]["samples"].as_u64() > Some(0), "{written}");
    // That release kept no count of each stack's samples.
    for line in written.as_array_mut().unwrap() {
        line["samples"] = 0.into();
    }
    desk.out(r#"sed -i '/^{"type":"lines"/d' job/*.jsonl"#);
    assert_eq!(lines(), written);
}

#[test]
fn the_committed_schema_is_current() {
    let ran = Desk::new().sh("memprofile report --schema | diff - $REPOSITORY/docs/report.schema.json");
    assert_eq!(ran.status, 0, "run `memprofile report --schema >docs/report.schema.json`:\n{}", ran.stdout);
}

#[test]
fn json_has_the_promised_keys() {
    let figures = "complete exit_code end_reason peak_bytes peak_low_bytes peak_high_bytes peak_with_cache_bytes max_rss_bytes \
        limit_bytes suggested_mem_bytes suggested_option oom_kills oom_events";
    let job = Desk::with("oom").json("");
    for (object, keys) in [
        (&job, format!("format job steps {figures}")),
        (&job["steps"][0], format!("step nodes {figures}")),
        (&job["steps"][0]["nodes"][0], format!("node {figures}")),
        (
            &job["oom_events"][0],
            "time step node pid name command rss_bytes limit_hit stack last_output".into(),
        ),
        (&job["oom_events"][0]["stack"][0], "file line function".into()),
    ] {
        keys.split_whitespace().for_each(|key| assert!(object.get(key).is_some(), "{key}"));
    }
}
