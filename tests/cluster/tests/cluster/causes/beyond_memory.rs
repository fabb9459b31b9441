//! Causes that more memory does not cure, and that need a kill or a kernel of their own.

use memprofile_cluster::admin::{Undo, root};
use memprofile_cluster::{Home, assert_has, word_after};

#[test]
fn a_table_or_a_pool_that_goes_by_the_node_fits_once_it_is_told_of_the_job() {
    let home = Home::alice();
    // While the first buffer lives, the kernel lists it and the table as one mapping.
    home.write(
        "table.py",
        "import mmap, os, sys, time\n\
         room = int(sys.argv[1]) << 20 if sys.argv[1:] else os.sysconf('SC_PHYS_PAGES') * 4096 * 3 // 4\n\
         table = mmap.mmap(-1, room, mmap.MAP_PRIVATE)\n\
         first = bytes([1]) * (1 << 23)\ntime.sleep(1.2)\ndel first\n\
         for block in range(30):\n\
         \x20   start = block % (room >> 23) << 23\n    table[start : start + (1 << 23)] = bytes([1]) * (1 << 23)\n    time.sleep(0.1)",
    );
    let finding = home.batch("--mem=200M", "python3 table.py").finding("sized_for_node");
    assert_has!(finding, "75% of the node's");
    home.batch("--mem=200M", &format!("python3 table.py {}", word_after(&finding, "option: ")))
        .assert_succeeded();

    let pool = |kind: &str, count: &str| {
        let work = "def work(_): held = [(bytes([1]) * (10 << 20), time.sleep(0.2)) for _ in range(12)]; time.sleep(2)";
        home.write("pool.py", format!("import concurrent.futures as f, os, time\n{work}\nif __name__ == '__main__': list(f.{kind}PoolExecutor({count}).map(work, range(2)))"));
        // As a site's task plugin would.
        home.batch("-c1 --mem=200M", "taskset -c 0 python3 pool.py")
    };
    for kind in ["Process", "Thread"] {
        assert_has!(pool(kind, "os.cpu_count()").finding("sized_for_node"), "SLURM_CPUS_PER_TASK");
        pool(kind, "int(os.environ['SLURM_CPUS_PER_TASK'])").assert_succeeded();
    }
}

#[test]
fn batches_that_a_worker_has_made_ahead_are_named_when_the_parent_is_killed() {
    let home = Home::alice();
    home.write(
        "ahead.py",
        "import os, sys, tempfile, time\n\
         if os.fork() == 0:\n\
         \x20   ready = []\n    for _ in range(25):\n        ready = ready[-int(sys.argv[1]):] + [tempfile.TemporaryFile(dir='/dev/shm')]\n\
         \x20       os.posix_fallocate(ready[-1].fileno(), 0, 8 << 20)\n        time.sleep(0.2)\n    os._exit(0)\n\
         model = bytes([1]) * (40 << 20)\nos.wait()",
    );
    assert_has!(
        home.batch("--mem=180M", "python3 ahead.py 99").finding("shared_memory"),
        "held open by python3"
    );
    home.batch("--mem=180M", "python3 ahead.py 2").assert_succeeded();
}

#[test]
fn a_rank_that_takes_far_more_than_the_others_is_named() {
    let home = Home::alice();
    home.write("rank.py", "import os, time\nown = bytes([1]) * (30 << 20)\ntime.sleep(3)\nall = own * (8 if os.environ['SLURM_PROCID'] == '0' else 0)\ntime.sleep(3)");
    assert_has!(
        home.batch("-N1 -n3 --mem=280M", "srun python3 rank.py").finding("rank_imbalance"),
        "rank 0 of python3"
    );
}

#[test]
fn too_many_mappings_fit_under_a_higher_count() {
    let before = root("cat /proc/sys/vm/max_map_count");
    let _undo = Undo(format!("echo {before} >/proc/sys/vm/max_map_count"));
    let home = Home::alice();
    home.write("islands.py", "import mmap, time\nislands = [([mmap.mmap(-1, 4096) for _ in range(2000)], time.sleep(0.8)) for _ in range(12)]");
    root("echo 20000 >/proc/sys/vm/max_map_count");
    assert_has!(home.batch("--mem=300M", "python3 islands.py").finding("map_count_limit"), "of the 20000");
    root("echo 40000 >/proc/sys/vm/max_map_count");
    home.batch("--mem=300M", "python3 islands.py").assert_succeeded();
}
