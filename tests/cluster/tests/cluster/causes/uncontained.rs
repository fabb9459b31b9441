//! Causes that need no cgroup.

use memprofile_cluster::admin::{Undo, root};
use memprofile_cluster::{Home, assert_has, word_after};

#[test]
fn a_job_that_did_not_finish_keeps_its_request() {
    let home = Home::alice();
    let cancelled = home.submit("--mem-profile=1s --mem=600M", "workload take=30 touch=ready sleep=200");
    home.await_file("ready");
    home.out(&format!("scancel {}", cancelled.id));
    let failed =
        home.batch("--mem=600M -J unfinished", "workload take=30 sleep=0.3; echo MemoryError; exit 1");
    let hidden = home.batch("--mem=600M", "srun bash -c 'workload take=30 sleep=0.3; exit 1'; true");
    assert_has!(failed.sacct("comment"), "suggest=600M]");
    failed.await_accounting();
    for job in [cancelled.wait(), failed, hidden] {
        assert_eq!((job.option().as_str(), job.kinds().len()), ("--mem=600M", 0));
        assert_has!(job.words(), "did not finish");
    }
    // sacct leaves out the jobs that were submitted in the second in which it is asked.
    let usage = home.out("sleep 1; memprofile usage --by name --csv | grep unfinished");
    assert_eq!(usage.split(',').nth(13), Some((600 << 20).to_string().as_str()), "{usage}");
}

#[test]
fn a_steps_own_request_still_fits_in_the_suggestion() {
    let (home, script) = (Home::alice(), "srun --mem=350M workload take=30 sleep=0.3");
    let option = home.batch("--mem=900M", script).option();
    assert_eq!(option, "--mem=350M");
    home.batch(&option, script).assert_succeeded();
}

#[test]
fn a_refusal_under_ulimit_is_cured_by_the_ulimit_that_is_advised() {
    let home = Home::alice();
    home.write("grow.py", "import time\nheld = [(b'x' * 10**7, time.sleep(0.1)) for _ in range(20)]");
    let script = |kib: &str| format!("ulimit -v {kib}; python3 grow.py");
    let job = home.batch("--mem=600M --error=errors", &script("153600"));
    let finding = job.finding("address_space_limit");
    assert_has!(finding, "MemoryError", "150 MiB", "% of it");
    assert_has!(job.sacct("comment"), "suggest=600M cause=address_space_limit]");
    assert_has!(
        home.out(&format!("memprofile report --env {}", job.id)),
        "\nMEMPROFILE_DIAGNOSIS=address_space_limit\n"
    );
    let again = home.batch(&job.option(), &script(word_after(&finding, "ulimit -v ")));
    again.assert_succeeded();
    assert!(again.kinds().is_empty());
}

#[test]
fn one_huge_request_of_numpys_is_told_with_its_size() {
    let home = Home::alice();
    let job = home.batch("--mem=600M", "python3 -c 'import numpy; numpy.ones((3 * 2**22, 2**22))'");
    assert_has!(job.finding("allocation_refused"), "384 TiB");
    assert_eq!(job.option(), "--mem=600M");
}

#[test]
fn a_full_tmpfs_is_named_and_a_disk_cures_it() {
    let home = Home::alice();
    let small = home.path.join("small").display().to_string();
    root(&format!("mkdir {small}; mount -t tmpfs -o size=24M tmpfs {small}"));
    let _undo = Undo(format!("umount --lazy {small}"));
    for (script, symptom) in
        [("workload fill=40:DIR/x", "SIGBUS"), ("head -c 40M /dev/zero >DIR/x", "No space left")]
    {
        // The recorder must have seen it empty, or it cannot tell that this job filled it.
        let filling = format!("memprofile report >/dev/null; {}", script.replace("DIR", "small"));
        let job = home.batch("--mem=500M", &filling);
        assert_has!(job.finding("tmpfs_full"), small, "24 MiB", symptom, "More --mem does not");
        assert_eq!(job.option(), "--mem=500M");
        home.batch(&job.option(), &script.replace("DIR", ".")).assert_succeeded();
        home.out("rm small/x x");
    }
}

#[test]
fn a_serial_program_on_two_nodes_is_told_to_ask_for_one() {
    let (home, serial) = (Home::alice(), "workload take=60 sleep=0.3");
    assert_has!(home.batch("-N 2 --mem=200M", serial).finding("unused_nodes"), "2 nodes", "200 MiB", "-N 1");
    assert!(home.batch("-N 1 --mem=200M", serial).kinds().is_empty());
    assert!(home.batch("-N 2 --mem=200M", &format!("srun {serial}")).kinds().is_empty());
}

#[test]
fn each_of_many_ranks_has_its_own_timeline() {
    let home = Home::alice();
    home.write("rank.sh", "exec workload take=$((10 + 5 * SLURM_PROCID)) meet=12:all sleep=3");
    let job = home.batch("-n 12 --mem=1G", "srun bash rank.sh");
    assert_has!(job.words(), "Process rank 11 of workload", " Rank ");
    let csv = home.out(&format!("memprofile export --processes {}", job.id));
    assert!(csv.starts_with("job,step,node,time,elapsed_seconds,pid,rank,bytes,name,command,gpu_bytes\n"));
    for rank in 0..12 {
        let lines = csv.lines().map(|line| line.split(',').collect::<Vec<_>>());
        let sizes = lines
            .filter(|cells| cells[6] == rank.to_string())
            .map(|cells| cells[7].parse::<u64>().unwrap() >> 20);
        assert!(sizes.filter(|mib| mib.abs_diff(10 + 5 * rank) <= 2).count() >= 2, "rank {rank}: {csv}");
    }
}
