//! Causes that take a limit, or the cgroup's counters.

use memprofile_cluster::admin::root;
use memprofile_cluster::{Home, assert_has, word_after};

#[test]
fn a_kill_behind_exit_0_is_warned_of_and_check_makes_the_job_fail() {
    let home = Home::alice();
    let job = home.batch("--mem=60M", "workload take=80; true");
    assert_has!(job.finding("hidden_kill"), "cut short", "memprofile check", "abort");
    let checked = home.batch("--mem=60M", "workload take=80; memprofile check");
    assert_eq!((&checked.report()["exit_code"], checked.kinds().len()), (&137.into(), 0));
}

#[test]
fn what_outlives_its_process_is_named_and_removing_it_cures_the_kill() {
    let home = Home::alice();
    let segment = home.batch("", "workload segment=44").finding("left_behind");
    assert_has!(segment, "44 MiB", "System V");
    home.out(&format!("ipcrm -m {}", word_after(&segment, "segment ")));

    let script = |between: &str| format!("workload write=70:$SHM; {between}; workload take=80 sleep=0.3");
    assert_has!(
        home.batch("--mem=120M", &script("true")).finding("left_behind"),
        "70 MiB of the 120 MiB",
        format!("rm -r {}", home.shm())
    );
    home.out("rm $SHM");
    let again = home.batch("--mem=120M", &script("rm -r $SHM"));
    again.assert_succeeded();
    assert!(again.kinds().is_empty());
}

#[test]
fn lazily_freed_memory_explains_why_other_tools_show_more() {
    let (home, script) = (Home::alice(), format!("workload {}", "take=40 lazy sleep=1.1 ".repeat(5)));
    let job = home.batch("--mem=600M", &script);
    assert_has!(job.finding("lazily_freed"), "MADV_FREE", "sacct");
    assert!(job.report().mib("suggested_mem_bytes") < 200.0);
    home.batch(&job.option(), &script).assert_succeeded();
}

#[test]
fn a_file_that_is_read_at_random_gets_room_and_keeps_it_and_one_read_once_does_not() {
    let home = Home::alice();
    root(&format!("truncate -s 100M {}/index", home.path.display()));
    home.write(
        "look.py",
        "import mmap, os, random, time\nfile = open('index', 'rb')\nos.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)\n\
         data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\n\
         data[::32768]\nuntil = time.process_time() * 1.7 + 4\n\
         while time.process_time() < until: data[random.randrange(len(data))]",
    );
    let short = home.batch("--mem=80M", "python3 look.py");
    assert_has!(short.finding("short_of_cache"), "index (100 MiB)", short.option());
    let roomy = home.batch(&short.option(), "python3 look.py");
    assert!(roomy.kinds().is_empty(), "{}", roomy.text());
    assert!((120.0..200.0).contains(&roomy.report().mib("suggested_mem_bytes")), "{}", roomy.text());

    root(&format!("truncate -s 100M {}/once", home.path.display()));
    let once = home.batch("--mem=80M", "workload map=100:once");
    assert!(once.kinds().is_empty() && once.report().mib("suggested_mem_bytes") <= 80.0, "{}", once.text());
}

#[test]
fn python_workers_that_only_read_a_list_copy_it_and_a_flat_buffer_cures_that() {
    let home = Home::alice();
    let script = |data: &str| {
        format!(
            "python3 - <<END\nimport array, os, time\ndata = {data}\nfor _ in range(3):\n  if not os.fork():\n    time.sleep(1.5)\n    \
             for item in data: pass\n    os.system('workload meet=3:$SLURM_JOB_ID sleep=2')\n    os._exit(0)\nfor _ in range(3): os.wait()\nEND"
        )
    };
    let job = home.batch("", &script("[bytes(400) for _ in range(100000)]"));
    assert_has!(job.finding("copy_on_write"), "3 forked workers", "reference count");
    let flat = home.batch("", &script("array.array('d', [1]) * 500000; ballast = b'x' * 40000000"));
    assert!(flat.kinds().is_empty() && flat.report().peak() < job.report().peak() * 0.6, "{}", flat.text());
}
