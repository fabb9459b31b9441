//! Does root's last work for a step whose recorder is late, or outlives it for a retry. Its stdin brings the will.

use crate::child::detach;
use anyhow::Result;
use memprofile_core::records::site_log::{self, LogLine};
use memprofile_core::will::Will;
use memprofile_lifecycle::Timer;
use rustix::process::{Signal, getpid, getppid};
use rustix::stdio::dup2_stderr;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

pub fn run() -> Result<ExitCode> {
    // SAFETY: nothing has been opened yet.
    unsafe { memprofile_core::descriptors::close_from(3) };
    let starter = getpid();
    detach()?;
    wait_until(Timer::CleanUp, || getppid() != Some(starter));
    // slurmstepd may be gone already.
    let _ = std::io::stdout().write_all(b"\n");
    // Beside the rest, since the job's output and the log may be on filesystems that hang.
    thread::spawn(|| File::open("/dev/null").map(dup2_stderr));

    // The pipe closes when root has let the step go, or when slurmstepd ends before that.
    let wills = serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter::<Will>();
    let will = wills.map_while(Result::ok).last().unwrap_or_default();
    let logging = thread::spawn(move || will.log.map(|(path, line)| log(&path, &line)));
    if let Some(recorder) = will.recorder {
        wait_until(Timer::Linger, || !will.lingers || !recorder.is_alive());
        recorder.signal(Signal::KILL);
    }
    if let Some(cgroup) = will.cgroup {
        wait_until(Timer::Call, || std::fs::remove_dir(&cgroup).is_ok() || !cgroup.exists());
    }
    wait_until(Timer::Call, || logging.is_finished());
    Ok(ExitCode::SUCCESS)
}

/// slurmd's log is out of reach by now.
fn log(path: &Path, line: &LogLine) {
    if let Err(error) = site_log::append(path, line) {
        let text = CString::new(format!("memprofile: cannot log to {}: {error}", path.display()))
            .unwrap_or_default();
        // SAFETY: both strings end with a zero, and the format takes one.
        unsafe { libc::syslog(libc::LOG_WARNING, c"%s".as_ptr(), text.as_ptr()) };
    }
}

fn wait_until(timer: Timer, is_done: impl Fn() -> bool) {
    let (deadline, mut pause) = (Instant::now() + timer.length(), Duration::from_millis(1));
    while !is_done() && Instant::now() < deadline {
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}
