use memprofile_cluster::admin::plugin_arguments;
use memprofile_cluster::{Home, Job, assert_has, assert_near};

/// Holds so many MiB for two seconds, and prints what the kernel says that it holds in all.
pub const HOLD: &str = "import sys, time, numpy
held = numpy.ones(int(sys.argv[1]) << 20, dtype='u1')
time.sleep(2)
print(next(int(line.split()[1]) for line in open('/proc/self/status') if 'RssAnon' in line) / 1024)";

const LINE: &str = "counts = np.array(raw, dtype=np.float64)";

fn demo<'a>(home: &'a Home, options: &str) -> Job<'a> {
    home.job(home.out(&format!("cp /lab/examples/demo/* .; sbatch --parsable {options} normalize.sh"))).wait()
}

fn first_screen(job: &Job) -> String {
    job.text().lines().take(24).collect::<Vec<_>>().join("\n")
}

fn assert_the_victims_file_and_line_are_named() {
    let home = Home::alice();
    let job = demo(&home, "");
    assert_has!(
        first_screen(&job),
        "Killed   python3 norm.py liver.txt",
        "At       norm.py:17 in normalize",
        LINE
    );
    assert_eq!(job.report()["oom_kills"], 1, "{}", job.text());
    assert_eq!(job.report().each("oom_events/0/stack").last().unwrap()["function"], "<module>");
}

#[test]
fn the_first_screen_names_the_victim_its_file_and_its_line() {
    assert_the_victims_file_and_line_are_named();
}

#[test]
fn ten_times_of_ten() {
    let _undo = plugin_arguments("bypass_yama=on");
    (0..10).for_each(|_| assert_the_victims_file_and_line_are_named());
}

#[test]
fn with_enough_memory_the_same_line_is_the_cause_of_the_peak() {
    let home = Home::alice();
    let job = demo(&home, "--mem-per-cpu=250M");
    assert_has!(
        first_screen(&job),
        "finished",
        "python3 norm.py liver.txt",
        "MiB  norm.py:17 in normalize",
        "counts = np.array(raw"
    );
    assert_eq!(job.report()["steps"][0]["nodes"][0]["details"]["lines"][0]["line"], 17);
}

#[test]
fn run_has_the_true_peak_and_the_line_of_three_gigabytes() {
    let home = Home::alice();
    home.write("hold.py", HOLD);
    let truth = home.out("memprofile run -- python3 hold.py 3072").parse().unwrap();
    assert_near(home.report("").peak(), truth);
    assert_has!(home.out("memprofile report"), "GiB  hold.py:2 in <module>", "held = numpy.ones(");
}
