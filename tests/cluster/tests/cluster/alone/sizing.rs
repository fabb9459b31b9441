//! Requests that go by the size of the input.

use super::retry::POLLING;
use memprofile_cluster::admin::reconfigure;
use memprofile_cluster::{Home, assert_has, until};

/// It holds three times its input, and also names a reference.
const ALIGN: &str = "srun workload label=reference label=$batch/$SLURM_ARRAY_TASK_ID sleep=0.3 \
    take=$(($(stat -c %s $batch/$SLURM_ARRAY_TASK_ID) * 3 >> 20)) sleep=2.2";

#[test]
fn the_first_batch_has_one_kill_for_an_element_at_most_and_the_next_none() {
    let home = Home::alice();
    let sizes = [20, 220, 28, 35, 90, 41, 47, 140, 52, 75, 58, 110];
    home.out("mkdir first second; truncate -s 3G reference");
    for (index, mib) in (1..).zip(sizes) {
        home.out(&format!("truncate -s {mib}M first/{index}; truncate -s {}M second/{index}", mib * 2));
    }
    let first = home
        .submit("-J align --array=1-12 --mem=200M --mem-profile-oom=retry", &format!("batch=first; {ALIGN}"))
        .wait();
    for job in first.report().each("jobs") {
        assert!(job["exit_code"] == 0 && job["attempt"].as_u64() <= Some(2), "{}", first.text());
    }
    assert_has!(first.words(), "The 12 that finished needed 3.0 times their input");
    assert_eq!(home.report(&format!("{}_2", first.id)).mib("input_bytes"), 220.0);

    // From accounting alone.
    home.out("rm -r memprofile-*");
    until("the comments", || {
        (home.out(&format!("sacct -nPX -j {} -o comment", first.id)).matches("input=").count() == 12)
            .then_some(())
    });
    let classes = home.out("memprofile suggest align --array second/{1..12}");
    let (mut given, mut needed) = (0.0, 0.0);
    for options in classes.lines() {
        let class = home.batch(&format!("-J align {options}"), &format!("batch=second; {ALIGN}"));
        for folder in home.list(".").iter().filter(|name| name.starts_with(&format!("{}_", class.folder()))) {
            let job = home.report(folder);
            assert!(job["exit_code"] == 0 && job["over_memory_kill"] == false, "{classes}\n{}", class.text());
            given += job.mib("limit_bytes");
            needed += job.peak();
        }
    }
    assert!(needed > 5400.0 && needed >= given * 0.75, "{needed} of {given}:\n{classes}");
}

#[test]
fn when_the_first_elements_die_those_that_wait_are_raised_and_a_stated_input_is_kept() {
    let _conf = reconfigure(POLLING);
    let home = Home::alice();
    home.out("for index in {1..7}; do truncate -s ${index}M part$index; done");
    let script = "workload take=130 sleep=$((SLURM_MEM_PER_NODE > 100 ? 1 : 600))";
    let array = home
        .submit("--array=1-7%1 --mem=100M --mem-profile-oom=retry --mem-profile-input=part%a", script)
        .wait();
    let last = home.job(format!("{}_7", array.id));
    last.assert_succeeded();
    assert_eq!(last.report()["attempt"], 1, "{}", array.text());
    assert_has!(last.sacct("comment"), "input=7M");
}

#[test]
fn by_cgroup_the_commands_of_the_walk_through_lead_from_a_kill_to_none() {
    let home = Home::alice();
    home.out("cp /lab/examples/walkthrough/* .");
    let page = include_str!("../../../../../docs/walkthrough.md");
    let mut arrays: Vec<String> = Vec::new();
    let mut transcript = String::new();
    for command in page.lines().filter_map(|line| line.strip_prefix("$ ")) {
        let printed = home.out(&command.replace("8850", arrays.first().map_or("", String::as_str)));
        transcript += &format!("$ {command}\n{printed}\n");
        let submitted = printed.lines().filter_map(|line| line.strip_prefix("Submitted batch job "));
        arrays.extend(submitted.map(String::from));
        for array in &arrays {
            home.job(array.clone()).wait().await_accounting();
        }
    }
    println!("{transcript}");
    assert_has!(
        transcript,
        "1 ran out of memory",
        "count.py:",
        "_4 is requeued with --mem=",
        "times their input"
    );
    assert!(arrays.len() > 2, "{transcript}");
    home.out(&format!("memprofile check {}", arrays[1..].join(",")));
    assert_eq!(home.out("cat slurm-*.out | grep -cx '[0-9]*'"), "10", "{transcript}");
    // The classes of one element must not pass their whole directory off as their input.
    assert_has!(home.out("memprofile suggest count --input week2/4.seq 2>&1"), "3.0 times their input");
}
