//! Slurm's own troubles and modes.

use super::{ENDING, assert_nodes_are_clean, assert_unharmed};
use memprofile_cluster::admin::{Undo, reconfigure, recorders, root};
use memprofile_cluster::{Home, assert_has, assert_near, until};

#[test]
fn the_report_is_written_while_the_controller_is_down() {
    let home = Home::alice();
    let job = home.submit("--mem-profile=1s", &format!("workload take=40 touch=ready await=go; {ENDING}"));
    home.await_file("ready");
    {
        let _up = Undo("/lab/guest/slurm.sh start slurmctld".into());
        root("/lab/guest/slurm.sh stop slurmctld");
        home.write("go", "");
        until("the recorder's end", || recorders().is_empty().then_some(()));
        assert_has!(home.read(&format!("{}/report.txt", job.folder())), "exit status 3");
        assert_has!(job.output(), "worked", "cannot set the job's comment");
    }
    assert_unharmed(&job.wait());
}

#[test]
fn a_restart_of_slurmd_goes_unnoticed() {
    let home = Home::alice();
    let job = home.submit(
        "-w n1 --mem-profile=1s",
        &format!("workload touch=ready await=go take=40 sleep=0.3; {ENDING}"),
    );
    home.await_file("ready");
    root("/lab/guest/slurm.sh stop n1; /lab/guest/slurm.sh start n1");
    home.write("go", "");
    let job = job.wait();
    assert_unharmed(&job);
    assert_near(job.report().peak(), 40.0);
    assert_eq!(job.our_lines().len(), 1);
}

#[test]
fn a_preempted_job_has_its_report() {
    let _undo = reconfigure("slurm.conf:PreemptType=preempt/partition_prio slurm.conf:PreemptMode=CANCEL");
    root("scontrol create partition=urgent nodes=n1 prioritytier=9");
    let home = Home::alice();
    let job = home.submit("-w n1 --mem-profile=1s", "workload take=40 touch=ready sleep=600");
    home.await_file("ready");
    home.out("srun -p urgent -c 16 true");
    let job = job.wait();
    assert_eq!((job.sacct("state").as_str(), job.report().text("end_reason")), ("PREEMPTED", "cancelled"));
    assert_nodes_are_clean();
}

#[test]
fn over_memory_kill_is_reported_as_slurms_own() {
    let _undo =
        reconfigure("slurm.conf:JobAcctGatherParams=OverMemoryKill slurm.conf:JobAcctGatherFrequency=1");
    let home = Home::alice();
    let job = home.batch("--mem=50M", "workload take=100 sleep=100");
    let report = job.report();
    assert_eq!(
        (report.text("end_reason"), &report["over_memory_kill"], &report["oom_kills"]),
        ("oom", &true.into(), &0.into())
    );
    assert_has!(job.text(), "OverMemoryKill");

    // Slurm counts the pages that these share once for each.
    let job = home.batch("--mem=100M", "workload take=30 fork=4 sleep=100");
    assert!(job.report().peak() < 100.0, "{}", job.text());
    assert_eq!(job.report()["over_memory_kill"], true, "{}", job.text());
}

#[test]
fn a_job_in_a_tmpfs_container_is_profiled() {
    let _undo = reconfigure(
        "slurm.conf:JobContainerType=job_container/tmpfs slurm.conf:PrologFlags=Contain \
        job_container.conf:AutoBasePath=true job_container.conf:BasePath=/mnt/%n",
    );
    let home = Home::alice();
    let job = home.batch("", &format!("touch /tmp/private; srun workload take=40 sleep=0.3; {ENDING}"));
    assert_unharmed(&job);
    assert!(!std::path::Path::new("/tmp/private").exists());
    assert_near(job.report().step("0").peak(), 40.0);
}

#[test]
fn a_configless_node_gets_the_plugin_by_the_manuals_commands() {
    let plugins = root("scontrol show config | sed -n 's/^PluginDir *= //p'");
    let _conf = reconfigure(&format!(
        "slurm.conf:SlurmctldParameters=enable_configless slurm.conf:PluginDir={plugins}:/usr/local/lib"
    ));
    root(": >/etc/slurm/plugstack.conf; scontrol reconfigure; /lab/guest/slurm.sh stop n1");
    root(
        "unshare --mount sh -c 'mount -t tmpfs none /etc/slurm && slurmd -N n1 --conf-server localhost' </dev/null >/dev/null 2>&1
         /lab/guest/slurm.sh start",
    );
    let section =
        include_str!("../../../../../docs/admin.md").split("### With configless Slurm").nth(1).unwrap();
    root(section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap());
    until("the node's copy", || {
        root("cat /run/slurm/n1/conf-cache/plugstack.conf").contains("memprofile").then_some(())
    });

    let home = Home::alice();
    let job = home.batch("-w n1 --mem=200M", "ls /etc/slurm; srun workload take=40 sleep=0.3");
    job.assert_succeeded();
    assert!(!job.output().contains("slurm.conf") && job.report().peak() >= 40.0, "{}", job.output());
    assert_has!(job.sacct("comment"), "memprofile[peak=");
}
