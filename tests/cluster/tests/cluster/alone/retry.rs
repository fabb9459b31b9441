//! `--mem-profile-oom=retry`. A requeued job waits 16 s here, so each test has several jobs under way at once.

use super::assert_nodes_are_clean;
use memprofile_cluster::admin::{Undo, plugin_arguments, reconfigure, recorders, root};
use memprofile_cluster::{Home, Job, assert_has, until};

/// Where there are no cgroups, this is what ends a job that is over its limit.
const POLLING: &str = "slurm.conf:JobAcctGatherParams=OverMemoryKill slurm.conf:JobAcctGatherFrequency=1";

/// Its first attempt holds 130 MiB until it is killed. Any retry has 150 or more.
const HUNGRY: &str = "workload take=130 sleep=$((${SLURM_RESTART_COUNT:-0} ? 1 : 600))";

/// It is over any limit.
const INSATIABLE: &str = "workload take=$((SLURM_MEM_PER_NODE + 30)) sleep=600";

fn submit<'a>(home: &'a Home, options: &str, script: &str) -> Job<'a> {
    home.submit(&format!("--mem-profile-oom=retry {options}"), script)
}

/// Of each attempt, in MiB.
fn limits(job: &Job) -> Vec<f64> {
    let report = job.report();
    report
        .each("earlier_attempts")
        .iter()
        .chain([&report])
        .map(|attempt| attempt.mib("limit_bytes"))
        .collect()
}

#[track_caller]
fn assert_finishes_at_its_second_attempt(job: Job) {
    let job = job.wait();
    job.assert_succeeded();
    assert!(matches!(limits(&job)[..], [100.0, more] if more >= 150.0), "{}", job.text());
    assert_eq!(job.sacct("state"), "COMPLETED");
}

/// The reason is in the output and in the report, and the job has left the queue.
#[track_caller]
fn assert_stops(job: Job, expected_limits: &[f64], reason: &str) {
    let job = job.wait();
    assert_has!(job.output(), "memprofile: no retry, as ", reason);
    assert_has!(job.words(), "Retry none, as ", reason);
    assert_eq!(limits(&job), expected_limits, "{}", job.text());
}

#[test]
fn by_cgroup_an_array_finishes_from_one_submission_and_its_dependant_waits() {
    let home = Home::alice();
    // The last element has the array's own id, by which Slurm would requeue the other too.
    let script =
        "echo $SLURM_ARRAY_TASK_ID >>runs; workload take=$((SLURM_ARRAY_TASK_ID == 2 ? 110 : 10)) sleep=0.3
        touch done-$SLURM_ARRAY_TASK_ID";
    let array = submit(&home, "--array=1-2%1 --mem=100M --open-mode=append", script);
    let dependant = home.submit(&format!("--kill-on-invalid-dep=yes -d afterok:{}", array.id), "ls done-*");
    let element = home.job(format!("{}_2", array.id));
    home.await_file(&format!("{}/attempt-2/report.txt", element.folder()));

    let both_nodes = submit(&home, "-N2 --mem=100M", "srun workload take=110 sleep=0.3; echo went on");
    assert_eq!(dependant.wait().output(), "done-1\ndone-2\n");
    assert_eq!(home.read("runs"), "1\n2\n2\n");
    assert_has!(
        element.output(),
        "requeued with --mem=",
        "from its top",
        "--open-mode=append",
        "attempt 2 of job"
    );
    assert_has!(element.words(), "Before it ran out at 100 MiB", "Attempts", "100 MiB OOM, signal 9");
    assert_has!(home.read(&format!("{}/report.txt", element.folder())), "requeued with --mem=");
    assert_has!(
        element.sacct("comment"),
        format!("suggest={}M", element.report().mib("suggested_mem_bytes"))
    );
    assert_finishes_at_its_second_attempt(element);
    assert_finishes_at_its_second_attempt(both_nodes);
    assert_nodes_are_clean();
}

#[test]
fn each_form_of_request_is_raised_and_kills_on_two_nodes_make_one_retry() {
    let _conf = reconfigure(POLLING);
    let home = Home::alice();
    let jobs = [
        submit(&home, "-c2 --mem-per-cpu=50M", HUNGRY),
        submit(&home, "--gres=gpu:2 --mem-per-gpu=50M", HUNGRY),
        submit(&home, "--gpus=1 --mem-per-gpu=100M", HUNGRY),
        submit(&home, "-N2 --mem=100M --export=NONE", &format!("srun --export=ALL /usr/local/bin/{HUNGRY}")),
    ];
    jobs.into_iter().for_each(assert_finishes_at_its_second_attempt);
}

#[test]
fn it_stops_at_each_bound_and_says_why() {
    let node = |name, port, rest| {
        format!("NodeName={name} NodeHostname=lab NodeAddr=127.0.0.1 Port={port} CPUs=16 Gres=gpu:2 {rest}")
    };
    let nodes = [node("n1", 17001, "RealMemory=115 Weight=1"), node("n2", 17002, "RealMemory=9000 Weight=2")];
    let _conf = reconfigure(&format!(
        "{POLLING} slurm.conf:AccountingStorageEnforce=limits,qos 'slurm.conf:{}'",
        nodes.join("\n")
    ));
    let _arguments = plugin_arguments("retries=2");
    let _qos = Undo("sacctmgr -i modify user alice set qos=normal; sacctmgr -i delete qos small".into());
    root("sacctmgr -i add qos small MaxTRESPerJob=mem=125; sacctmgr -i modify user alice set qos+=small");
    let home = Home::alice();
    until("the QOS", || {
        (home.sh("sbatch --test-only --qos=small --mem=100 --wrap true").status == 0).then_some(())
    });

    let moved = submit(&home, "--mem=100M", HUNGRY);
    until("its start", || home.has(&moved.folder()).then_some(()));
    let stopped = |options: &str, script| submit(&home, &format!("--mem=100M {options}"), script);
    let pinned = stopped("-w n1", INSATIABLE);
    let spent = stopped("-w n2", INSATIABLE);
    let capped = stopped("-w n2 --mem-profile-max='120 MB'", INSATIABLE);
    let by_qos = stopped("-w n2 --qos=small", INSATIABLE);
    let fixed = stopped("-w n2 --no-requeue", INSATIABLE);
    let own_limit = stopped("-w n2", "srun --mem=40M workload take=70 sleep=600");
    let failed = stopped("-w n2", "exit 3");

    assert_stops(fixed, &[100.0], "--requeue");
    assert_stops(own_limit, &[100.0], "its own --mem=40M");
    assert!(!failed.wait().output().contains("retry"));
    assert_stops(capped, &[100.0, 120.0], "--mem-profile-max");
    assert_stops(by_qos, &[100.0, 125.0], "QOS");
    assert_stops(pinned, &[100.0, 115.0], "its nodes offer");
    assert_has!(home.list(&moved.folder()).join(" "), "batch.n1.json");
    assert_finishes_at_its_second_attempt(moved);
    let spent = spent.wait();
    let rising = limits(&spent);
    assert!(rising.len() == 3 && rising.is_sorted_by(|a, b| a < b), "{rising:?}");
    assert_stops(spent, &rising, "the 2 retries");
}

/// Until it is dropped, scontrol first runs `/run/hooks/requeue.JOB` or `update.JOB`, once.
fn hook_scontrol() -> Undo {
    let wrapper = r#"#!/bin/bash
        case "$*" in *requeue*) hook=/run/hooks/requeue.$4 ;; *MinMemory*) hook=/run/hooks/update.${3#JobId=} ;; esac
        if [ -e "$hook" ]; then mv "$hook" "$hook.ran"; . "$hook.ran"; fi
        exec /run/hooks/scontrol "$@""#;
    root("mkdir -m 777 /run/hooks; cp /usr/bin/scontrol /run/hooks/");
    std::fs::write("/run/hooks/wrapper", wrapper).unwrap();
    root("chmod 755 /run/hooks/wrapper; mount --bind /run/hooks/wrapper /usr/bin/scontrol");
    Undo("umount -l /usr/bin/scontrol; rm -r /run/hooks".into())
}

#[test]
fn no_fault_between_the_calls_holds_loops_or_revives_a_job() {
    let _conf = reconfigure(POLLING);
    let _hooks = hook_scontrol();
    let home = Home::alice();
    let with_fault = |call: &str, fault: &str| {
        let job = submit(
            &home,
            "--hold --mem=100M",
            "workload take=130 sleep=$((SLURM_MEM_PER_NODE > 100 ? 1 : 600))",
        );
        std::fs::write(format!("/run/hooks/{call}.{}", job.id), fault.replace("JOB", &job.id)).unwrap();
        home.out(&format!("scontrol release {}", job.id));
        job
    };
    let die = "kill -KILL $PPID; exit 1";
    let cancelled = ["requeue", "update"].map(|call| with_fault(call, "scancel JOB"));
    let replaced = ["requeue", "update"].map(|call| with_fault(call, die));
    let died_twice = with_fault("update", &format!("echo '{die}' >$hook; {die}"));
    let refused = with_fault("update", "echo Job violates accounting/QOS policy >&2; exit 1");

    for job in cancelled {
        assert_stops(home.job(job.id.clone()), &[100.0], "it was cancelled");
        assert_has!(home.out(&format!("squeue -h -t all -o %T -j {}", job.id)), "CANCELLED");
    }
    assert_stops(refused, &[100.0], "violates");
    replaced.into_iter().for_each(assert_finishes_at_its_second_attempt);
    let died_twice = died_twice.wait();
    died_twice.assert_succeeded();
    assert!(
        matches!(limits(&died_twice)[..], [100.0, 100.0, more] if more >= 150.0),
        "{}",
        died_twice.text()
    );
    assert_nodes_are_clean();
}

#[test]
fn by_cgroup_with_the_controller_down_the_job_ends_as_with_abort() {
    let home = Home::alice();
    let job = submit(&home, "--mem=100M", "workload touch=ready await=go take=130");
    home.await_file("ready");
    home.await_file(&job.folder());
    {
        let _up = Undo("/lab/guest/slurm.sh start slurmctld".into());
        root("/lab/guest/slurm.sh stop slurmctld");
        home.write("go", "");
        until("the recorder's end", || recorders().is_empty().then_some(()));
    }
    assert_stops(job, &[100.0], "squeue");
    assert_nodes_are_clean();
}

#[test]
fn where_it_cannot_retry_it_says_so_at_once() {
    let home = Home::alice();
    for (command, words) in [
        ("srun --mem-profile-oom=retry true", "acts as abort here: there is no batch script"),
        ("salloc --mem-profile-oom=RETRY srun true", "acts as abort here: there is no batch script"),
        ("salloc srun --mem-profile-oom=retry true", "acts as abort here: only sbatch"),
        ("srun --mem-profile-max=4G true", "no effect without"),
    ] {
        assert_eq!(home.sh(command).ok().stderr.matches(words).count(), 1, "{command}");
    }
    let refused = home.sh("sbatch --mem-profile-oom=retry --mem-profile-max=4,5G --wrap true");
    assert_has!(refused.stderr, "--mem-profile-max: \"4,5G\" is not a size");
    assert_eq!((refused.status, refused.stdout.as_str()), (1, ""));
    assert!(!submit(&home, "", "srun true").wait().output().contains("abort"));
    let _arguments = plugin_arguments("retries=0");
    assert_has!(
        home.sh("sbatch --test-only --mem-profile-oom=retry --wrap true").stderr,
        "allows no retries"
    );
}
