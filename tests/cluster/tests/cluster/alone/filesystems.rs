//! Output directories that fail.

use super::{ENDING, assert_nodes_are_clean, assert_unharmed};
use memprofile_cluster::admin::{Undo, plugin_arguments, recorders, root, signal, slurmd_log};
use memprofile_cluster::{Home, assert_has, assert_near, until};

/// A small filesystem of its own at `disk`.
fn mount_disk(home: &Home) -> Undo {
    let disk = home.path.join("disk").display().to_string();
    root(&format!(
        "modprobe loop; mkdir {disk}; mke2fs -q -t ext4 -m 0 {disk}.img 8M; mount -o loop {disk}.img {disk}; chown alice {disk}"
    ));
    Undo(format!("fsfreeze -u {disk}; umount -l {disk}"))
}

#[test]
fn a_full_or_read_only_directory_costs_one_line_and_the_comment_is_saved() {
    let _undo = plugin_arguments("");
    for (spoil, why) in [
        ("cat /dev/zero >disk/filler; mkdir disk/{1..999} || true", "No space left"),
        ("mount -o remount,ro disk", "Read-only"),
    ] {
        let home = Home::alice();
        let _disk = mount_disk(&home);
        root(&format!("cd {}; set +e; {spoil}", home.path.display()));
        let job = home.batch("--mem-profile-dir=disk", &format!("workload take=40 sleep=0.3; {ENDING}"));
        assert_unharmed(&job);
        assert_eq!(job.output().matches(why).count(), 1, "{}", job.output());
        assert_has!(job.sacct("comment"), "memprofile[peak=4");
    }
}

#[test]
fn a_deleted_folder_is_restored_but_a_deleted_directory_is_not() {
    let _undo = plugin_arguments("");
    let home = Home::alice();
    let script =
        |target: &str| format!("workload take=40 sleep=0.3; memprofile check; rm -r {target}; {ENDING}");
    let job = home.batch("", &script("$SLURM_MEMPROFILE_DIR"));
    assert_near(job.report().peak(), 40.0);
    assert_eq!(home.list(&job.folder()).len(), 3);

    home.out("mkdir logs");
    let job = home.batch("-o logs/out -e slurm-%j.out", &script("logs"));
    assert_unharmed(&job);
    assert!(!home.has("logs"));
    assert_has!(job.output(), "cannot write to", "No such file");
    assert_has!(job.sacct("comment"), "memprofile[peak=4");
}

/// The jobs end while the filesystem is still frozen, and so cannot have waited for it.
#[test]
fn a_frozen_directory_does_not_hold_the_step_up() {
    let _undo = plugin_arguments("");
    let home = Home::alice();
    let disk = mount_disk(&home);
    let script = "workload take=40 meet=4:all await=go; exit 3";
    let in_script = home.submit("-w n1 --mem-profile-dir=disk", script);
    let with_stderr = home.submit("-w n1 --mem-profile=1s -o disk/out", script);
    let failing =
        home.submit("-w n1 --mem-profile=1s -o disk/other --export=ALL,MEMPROFILE_FAULT=task_exit", script);
    let mut srun =
        home.command(&format!("srun --mem-profile-dir=disk bash -c '{script}' 2>said")).spawn().unwrap();
    until("four folders", || {
        (home.list("disk").iter().filter(|name| name.starts_with("memprofile")).count() == 4).then_some(())
    });
    root(&format!("fsfreeze -f {}/disk", home.path.display()));
    home.write("go", "");

    assert_eq!(srun.wait().unwrap().code(), Some(3));
    let (in_script, with_stderr) = (in_script.wait(), with_stderr.wait());
    assert_eq!(failing.wait().sacct("exitcode"), "3:0");
    assert_has!(home.read("said"), "did not answer in time");
    assert_has!(in_script.output(), "did not answer in time");
    assert_has!(slurmd_log(), format!("the recorder of step {}.batch", with_stderr.id));
    assert_has!(in_script.sacct("exitcode,comment"), "3:0|memprofile[peak=4");
    drop(disk);
    assert_nodes_are_clean();
}

#[test]
fn a_kill_on_another_node_is_retried_while_the_directory_is_frozen() {
    let home = Home::alice();
    let disk = mount_disk(&home);
    let script = "trap 'exit 0' TERM; srun -c2 -N1 -n1 -r1 workload touch=ready await=go take=110 sleep=0.3; touch done";
    let job = home.submit("-N2 -c2 --mem=100M --mem-profile-oom=retry --mem-profile-dir=disk", script);
    let dependant = home.submit(&format!("-d afterok:{}", job.id), "ls done");
    home.await_file("ready");
    root(&format!("fsfreeze -f {}/disk", home.path.display()));
    home.write("go", "");
    assert_eq!(dependant.wait().output(), "done\n");
    assert_has!(job.output(), "attempt 2 of job", "with 150 MiB");
    assert!(!job.sacct("comment").contains("word"));
    drop(disk);
    assert_nodes_are_clean();
}

/// All that the node ran stops at once, and the filesystem drops what had not reached its disk.
#[test]
fn when_the_node_dies_at_most_ten_seconds_are_lost_and_the_report_opens() {
    const SHUT_DOWN_WITHOUT_FLUSHING: &str = "0x8004587D, bytes([2, 0, 0, 0])";
    let _undo = plugin_arguments("");
    let home = Home::alice();
    let _disk = mount_disk(&home);
    let options = "--mem-profile=30s --mem-profile-dir=disk --no-requeue";
    let job = home.submit(options, "workload take=40 sleep=17 touch=ready sleep=600");
    home.await_file("ready");
    let all: Vec<i32> = [recorders(), job.slurmstepds()].concat();
    all.iter().for_each(|pid| signal(*pid, libc::SIGSTOP));
    let in_home = |script: &str| root(&format!("cd {}; {script}", home.path.display()));
    in_home(&format!(
        "echo lost >disk/unsynced
        python3 -c 'import fcntl, os; fcntl.ioctl(os.open(\"disk\", 0), {SHUT_DOWN_WITHOUT_FLUSHING})'"
    ));
    all.iter().for_each(|pid| signal(*pid, libc::SIGKILL));
    in_home(
        "for _ in $(seq 100); do umount disk && break; sleep 0.2; done; mount -o loop disk.img disk; test ! -s disk/unsynced",
    );

    let report = home.report("disk");
    assert!(report["elapsed_seconds"].as_f64().unwrap() >= 7.0 && report["complete"] == false, "{report:?}");
    assert_near(report.peak(), 40.0);
    until("the files to go stale", || (home.report("disk")["running"] == false).then_some(()));
    assert_has!(home.out("memprofile report disk"), "incomplete");
    root(&format!("pkill -u alice; scancel {0}; rm /run/slurm/*/*_{0}.*", job.id));
    job.wait();
    home.out("srun -N2 --mem-profile=1s true");
    assert_nodes_are_clean();
}

#[test]
fn root_squashed_nfs_simply_works() {
    let _undo = plugin_arguments("");
    let home = Home::alice();
    let path = home.path.display();
    let _nfs = Undo(format!("umount -l {path}/nfs; exportfs -ua"));
    root(&format!(
        "mkdir -p /srv/nfs {path}/nfs; mount -t tmpfs tmpfs /srv/nfs; install -d -o alice -m 700 /srv/nfs/alice
        modprobe nfsd; mount -t nfsd nfsd /proc/fs/nfsd; rpcbind; exportfs -o rw,root_squash,fsid=1,no_subtree_check 127.0.0.0/8:/srv/nfs
        rpc.mountd; rpc.nfsd -N 4 2; mount -t nfs -o vers=3,nolock 127.0.0.1:/srv/nfs {path}/nfs; if ls {path}/nfs/alice; then exit 1; fi"
    ));
    let job = home.batch("-N2 -D nfs/alice", &format!("srun workload take=40 sleep=0.3; {ENDING}"));
    assert_unharmed(&job);
    assert_eq!(
        home.out(&format!("ls nfs/alice/{} | wc -l; grep -c memprofile: nfs/alice/*.out", job.folder())),
        "7\n1"
    );
    assert_eq!(job.report()["complete"], true);

    // The node's counters do not show what is read from NFS.
    let cached = "workload write=150:data; sync data; dd if=data iflag=nocache count=0 status=none";
    home.out(&format!("cd nfs/alice; {cached}"));
    let job = home.submit(
        "-D nfs/alice --mem-profile=1s",
        "workload touch=ready await=go; cat data >/dev/null; rm data; workload touch=done await=end",
    );
    home.out("workload await=nfs/alice/ready");
    let stepd = job.slurmstepds()[0];
    signal(stepd, libc::SIGSTOP);
    home.out("cd nfs/alice; touch go; workload await=done");
    signal(stepd, libc::SIGCONT);
    home.out("touch nfs/alice/end");
    let report = job.wait().report();
    assert!(report.peak() < 8.0 && report.mib("peak_with_cache_bytes") > 140.0, "{report:?}");

    // A file that is open there cannot be deleted, but only renamed.
    home.out("mkdir nfs/alice/work");
    let job = home.batch(
        &format!("-D nfs/alice/work -o {path}/slurm-%j.out --mem-profile-dir=."),
        &format!("memprofile check; cd ..; rm -r work && {ENDING}"),
    );
    assert_has!(job.output(), "worked");
    let _undo = plugin_arguments("default=on files=oom");
    let job = home.submit("-N2 -D nfs/alice", "srun true").wait();
    assert_eq!(home.out(&format!("ls -A nfs/alice | grep -c {}$ || true", job.folder())), "0");
}
