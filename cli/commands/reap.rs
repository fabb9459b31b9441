//! Does root's last work for a step whose recorder is late, or outlives it for a retry. Its stdin brings the will.

use crate::child::detach;
use anyhow::Result;
use memprofile_core::records::site_log;
use memprofile_core::will::Will;
use memprofile_lifecycle::Timer;
use rustix::process::Signal;
use rustix::stdio::{dup2_stderr, stdout};
use std::process::ExitCode;
use std::time::{Duration, Instant};

pub fn run() -> Result<ExitCode> {
    // SAFETY: nothing has been opened yet.
    unsafe { memprofile_core::descriptors::close_from(3) };
    detach()?;
    dup2_stderr(stdout())?;

    // The pipe closes when root has let the step go, or when slurmstepd ends before that.
    let wills = serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter::<Will>();
    let will = wills.map_while(Result::ok).last().unwrap_or_default();
    if let Some((path, line)) = &will.log {
        let _ = site_log::append(path, line);
    }
    if let Some(recorder) = will.recorder {
        wait_until(Timer::Linger, || !will.lingers || !recorder.is_alive());
        recorder.signal(Signal::KILL);
    }
    if let Some(cgroup) = will.cgroup {
        wait_until(Timer::Call, || std::fs::remove_dir(&cgroup).is_ok() || !cgroup.exists());
    }
    Ok(ExitCode::SUCCESS)
}

fn wait_until(timer: Timer, is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + timer.length();
    while !is_done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(100));
    }
}
