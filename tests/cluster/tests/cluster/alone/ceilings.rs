//! The suggestion on sites that bound what a job may ask for. These change the cluster, so they run alone.

use memprofile_cluster::admin::{plugin_arguments, reconfigure, root};
use memprofile_cluster::{Home, assert_has};

/// Two small nodes, and a partition for each kind of maximum.
const SITE: &str = "slurm.conf:DefMemPerCPU=20 \
    'slurm.conf:NodeName=n[1-2] NodeHostname=lab NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=4 RealMemory=280 Gres=gpu:2' \
    $'slurm.conf:PartitionName=all Nodes=n[1-2] Default=yes\\nPartitionName=cpu Nodes=n[1-2] MaxMemPerCPU=60\\n\
    PartitionName=node Nodes=n[1-2] MaxMemPerNode=200'";

#[test]
fn slurm_accepts_the_suggestion_and_the_job_works_under_it() {
    let _undo = reconfigure(SITE);
    let _undo = plugin_arguments("log=/run/ceilings.jsonl");
    let home = Home::alice();
    for (number, (others, request, mib, words)) in [
        ("", "--mem=190M", 220, "all that a node offers"),
        ("-p node", "--mem=140M", 160, "MaxMemPerNode"),
        ("-p cpu", "--mem-per-cpu=120M", 60, "in place of --mem-per-cpu"),
        ("-p cpu -c 2", "--mem-per-cpu=60M", 140, "CPUs from 2 to"),
    ]
    .into_iter()
    .enumerate()
    {
        let script = format!("workload take={mib} sleep=0.3");
        let job = home.batch(&format!("-J case{number} {others} {request}"), &script);
        assert_has!(job.words(), words);
        let suggested = job.report().mib("suggested_mem_bytes");
        assert_has!(job.sacct("comment"), format!("suggest={suggested}M"));
        let logged =
            root(&format!("memprofile usage --log /run/ceilings.jsonl --by name --csv | grep case{number}"));
        assert!(logged.ends_with(&format!(",{}", suggested as u64 * 1024 * 1024)), "{suggested}: {logged}");
        home.batch(&format!("{others} {}", job.option()), &script).assert_succeeded();
    }
    root("rm /run/ceilings.jsonl");
}

#[test]
fn under_vsizefactor_the_request_covers_the_address_space() {
    let _undo = reconfigure("slurm.conf:VSizeFactor=110");
    let home = Home::alice();
    home.write("reserve.py", "import mmap, time\nheld = mmap.mmap(-1, 250 << 20)\nmore = [(b'x' * 10**7, time.sleep(0.2)) for _ in range(8)]");
    let refused = home.batch("--mem=280M", "python3 reserve.py");
    assert_has!(refused.finding("address_space_limit"), "VSizeFactor", refused.option());
    let worked = home.batch(&refused.option(), "python3 reserve.py");
    worked.assert_succeeded();
    home.batch(&worked.option(), "python3 reserve.py").assert_succeeded();
}
