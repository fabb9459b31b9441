//! All that is not memory.

use memprofile_cluster::{Home, assert_has, assert_near};

#[test]
fn the_figures_agree_with_gnu_time_on_the_same_run() {
    let home = Home::alice();
    home.write(
        "work.sh",
        "workload take=200 write=50:file; sync file; timeout 1 sha256sum /dev/zero; sleep 0.5; exit 3",
    );
    for profiler in ["srun --mem-profile=1s", "memprofile run --"] {
        assert_eq!(
            home.sh(&format!("{profiler} /usr/bin/time -q -o time -f '%e %U %S %M %R %O %w' bash work.sh"))
                .status,
            3
        );
        let report = home.report("");
        let ours = |key: &str| report["usage"][key].as_f64().unwrap();
        let figures = [
            (report["elapsed_seconds"].as_f64().unwrap(), 1.0),
            (ours("user_seconds"), 0.1),
            (ours("system_seconds"), 0.1),
            (report.mib("max_rss_bytes") * 1024.0, 2048.0),
            (ours("minor_faults"), 1500.0),
            (ours("written_bytes") / 512.0, 500.0),
            (ours("voluntary_switches"), 40.0),
        ];
        for ((ours, slack), theirs) in figures.into_iter().zip(home.read("time").split_whitespace()) {
            assert!(
                (ours - theirs.parse::<f64>().unwrap()).abs() <= slack,
                "{profiler}: {ours} is not {theirs}"
            );
        }
        assert_eq!(report["exit_code"], 3);
    }
}

#[test]
fn processes_threads_open_files_cpu_and_io_are_on_the_timeline() {
    let home = Home::alice();
    let job = home.batch("", "exec 7<job.sh 8<job.sh; workload write=20:file; timeout 1 sha256sum /dev/zero; workload fork=4 sleep=2.5");
    let table = home.out(&format!("memprofile export {} --csv", job.id));
    let most = |name: &str| {
        let column = table.lines().next().unwrap().split(',').position(|title| title == name).unwrap();
        table
            .lines()
            .skip(1)
            .map(|line| line.split(',').nth(column).unwrap().parse().unwrap())
            .fold(0.0, f64::max)
    };
    assert_eq!((most("processes"), most("threads")), (6.0, 6.0));
    assert!(
        most("open_files") >= 30.0 && most("cpu_seconds") > 0.05 && most("written_bytes") > 2e7,
        "{table}"
    );
}

#[test]
fn each_marked_phase_has_its_own_peak() {
    let home = Home::alice();
    let script = "memprofile mark load; workload take=120 sleep=0.3; memprofile mark fit the model; workload take=40 sleep=0.3";
    let job = home.batch("", script);
    let phases = job.report().each("steps/0/nodes/0/details/phases");
    assert_eq!(phases.iter().map(|phase| phase.text("name")).collect::<Vec<_>>(), ["load", "fit the model"]);
    assert_near(phases[0].mib("peak_bytes"), 120.0);
    assert_near(phases[1].mib("peak_bytes"), 40.0);
    assert_has!(job.text(), "fit the model");
}

#[test]
fn the_output_at_the_peak_is_kept() {
    let home = Home::alice();
    assert_has!(
        home.batch("", "workload say=sorting take=80 sleep=1.5 free say=merging sleep=0.2").text(),
        "Output   sorting"
    );
}

#[test]
fn forks_that_rewrite_what_they_inherited_count_in_full() {
    let home = Home::alice();
    assert_near(
        home.batch("", "workload take=100 fork=2 rewrite meet=3:all sleep=2.5").report().peak(),
        300.0,
    );
}

#[test]
fn a_job_under_strace_gdb_or_perf_works_and_is_profiled() {
    let home = Home::alice();
    memprofile_cluster::admin::root("echo 1 >/proc/sys/kernel/perf_event_paranoid");
    for tool in ["strace -f -o /dev/null", "gdb -nx -batch -ex run --args", "perf stat -e task-clock"] {
        let job = home.batch("", &format!("{tool} workload take=150 sleep=1.2 say=worked"));
        assert_has!(job.output(), "worked");
        assert_near(job.report().mib("steps/0/nodes/0/details/processes/0/peak_bytes"), 150.0);
    }
}
