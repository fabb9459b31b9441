//! `report --env`, and the recipes of `docs/workflows.md`.

use memprofile_cluster::{Home, assert_has, until};

#[test]
fn env_is_right_on_the_next_line_and_in_sruns_epilogs() {
    let home = Home::alice();
    home.write("epilog", "#!/bin/bash\n/usr/local/bin/memprofile report --env >\"$0.env\"\n");
    home.out("chmod +x epilog; cp epilog task-epilog");
    let script = "srun --mem=60M --epilog=$PWD/epilog --task-epilog=$PWD/task-epilog workload take=100
        eval \"$(memprofile report --env)\"
        echo \"$MEMPROFILE_OOM_KILLS $MEMPROFILE_EXIT_CODE $MEMPROFILE_END_REASON $MEMPROFILE_REQUESTED_MB $MEMPROFILE_OUTPUT_FILE\"";
    let job = home.batch("--mem=200M", script);
    assert_has!(job.output(), format!("1 137 oom 200 {}/slurm-{}.out\n", home.path.display(), job.id));
    assert_has!(home.read("epilog.env"), "OOM_KILLS=1\n", "EXIT_CODE=137\n", "END_REASON=oom\n");
    assert_has!(home.read("task-epilog.env"), "OOM_KILLS=1\n", "EXIT_CODE=''\n", "PEAK_MB=");

    home.sh("rm epilog.env; srun --mem-profile=1s --mem=60M --epilog=$PWD/epilog workload take=100");
    assert_has!(home.read("epilog.env"), "OOM_KILLS=1\n", "EXIT_CODE=137\n", "COMPLETE=1\n");
}

#[test]
fn the_retry_recipe_resubmits_with_more_memory_until_the_job_fits() {
    let home = Home::alice();
    home.write("job.sh", "#!/bin/sh\n#SBATCH --mem=80M\nworkload take=100\necho Done\n");
    home.out("/lab/examples/workflows/retry.sh job.sh");
    let jobs = home.report(".").each("jobs");
    assert_eq!(
        jobs.iter().map(|job| job["oom_kills"].as_u64().unwrap() > 0).collect::<Vec<_>>(),
        [true, false]
    );
    assert_eq!(jobs[1].mib("limit_bytes"), jobs[0].mib("suggested_mem_bytes"));
}

#[test]
fn the_srun_epilog_recipe_leaves_a_line_for_each_step() {
    let home = Home::alice();
    home.sh(
        "srun --mem-profile=1s --mem=60M --epilog=/lab/examples/workflows/srun-epilog.sh workload take=100",
    );
    until("the line", || home.has("memory.tsv").then_some(()));
    assert_has!(home.read("memory.tsv"), "\t60\t", "\toom\t--mem=");
}
