//! Workloads whose true peak is known.

use crate::admin::{root, signal};
use crate::{Home, Job, Report};

pub struct Case {
    pub name: &'static str,
    pub mib: f64,
    pub script: &'static str,
}

const fn case(name: &'static str, mib: f64, script: &'static str) -> Case {
    Case { name, mib, script }
}

pub const CASES: [Case; 12] = [
    case("short", 300.0, "workload take=300 sleep=2"),
    case("spike", 420.0, "workload take=20 sleep=0.3 take=400 free sleep=0.3"),
    case("fanout", 400.0, "workload fork=3 take=100 meet=4:all sleep=1.2"),
    case("sequence", 100.0, "for i in 1 2 3 4; do workload take=100 sleep=0.3; done"),
    case("forked", 200.0, "workload take=200 fork=4 sleep=1.2"),
    case("cache", 100.0, "workload take=100 write=400:file sleep=0.3"),
    case("shm", 200.0, "workload write=200:$SHM sleep=0.3"),
    case("mapped", 100.0, "workload take=100 map=400:uncached sleep=0.3"),
    case("spike-on-cache", 200.0, "workload write=400:file; workload take=200; sleep 0.3"),
    case("orphan", 200.0, "(setsid workload take=200 sleep=1.2 touch=over &); workload await=over"),
    case("reserved", 100.0, "workload reserve=4000 take=100 sleep=1.2"),
    case("twin-spike", 300.0, "workload fork=1 take=150 meet=2:both sleep=0.3"),
];

impl Case {
    /// A directory with the case in `case.sh`.
    pub fn home(&self) -> Home {
        let home = Home::alice();
        home.write("case.sh", format!("{}\n", self.script));
        if self.script.contains("uncached") {
            // Reading a hole fills the page cache as reading data does, and takes no time to prepare.
            root(&format!("truncate -s 400M {}/uncached", home.path.display()));
        }
        home
    }

    pub fn with_plugin(&self, options: &str) -> Report {
        self.home().batch(options, self.script).report()
    }

    /// slurmstepd is stopped for the whole workload, so no sample can land in it.
    pub fn unsampled(&self) -> Report {
        let home = self.home();
        let script = format!("workload touch=ready await=go\n{}\nworkload touch=done await=end", self.script);
        let job: Job = home.submit("--mem-profile=30s --mem=1G", &script);
        home.await_file("ready");
        let stepds = job.slurmstepds();
        assert!(!stepds.is_empty());
        stepds.iter().for_each(|pid| signal(*pid, libc::SIGSTOP));
        home.write("go", "");
        home.await_file("done");
        stepds.iter().for_each(|pid| signal(*pid, libc::SIGCONT));
        home.write("end", "");
        job.wait().report()
    }

    pub fn with_run(&self) -> Report {
        let home = self.home();
        home.sh("memprofile run -- bash case.sh").ok();
        home.report("")
    }
}

/// Three at a time, which the guest has the memory for. The results are in the cases' order.
pub fn each<T: Send>(measure: impl Fn(&Case) -> T + Sync) -> Vec<(&'static Case, T)> {
    let cases: &'static [Case] = &CASES;
    std::thread::scope(|scope| {
        let measure = &measure;
        let lanes = cases.chunks(4).map(|lane| {
            scope.spawn(move || lane.iter().map(|case| (case, measure(case))).collect::<Vec<_>>())
        });
        lanes.collect::<Vec<_>>().into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    })
}
