use memprofile_cluster::{Home, assert_has, assert_near};

#[test]
fn four_tasks_on_a_node_add_up_and_each_is_shown() {
    let home = Home::alice();
    home.out("srun -N1 -n4 --mem-profile=1s workload take=100 meet=4:all sleep=1.2");
    let report = home.report("");
    assert_near(report.peak(), 400.0);
    let tasks = report.each("steps/0/nodes/0/details/totals/tasks");
    assert_eq!(tasks.len(), 4);
    tasks.iter().for_each(|task| assert_near(task.mib("peak_bytes"), 100.0));
}

#[test]
fn a_step_needs_what_its_hungriest_node_does_and_shows_its_imbalance() {
    let home = Home::alice();
    home.out("srun -N2 --mem-profile=1s bash -c 'workload take=$((100 + 200 * SLURM_NODEID)) sleep=0.5'");
    let report = home.report("");
    assert_near(report.peak(), 300.0);
    assert_near(report.mib("steps/0/nodes/0/peak_bytes"), 100.0);
    assert_has!(home.out("memprofile report"), "imbalance", "n1", "n2");
}

#[test]
fn steps_in_turn_do_not_add_up() {
    let home = Home::alice();
    assert_near(
        home.batch("", "srun workload take=200 sleep=0.3; srun workload take=300 sleep=0.3").report().peak(),
        300.0,
    );
}

#[test]
fn steps_together_add_up_with_the_script() {
    let home = Home::alice();
    let script = "for mib in 200 300; do srun --overlap workload take=$mib meet=3:all sleep=1.5 & done
        workload take=100 meet=3:all sleep=1.5; wait";
    assert_near(home.batch("--mem=1G", script).report().peak(), 600.0);
}

#[test]
fn overlapping_steps_that_peak_at_different_times_do_not_add_up() {
    let home = Home::alice();
    let script =
        "srun --overlap workload meet=2:both take=200 sleep=0.3 free sleep=2.2 touch=first await=second &
        srun --overlap workload meet=2:both await=first take=200 sleep=0.3 free touch=second; wait";
    let report = home.batch("", script).report();
    assert_near(report.peak(), 200.0 + report.step("batch").peak());
}

#[test]
fn a_spike_is_on_the_timeline_when_it_happened() {
    let home = Home::alice();
    let job = home.batch(
        "",
        "workload take=20 sleep=3; date +%s.%N >from; workload take=200; date +%s.%N >to; sleep 3",
    );
    let started = job.report()["started"].as_f64().unwrap();
    let [from, to] = ["from", "to"].map(|file| home.read(file).trim().parse::<f64>().unwrap() - started);
    let highest =
        home.out(&format!("memprofile export {} --csv | cut -d, -f5,7 | sort -t, -k2n | tail -n 1", job.id));
    let (t, bytes) = highest.split_once(',').unwrap();
    assert_near(bytes.parse::<f64>().unwrap() / f64::from(1 << 20), 200.0);
    assert!((from..to + 2.5).contains(&t.parse::<f64>().unwrap()), "{t} is not from {from} to {to}");
}

mod by_cgroup {
    use super::*;

    #[test]
    fn what_a_step_leaves_in_tmpfs_counts_for_the_next() {
        let home = Home::alice();
        assert_near(
            home.batch("", "srun workload write=100:$SHM; srun workload take=200 sleep=0.5").report().peak(),
            300.0,
        );
    }

    #[test]
    fn a_job_that_is_short_of_cache_is_told_so() {
        let home = Home::alice();
        let job = home.batch("--mem=80M", "workload take=30 write=70:file; sync file; workload take=30 await=read & for i in 1 2 3 4; do cat file; done >/dev/null; touch read; wait");
        assert_eq!(job.report()["oom_kills"], 0);
        assert_has!(job.text(), "short of cache");
    }
}

#[test]
fn reclaimable_slab_is_not_in_the_peak() {
    let home = Home::alice();
    let report = home.batch("", "mkdir many; workload take=20 files=200000:many").report();
    assert_near(report.peak(), 20.0);
    assert!(report.mib("peak_with_cache_bytes") > 100.0);
}
