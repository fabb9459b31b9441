use memprofile_cluster::Home;
use memprofile_cluster::admin::{plugin_arguments, reconfigure};

/// Snakemake is too slow to start under emulation, so here it is Slurm's polling that ends the first attempt.
#[test]
fn snakemake_retries_with_the_suggested_memory_and_keeps_its_own_comment() {
    let _conf =
        reconfigure("slurm.conf:JobAcctGatherParams=OverMemoryKill slurm.conf:JobAcctGatherFrequency=1");
    let _undo = plugin_arguments("default=on");
    let home = Home::alice();
    home.write("align", "#!/bin/sh\nexec workload take=1200 sleep=4 say=aligned\n");
    home.out("chmod +x align; touch ctrl-A.fq; cp /lab/examples/workflows/Snakefile .");
    home.out(
        "PYTHONPATH=/lab/files/snakemake python3 -m snakemake --executor slurm --jobs 1 --slurm-no-account \
        --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 1 ctrl-A.bam",
    );
    assert_eq!(home.read("ctrl-A.bam"), "aligned\n");
    let jobs = home.report("profiles/align/ctrl*").each("jobs");
    assert_eq!((jobs.len(), jobs[0].text("end_reason")), (2, "oom"));
    assert_eq!(jobs[1].mib("limit_bytes"), jobs[0].mib("suggested_mem_bytes"));
    assert!(home.job(jobs[1].text("job").into()).sacct("comment").starts_with("rule_align"));
}
