//! `floor SECONDS PID...`: the CPU milliseconds of one wake and one read of an open `statm` for each process.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

fn cpu_milliseconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let seconds: u32 = arguments.next().unwrap().parse().unwrap();
    let files: Vec<File> = arguments.map(|pid| File::open(format!("/proc/{pid}/statm")).unwrap()).collect();
    let before = cpu_milliseconds();
    for _ in 0..seconds {
        std::thread::sleep(Duration::from_secs(1));
        files.iter().for_each(|file| assert!(file.read_at(&mut [0; 128], 0).unwrap() > 0));
    }
    println!("{}", (cpu_milliseconds() - before) / f64::from(seconds));
}
