//! Causes whose programs need a compiler or make, which the lab's guests lack.

use crate::{Desk, assert_has};

/// The text and advice of the only finding, which is of this kind.
#[track_caller]
fn only_finding(desk: &Desk, kind: &str) -> String {
    let diagnosis = desk.json("")["diagnosis"].take();
    assert!(diagnosis[0]["kind"] == kind && diagnosis[1].is_null(), "{diagnosis}");
    diagnosis[0].to_string()
}

#[test]
fn bad_alloc_under_ulimit_is_cured_by_the_ulimit_that_is_advised() {
    let desk = Desk::new();
    desk.write(
        "grow.cpp",
        "#include <list>\n#include <unistd.h>\n#include <vector>\nint main() { std::list<std::vector<char>> held;\n\
         while (held.size() < 30) held.emplace_back(5 << 20, 1), usleep(100000); }",
    );
    desk.out("c++ grow.cpp -o grow");
    let run = |kib: &str| {
        desk.sh(&format!(
            "memprofile run --interval 100ms -- bash -c 'ulimit -v {kib}; ./grow; exit' 2>errors; exit"
        ))
        .status
    };
    assert_eq!(run("122880"), 134);
    let finding = only_finding(&desk, "address_space_limit");
    assert_has(&finding, &["std::bad_alloc", "120 MiB", "% of it", "ulimit -v 245760"]);
    assert_eq!(run("245760"), 0);
}

#[test]
fn the_jobs_of_a_parallel_make_are_its_workers() {
    let desk = Desk::new();
    desk.write(
        "work.py",
        "import glob, os, time\nheld = b'x' * (60 << 20)\nopen(f'{os.getpid()}.up', 'w')\n\
         while len(glob.glob('*.up')) < 3: time.sleep(0.05)\ntime.sleep(2)",
    );
    desk.write("Makefile", "all: a b c\na b c:\n\tpython3 work.py $@\n");
    desk.out("memprofile run --interval 100ms -- make -j 3");
    assert_has(
        &only_finding(&desk, "parallel_workers"),
        &["make (pid", "ran 3 workers", "one more or fewer"],
    );
}
