//! GPU memory under `run`, with the stand-in for NVIDIA's library in `tests/gpu`.

use crate::{Desk, Ran, assert_has};
use serde_json::{Value, json};

const TWO_GPUS: &str = "gpu GPU-aaaa 16384 Tesla T4\ngpu GPU-bbbb 16384 Tesla T4\n";
const MIB: u64 = 1 << 20;

/// A desk on a node whose driver knows this state.
fn node(state: &str) -> Desk {
    node_built_with("", state)
}

fn node_built_with(flags: &str, state: &str) -> Desk {
    let desk = Desk::new();
    desk.out(&format!(
        "cc -shared -fPIC -Wall -Werror {flags} $REPOSITORY/tests/gpu/nvml.c -o libnvidia-ml.so.1"
    ));
    std::fs::write(desk.path("state"), state).unwrap();
    desk
}

/// The script has the functions of `job.sh`, and `$STRANGER` is a process of another job.
fn run(desk: &Desk, variables: &str, script: &str) -> Ran {
    std::fs::write(desk.path("job.sh"), format!(". $REPOSITORY/tests/gpu/job.sh\n{script}\n")).unwrap();
    desk.sh(&format!(
        "LD_LIBRARY_PATH=$PWD NVML_STAND_IN=$PWD/state STRANGER=$$ {variables} timeout 250 memprofile run -- bash job.sh; exit"
    ))
}

#[track_caller]
fn report_of(desk: &Desk, variables: &str, script: &str) -> Value {
    let ran = run(desk, variables, script);
    assert_eq!(ran.status, 0, "{ran:?}");
    desk.json("")
}

/// Each device's UUID and peak in MiB.
fn peaks(job: &Value) -> Vec<(&str, Option<u64>)> {
    let gpus = job["gpus"].as_array().unwrap().iter();
    gpus.map(|gpu| (gpu["uuid"].as_str().unwrap(), gpu["peak_bytes"].as_u64().map(|it| it / MIB))).collect()
}

#[test]
fn only_the_jobs_share_of_a_shared_gpu_is_shown_and_wherever_host_memory_is() {
    let desk = node(TWO_GPUS);
    let script = "use 0 7777 compute $STRANGER; use 1 5555 compute $STRANGER
        sleep 999 & use 1 100 compute $!; use 1 600; await ',734003200$'; await ',629145600$'
        use 1 6666 compute $STRANGER; kill $!; use 1 50; await ',52428800$'";
    let job = report_of(&desk, "", script);
    assert_eq!(peaks(&job), [("GPU-bbbb", Some(700))]);
    assert_eq!(
        (&job["gpus"][0]["name"], &job["gpus"][0]["total_bytes"]),
        (&json!("Tesla T4"), &json!(16384 * MIB))
    );
    assert!(job["peak_bytes"].as_u64().unwrap() < 300 * MIB && job["diagnosis"] == json!([]), "{job}");

    let text = desk.out("memprofile report; memprofile report --env; memprofile export");
    assert_has(
        &text,
        &["GPU      700 MiB of 16 GiB  (Tesla T4", "GPU-bbbb", "600 MiB", "GPU_PEAK_MB=700", ",gpu_bytes\n"],
    );
    let all = desk.out("cat memprofile-*/*; memprofile report --html /dev/stdout");
    assert_has(&all, &["GPU memory over time"]);
    for foreign in
        [7777, 5555, 6666].map(|mib| (mib * MIB).to_string()).into_iter().chain(["GPU-aaaa".into()])
    {
        assert!(!all.contains(&foreign), "{foreign}");
    }
    desk.out("rm memprofile-*/*.json");
    assert_eq!(desk.json("")["gpus"], job["gpus"]);
}

#[test]
fn a_job_opens_only_the_gpus_that_it_was_given() {
    let desk = node(TWO_GPUS);
    report_of(&desk, "SLURM_JOB_ID=5 CUDA_VISIBLE_DEVICES=0,1", "sleep 0.5");
    assert!(!desk.path("state.log").exists());
    report_of(
        &desk,
        "SLURM_JOB_ID=6 SLURM_JOB_GPUS=1 CUDA_VISIBLE_DEVICES=0",
        "use 1 300; await '300 MiB of'",
    );
    assert_eq!(desk.out("cat state.log"), "loaded\nGPU-bbbb\n");
}

#[test]
fn a_mig_instance_is_a_device_of_its_own() {
    let desk =
        node("gpu GPU-aaaa 81920 A100\nmig MIG-1111 9728 A100 1g.10gb\nmig MIG-2222 19968 A100 2g.20gb\n");
    let script = "use 1 900 compute $STRANGER; use 2 300; await '300 MiB of 19.5 GiB'";
    let job = report_of(&desk, "SLURM_JOB_ID=5 SLURM_JOB_GPUS=1 CUDA_VISIBLE_DEVICES=MIG-2222", script);
    assert_eq!(peaks(&job), [("MIG-2222", Some(300))]);
}

#[test]
fn clients_of_mps_and_graphics_count_and_one_in_two_lists_counts_once() {
    let script = "use 0 30 compute $STRANGER; use 0 200 mps; use 1 300 graphics; use 1 300 compute; await ',524288000$'";
    let job = report_of(&node(TWO_GPUS), "CUDA_VISIBLE_DEVICES=0,1", script);
    assert_eq!(peaks(&job), [("GPU-aaaa", Some(200)), ("GPU-bbbb", Some(300))]);
}

#[test]
fn older_drivers_give_the_same_figures_also_for_a_long_list() {
    let script =
        "for _ in $(seq 70); do sleep 999 & use 0 10 compute $!; done; await 'GPU +700 MiB'; kill $(jobs -p)";
    for driver in ["-DOLD_DRIVER", "-DEARLY_535"] {
        let job = report_of(&node_built_with(driver, TWO_GPUS), "", script);
        assert_eq!(peaks(&job), [("GPU-aaaa", Some(700))]);
    }
}

#[test]
fn the_drivers_accounts_give_a_peak_between_samples() {
    let script = "echo most 0 $$ 900 >>$state; use 0 100; await 'GPU +900 MiB'";
    assert_eq!(peaks(&report_of(&node(TWO_GPUS), "", script)), [("GPU-aaaa", Some(900))]);
}

#[test]
fn a_figure_that_is_not_available_is_null_and_not_the_devices_total() {
    let job = report_of(
        &node(TWO_GPUS),
        "SLURM_JOB_ID=5 SLURM_JOB_GPUS=0",
        "use 0 500 unsized; await 'did not say how much'",
    );
    assert_eq!((peaks(&job), &job["diagnosis"]), (vec![("GPU-aaaa", None)], &json!([])));
    let job = report_of(&node(&format!("{TWO_GPUS}fault memory 3\n")), "", "use 0 500; await 'GPU +500 MiB'");
    assert_eq!((peaks(&job), &job["gpus"][0]["total_bytes"]), (vec![("GPU-aaaa", Some(500))], &Value::Null));
}

#[test]
fn a_driver_that_fails_costs_only_the_gpu_figures_and_says_why() {
    let (desk, variables) = (node("fault init 9\n"), "SLURM_JOB_ID=5 SLURM_JOB_GPUS=0");
    let job = report_of(&desk, variables, "await 'GPU figures are missing'");
    assert!(job["gpus"] == json!([]) && job["diagnosis"] == json!([]) && job["peak_bytes"].is_u64(), "{job}");
    assert_has(&job.to_string(), &["driver is not loaded"]);

    let desk = node(TWO_GPUS);
    let script =
        "use 0 300; await 'GPU +300'; echo fault list 15 >>$state; use 0 900; await 'at least 300 MiB'";
    let job = report_of(&desk, variables, script);
    assert_eq!(peaks(&job), [("GPU-aaaa", Some(300))]);
    assert_has(&job.to_string(), &["did not list a GPU's processes"]);
}

#[test]
fn a_driver_that_hangs_or_crashes_leaves_the_exit_status_and_the_hosts_figures() {
    for (call, fault) in
        [("init", "hang"), ("list", "hang"), ("memory", "crash"), ("list", "abort"), ("unload", "hang")]
    {
        let desk = node(&format!("{TWO_GPUS}fault {call} {fault}\n"));
        let awaited = if call == "unload" { "loaded" } else { fault };
        let ran = run(&desk, "", &format!("await_log {awaited}; exit 3"));
        let job = desk.json("");
        assert_eq!(
            (ran.status, &job["exit_code"], &job["complete"]),
            (3, &json!(3), &json!(true)),
            "{call} {fault}"
        );
    }
}

#[test]
fn what_was_seen_before_a_hang_is_kept_as_a_floor() {
    let desk = node(TWO_GPUS);
    // The recorder calls a driver hung after 1.5 s, and a longer wait does no harm.
    report_of(
        &desk,
        "",
        "use 0 300; await 'GPU +300'; echo fault memory hang >>$state; await_log hang; sleep 2",
    );
    assert_has(&desk.out("memprofile report"), &["at least 300 MiB of 16 GiB", "stopped answering"]);
}

#[test]
fn a_crash_is_told_and_the_drivers_process_is_none_of_the_jobs() {
    let desk = node(TWO_GPUS);
    let script = "use 0 300; await 'GPU +300'; echo fault memory crash >>$state; await 'the driver crashed'";
    let job = report_of(&desk, "", script);
    assert_has(&desk.out("memprofile report"), &["at least 300 MiB of 16 GiB"]);
    assert!(!job.to_string().contains("(gpu driver)"), "{job}");
}

#[test]
fn a_job_without_gpus_never_loads_the_driver() {
    for variables in ["SLURM_JOB_ID=5", "CUDA_VISIBLE_DEVICES="] {
        let desk = node(TWO_GPUS);
        let job = report_of(&desk, variables, "await 'running for [1-9][0-9.]*s'");
        assert!(job["gpus"] == json!([]) && !desk.path("state.log").exists(), "{variables}");
    }
}

#[test]
fn running_out_is_diagnosed_and_filling_the_device_is_not() {
    let fill = "use 1 15900; await 'GPU +15.5 GiB'";
    let error = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.' >&2";
    for (ending, kinds) in [(error, "gpu_out_of_memory"), ("echo KeyError: x >&2", "''")] {
        let desk = node(TWO_GPUS);
        assert_eq!(run(&desk, "2>errors", &format!("{fill}; {ending}; exit 1")).status, 1);
        assert_has(&desk.out("memprofile report --env"), &[&format!("DIAGNOSIS={kinds}\n")]);
        assert_eq!(desk.json("").to_string().contains("hold 15.5 GiB of the 16 GiB"), ending == error);
    }
}

#[test]
fn a_gpu_that_slurm_gave_and_the_job_never_used_is_pointed_out() {
    let job = report_of(&node(TWO_GPUS), "SLURM_JOB_ID=5 SLURM_JOB_GPUS=0,1", "use 0 300; await_watch");
    assert_eq!(peaks(&job), [("GPU-aaaa", Some(300)), ("GPU-bbbb", Some(0))]);
    assert_has(&job["diagnosis"].to_string(), &["unused_gpu", "1 of its 2 GPUs"]);
}

#[test]
fn a_drivers_text_stays_text() {
    let desk = node("gpu GPU-\x1b[2J 16384 </script><b>\x1b[31m\n");
    report_of(&desk, "", "use 0 300; await 'GPU +300'");
    let all = desk.out("LANG=C.UTF-8 memprofile report; memprofile report --html page; cat page");
    assert!(!all.contains('\x1b') && !desk.out("cat page").contains("</script><b>"));
}
