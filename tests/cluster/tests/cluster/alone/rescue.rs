//! `--mem-profile-signal` and `memprofile retry`.

use super::assert_nodes_are_clean;
use super::retry::{HUNGRY, POLLING, limits};
use memprofile_cluster::admin::{Undo, reconfigure, root};
use memprofile_cluster::{Home, assert_has, until};

#[test]
fn by_cgroup_a_simulation_checkpoints_on_the_warning_and_resumes_with_more() {
    let home = Home::alice();
    home.out("cp /lab/examples/workflows/simulate.* .");
    let simulation = home.job(home.out("sbatch --parsable -c2 simulate.sh"));
    // It has the limit's worth of page cache, and little else.
    let cache =
        home.submit("--mem=100M --mem-profile-signal=B:TERM", "srun workload take=20 write=150:big sleep=1");
    assert!(!cache.wait().output().contains("SIGTERM"));

    let simulation = simulation.wait();
    simulation.assert_succeeded();
    assert_has!(simulation.output(), "sent SIGUSR1", "requeued with --mem=300M", "finished");
    assert_eq!(simulation.output().matches("starting at step 0\n").count(), 1);
    assert_eq!(limits(&simulation), [200.0, 300.0]);
    assert_eq!(simulation.report()["retried_oom_kills"], 0);
    assert_nodes_are_clean();
}

#[test]
fn growth_of_a_fifth_a_second_is_warned_of_in_time_under_a_small_limit() {
    let home = Home::alice();
    let growth = "take=2 sleep=0.1 ".repeat(40);
    let was_warned = |run: &u32| {
        let start = format!("take={} sleep=1.{}", 42 + 2 * run, run % 10);
        let ran = home.sh(&format!("srun --mem=100M --mem-profile-signal=USR1 workload {start} {growth}"));
        ran.stderr.contains("User defined signal 1")
    };
    let late: Vec<u32> = (0..20).filter(|run| !was_warned(run)).collect();
    assert!(late.len() <= 1, "the warning came too late in the runs {late:?}");
}

#[test]
fn the_warning_goes_to_the_steps_or_to_the_script_and_comes_once() {
    let home = Home::alice();
    home.write("grow.sh", "trap 'echo step heard' USR1; (trap '' USR1; exec workload take=50 sleep=1 take=35 sleep=2) & wait; wait");
    let script = "trap 'echo script heard' USR1; $STEP bash grow.sh & wait; wait";
    let cases = [
        ("USR1@70", "srun -c2", ["step heard"].as_slice()),
        ("USR1@70 -N2", "srun -c2", &["step heard", "step heard"]),
        ("B:USR1@70", "srun -c2", &["script heard"]),
        ("B:USR1@70", "", &["script heard"]),
        ("USR1@70", "", &[]),
    ];
    let jobs = cases.map(|(signal, step, _)| {
        home.submit(&format!("-c2 --mem=100M --mem-profile-signal={signal}"), &script.replace("$STEP", step))
    });
    for (job, (_, _, expected)) in jobs.into_iter().zip(cases) {
        let output = job.wait().output();
        assert_eq!(
            Vec::from_iter(output.lines().filter(|line| line.ends_with(" heard"))),
            expected,
            "{output}"
        );
        assert_eq!(output.contains("--mem-profile-signal=B:SIGUSR1"), expected.is_empty(), "{output}");
    }
    let later = home.submit(
        "-c2 --mem=100M --mem-profile-signal=USR1@70",
        "workload take=85 sleep=2; srun -c2 bash grow.sh",
    );
    assert_has!(later.wait().output(), "step heard");
    assert_has!(
        home.sh("sbatch --mem-profile-signal=KILL --wrap true").stderr,
        "no signal that a job can catch"
    );
}

#[test]
fn a_checkpoint_that_cannot_be_retried_is_no_success_to_its_dependants() {
    let home = Home::alice();
    let options = "--mem=100M --mem-profile-signal=B:USR1@70 --mem-profile-oom=retry --mem-profile-max=100M";
    let job = home.submit(options, "trap 'exit 0' USR1; workload take=85 sleep=600 & wait").wait();
    assert_has!(job.output(), "no retry, as ", "--mem-profile-max");
    assert_has!(job.sacct("state"), "CANCELLED");
}

#[test]
fn a_job_that_is_submitted_again_gets_what_its_account_allows_and_its_own_directory() {
    let _conf = reconfigure(&format!(
        "{POLLING} slurm.conf:AccountingStorageEnforce=limits slurm.conf:SlurmctldParameters=enable_configless"
    ));
    let _account =
        Undo("sacctmgr -i delete user alice account=small; sacctmgr -i delete account small".into());
    root("sacctmgr -i add account small GrpTRES=mem=140; sacctmgr -i add user alice account=small");
    let home = Home::alice();
    until("the account", || {
        (home.sh("sbatch --test-only -A small --mem=100 --wrap true").status == 0).then_some(())
    });
    let options = "--mem-profile=1s -A small -c2 --mem=100M --mem-profile-max=100M --no-requeue";
    let script = "echo $SLURM_MEM_PER_NODE >$SLURM_SUBMIT_DIR/had; srun -c2 workload take=120 sleep=$((SLURM_MEM_PER_NODE > 100 ? 1 : 600))";
    let job = home.submit(options, script).wait();
    job.await_accounting();
    {
        // As on a login node of a configless cluster.
        let _back = Undo("mv /run/slurm.conf /etc/slurm".into());
        root("mv /etc/slurm/slurm.conf /run; rm -f /run/slurm/conf");
        let retry = format!("cd /tmp; SLURM_CONF_SERVER=localhost memprofile retry $OLDPWD/{}", job.folder());
        assert_has!(home.out(&retry), "--mem=140M");
    }
    let new = home.job(job.report().text("retry/submitted_as").to_owned());
    until("the new job's start", || home.has(&new.folder()).then_some(()));
    new.wait().assert_succeeded();
    assert_eq!(home.read("had"), "140\n");
}

#[test]
fn the_command_retries_under_the_same_id_so_that_dependants_run_or_else_submits_again() {
    let _conf = reconfigure(POLLING);
    let home = Home::alice();
    let options = "--mem-profile=1s -c2 --mem=100M";
    let script = format!("[ $SLURM_ARRAY_TASK_ID = 2 ] || srun -c2 {HUNGRY}");
    let array = home.submit(&format!("{options} --array=1-3"), &script);
    let dependant = home.submit(&format!("-d afterok:{}", array.id), "echo ran");
    let single = home.submit(options, &format!("srun -c2 {HUNGRY}"));
    let its_dependant = home.submit(&format!("-d afterok:{}", single.id), "echo ran");
    home.write(
        "fixed.sh",
        "#!/bin/bash\nsrun -c2 workload take=$1 sleep=$((SLURM_MEM_PER_NODE > 100 ? 1 : 600))",
    );
    let fixed = home.job(home.out(&format!("sbatch --parsable {options} --no-requeue fixed.sh 130")));
    let (array, single, fixed) = (array.wait(), single.wait(), fixed.wait());
    fixed.await_accounting();

    let id = &array.id;
    assert_has!(array.words(), format!("memprofile retry {id}"));
    assert_has!(single.words(), format!("memprofile retry {}", single.id));
    assert_has!(home.sh(&format!("memprofile retry {id}_2")).stderr, "did not run out");
    assert_has!(
        home.out(&format!("memprofile retry --dry-run {id}")),
        format!("{id}_3 would be requeued with --mem=")
    );
    assert_eq!(home.out(&format!("squeue -h -j {id}")), "");

    let said = home.out(&format!("memprofile retry {id} {} {}", single.id, fixed.id));
    assert_has!(
        said,
        format!("{id}_1 is requeued"),
        format!("Job {} waits for it", dependant.id),
        "fixed.sh 130"
    );
    for again in [id, &fixed.id] {
        assert_eq!(home.sh(&format!("memprofile retry {again}")).status, 2);
    }
    assert_eq!([dependant, its_dependant].map(|job| job.wait().output()), ["ran\n", "ran\n"]);
    let new = home.job(fixed.report().text("retry/submitted_as").to_owned());
    until("the new job's start", || home.has(&new.folder()).then_some(()));
    new.wait().assert_succeeded();
}
