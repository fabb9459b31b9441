//! Jobs that are hard on a profiler. Their output and exit status must be as without it.

use memprofile_cluster::admin::root;
use memprofile_cluster::{Home, assert_has, assert_near};

#[test]
fn suspending_and_signalling_a_job_works_as_without_the_plugin() {
    let home = Home::alice();
    let job = home
        .submit("--mem-profile=1s", "trap 'echo got it' USR1; workload take=50 touch=ready await=go; exit 7");
    home.await_file("ready");
    root(&format!("scontrol suspend {0}; sleep 3; scontrol resume {0}; sleep 1", job.id));
    home.out(&format!("scancel --batch --signal=USR1 {}; sleep 1; touch go", job.id));
    let job = job.wait();
    assert_has!(job.output(), "got it");
    assert_eq!((&job.report()["exit_code"], job.our_lines().len()), (&7.into(), 1));
    assert_near(job.report().peak(), 50.0);
}

#[test]
fn a_job_ended_with_sigkill_has_its_report() {
    let home = Home::alice();
    let job = home.submit("--mem-profile=1s", "workload take=50 touch=ready sleep=600");
    home.await_file("ready");
    home.out(&format!("scancel --signal=KILL {}", job.id));
    let report = job.wait().report();
    assert_eq!(
        (&report["complete"], &report["oom_kills"], report.text("end_reason")),
        (&true.into(), &0.into(), "cancelled")
    );
}

#[test]
fn a_command_line_of_a_megabyte_is_cut_short() {
    let home = Home::alice();
    let job = home.batch(
        "",
        "workload take=30 sleep=1.2 $(for i in $(seq 10); do printf 'label=%0100000d ' 0; done) say=worked",
    );
    assert_has!(job.output(), "worked");
    let report = job.report();
    let command = report.text("steps/0/nodes/0/details/processes/0/command");
    assert!(command.starts_with("workload take=30") && command.len() <= 2048);
}

#[test]
fn no_descriptor_leaks_into_a_task() {
    let home = Home::alice();
    let open = |how: &str| home.out(&format!("{how} ls /proc/self/fd"));
    assert_eq!(open("srun --mem-profile=1s"), open("srun"));
    assert_eq!(open("memprofile run --"), open(""));
}

#[test]
fn a_step_with_a_terminal_is_profiled() {
    let home = Home::alice();
    assert_has!(
        home.out("script -qec 'srun --pty --mem-profile=1s workload take=40 sleep=0.3 say=worked' /dev/null"),
        "worked"
    );
    assert_near(home.report("").peak(), 40.0);
}

#[test]
fn a_planted_link_or_fifo_is_not_followed() {
    let home = Home::alice();
    let target = Home::bob();
    target.out("chmod 777 . ~bob; echo mine >file; chmod 666 file");
    let held = |plant: &str| {
        let job = home.submit("--hold -w n1 --mem-profile=1s", "echo worked");
        home.out(&format!(
            "F={} T={}; {plant}; scontrol release {}",
            job.folder(),
            target.path.display(),
            job.id
        ));
        job.wait()
    };
    let job = held("ln -s $T $F");
    assert_has!(job.output(), "worked", "a link or a file has its name");
    assert_has!(held("mkfifo $F").output(), "worked", "a link or a file has its name");
    let job = held(
        "mkdir $F; mkfifo $F/batch.n1.jsonl; for name in report.txt batch.n1~2.json .batch.n1~2.tmp; do ln -s $T/file $F/$name; done",
    );
    assert_eq!(job.report()["exit_code"], 0);
    assert_eq!((target.list("."), target.read("file")), (vec!["file".to_owned()], "mine\n".to_owned()));
}

#[test]
fn forged_variables_change_nothing_of_anyone_elses() {
    let (alice, bob) = (Home::alice(), Home::bob());
    let his = bob.submit("--hold --array=1 --comment=his", "true");
    let forged = format!(
        "SLURM_MEMPROFILE_DIR=/etc/forged SLURM_MEMPROFILE_BASE=/etc SLURM_ARRAY_JOB_ID={0} SLURM_ARRAY_TASK_ID=1 SLURM_MEMPROFILE_JOB=$SLURM_JOB_ID:{0}_1",
        his.id
    );
    let hers = alice.submit("", &format!("{forged} srun --mem-profile=1s echo worked")).wait();
    assert_has!(hers.output(), "worked", "Permission denied");
    assert_has!(hers.sacct("comment"), "memprofile[");
    assert_eq!(root("ls /etc | grep -cE 'forged|memprofile' || true"), "0");
    assert_eq!(bob.out(&format!("squeue -h -j {0} -o %k; scancel {0}", his.id)), "his");
}

#[test]
fn the_recorder_has_no_root_no_immunity_and_nothing_of_slurmstepds() {
    let home = Home::bob();
    let job = home.submit("--mem-profile=1s", "workload touch=ready await=end");
    home.await_file(&job.folder());
    let about = root(&format!(
        "for p in $(pgrep -u bob -f 'memprofile record'); do ls -l /proc/$p/fd | grep -q {}.out || continue
        grep -E '^(Uid|Gid|CapEff|CapPrm)' /proc/$p/status; cat /proc/$p/oom_score_adj; stat -c %U /proc/$p/mem; cut -zd= -f1 /proc/$p/environ | xargs -0; done",
        job.id
    ));
    home.write("end", "");
    job.wait();
    assert_has!(
        about,
        "Uid:\t1001\t1001\t1001\t1001",
        "Gid:\t1001\t1001\t1001\t1001",
        "CapPrm:\t0000000000000000",
        "\n0\nroot\nPATH"
    );
}

/// These would take minutes under emulation.
mod at_scale {
    use super::*;

    #[test]
    fn two_thousand_live_processes_are_all_seen() {
        let home = Home::alice();
        let job = home.batch("--mem=2G", "workload fork=1999 sleep=6; echo worked");
        assert_has!(job.output(), "worked");
        assert_eq!(job.report()["steps"][0]["nodes"][0]["details"]["most_processes"], 2001);
    }

    #[test]
    fn twenty_thousand_short_processes_leave_a_small_report() {
        let home = Home::alice();
        let job = home.batch("", "workload take=20 fleeting=20000 say=worked");
        assert_has!(job.output(), "worked");
        assert_near(job.report().peak(), 20.0);
        assert!(home.out(&format!("cat {}/*", job.folder())).len() < 1 << 20);
    }

    #[test]
    fn two_hundred_steps_make_one_line_and_one_update_at_the_controller() {
        let home = Home::alice();
        let job = home.batch("", "for i in $(seq 200); do srun true || exit; done");
        assert_eq!((job.report().each("steps").len(), job.our_lines().len()), (201, 1));
        assert_eq!(
            root(&format!("grep -c 'update_job.* complete JobId={} ' /run/slurm/slurmctld.log", job.id)),
            "1"
        );
    }
}
