//! A kill tells one story, wherever it is read.

use memprofile_cluster::{Home, Job, Report, assert_has};
use serde_json::Value;

fn chart(home: &Home, job: &Job) -> Value {
    let page = home.out(&format!("memprofile report {} --html page && cat page", job.id));
    let data = page.split_once(r#"<script id="data" type="application/json">"#).unwrap().1;
    serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap()
}

#[track_caller]
fn assert_one_size(home: &Home, job: &Job, least_mib: f64) {
    let (report, kill) = (job.report(), job.report().kill());
    let (pid, size, text) = (&kill["pid"], &kill["rss_bytes"], job.text());
    assert!(kill.mib("rss_bytes") > least_mib, "{text}");
    let details = Report(report["steps"][0]["nodes"][0]["details"].clone());
    let victim = |list: &str| {
        details
            .each(list)
            .into_iter()
            .find(|it| it["pid"] == *pid)
            .unwrap_or_else(|| panic!("{list}: {text}"))
    };
    assert_eq!(
        (&victim("processes")["peak_bytes"], &victim("at_peak/holders")["bytes"]),
        (size, size),
        "{text}"
    );

    let shown = format!("{:.0} MiB", kill.mib("rss_bytes"));
    let lines: Vec<&str> = text
        .lines()
        .filter(|line| {
            line.contains(&format!("pid {pid},"))
                || line.contains(&format!("MiB  {pid} "))
                || line.contains(&format!("MiB   {pid} "))
        })
        .collect();
    assert!(lines.len() >= 3 && lines.iter().all(|line| line.contains(&shown)), "{text}");

    let timeline = home.out(&format!("cat {}/*.jsonl", job.folder()));
    let rows = timeline
        .lines()
        .map(|line| Report(serde_json::from_str(line).unwrap()))
        .filter(|it| it["type"] == "row");
    let row = rows.max_by_key(|row| row["bytes"].as_u64()).unwrap();
    let parts: u64 = ["anon", "shared", "kernel", "swap"]
        .iter()
        .filter_map(|kind| row[format!("{kind}_bytes")].as_u64())
        .sum();
    assert_eq!((&row["top"][0][0], &row["top"][0][1], &row["bytes"]), (pid, size, &parts.into()), "{row:?}");
    assert_eq!(
        (&details["totals"]["kinds"]["anon_bytes"], &report["peak_bytes"]),
        (&row["anon_bytes"], &row["bytes"])
    );

    let stacks = Report(chart(home, job)["nodes"][0]["stacks"].clone());
    let highest =
        |layer: &Report| layer.each("mib").iter().filter_map(|mib| mib.as_f64()).fold(0.0, f64::max);
    let layers = stacks.each("process");
    assert!(layers[0]["pid"] == *pid && (highest(&layers[0]) - kill.mib("rss_bytes")).abs() < 0.2, "{text}");
    assert!(
        layers.iter().filter(|layer| layer["rest"] == true).all(|rest| highest(rest) < report.peak() * 0.15),
        "{stacks:?}"
    );
}

#[test]
fn the_victim_has_one_size_in_the_text_the_json_the_timeline_and_the_chart() {
    let home = Home::alice();
    let script = "workload label=other take=40 meet=2:both await=end & workload take=30 meet=2:both sleep=2 take=400; touch end; wait";
    assert_one_size(&home, &home.batch("--mem=250M", script), 190.0);
}

#[test]
fn so_has_one_that_lived_about_a_second_and_it_has_its_command_line() {
    let home = Home::alice();
    let job = home.batch("--mem=150M", "sleep 4; workload label=brief take=20 sleep=0.5 take=300");
    assert_one_size(&home, &job, 130.0);
    let kill = job.report().kill();
    assert_has!(kill.text("command"), "label=brief");
}

#[test]
fn one_that_is_killed_as_its_step_begins_has_its_command_line() {
    let home = Home::alice();
    home.sh("srun --mem=100M --mem-profile=1s bash -c 'workload label=first sleep=0.6 take=300; true'");
    let kill = home.report("").kill();
    assert_has!(kill.text("command"), "workload label=first");
}

#[test]
fn slurms_own_oom_kill_step_is_named_for_what_it_took() {
    let home = Home::alice();
    home.sh(
        "srun --oom-kill-step=1 --mem=100M --mem-profile=1s bash -c 'sleep 600 & workload sleep=1 take=300'",
    );
    let text = home.out("memprofile report");
    assert!(text.contains("--oom-kill-step") && !text.contains("--mem-profile-oom"), "{text}");
}
