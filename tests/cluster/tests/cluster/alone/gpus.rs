//! GPU memory under the plugin, with the stand-in for NVIDIA's library in `tests/gpu`.

use super::assert_nodes_are_clean;
use memprofile_cluster::admin::{Undo, root};
use memprofile_cluster::{Home, assert_has, has_cgroups};

fn driver(state: &str) -> Undo {
    std::fs::write("/run/nvml-stand-in", format!("gpu GPU-aaaa 16384 T4\ngpu GPU-bbbb 16384 T4\n{state}"))
        .unwrap();
    root(
        "install -m 666 /dev/null /run/nvml-stand-in.log; chmod 666 /run/nvml-stand-in
        cp /lab/libnvidia-ml.so.1 /usr/local/lib; /sbin/ldconfig -X /usr/local/lib",
    );
    Undo("rm /usr/local/lib/libnvidia-ml.so.1 /run/nvml-stand-in*; /sbin/ldconfig -X".into())
}

#[test]
fn a_jobs_share_is_in_its_report_and_its_comment_and_a_host_kill_is_called_the_hosts() {
    let _driver = driver("use 0 1 7777 compute\n");
    let home = Home::alice();
    home.batch("--mem=200M", "sleep 0.5");
    assert_eq!(root("cat /run/nvml-stand-in.log"), "");

    let ending = if has_cgroups() { "workload take=300" } else { "true" };
    let job = home.batch(
        "--gres=gpu:1 --mem=200M",
        &format!(". /lab/gpu-job.sh; use 0 600; await 'GPU +600'; {ending}"),
    );
    let report = job.report();
    assert_eq!(
        (report.each("gpus").len(), report.text("gpus/0/uuid"), report.mib("gpus/0/peak_bytes")),
        (1, "GPU-aaaa", 600.0)
    );
    assert_has!(job.sacct("comment"), " gpu=600M");
    assert_eq!(job.words().contains("It was host memory that ran out"), has_cgroups());
}

#[test]
fn a_hung_driver_costs_only_the_gpu_figures() {
    let _driver = driver("fault list hang\n");
    let home = Home::alice();
    let job =
        home.batch("--gres=gpu:1 --mem=200M", ". /lab/gpu-job.sh; await_log hang; workload take=50 sleep=2");
    job.assert_succeeded();
    assert_has!(job.words(), "the driver stopped answering");
    assert_has!(job.sacct("comment"), "memprofile[peak=");
    assert_nodes_are_clean();
}
