//! The little that root has to say. The recorder says the rest.

use memprofile_core::text::inert;
use slurm_spank::{LogLevel, spank_log};
use std::sync::Mutex;

static LAST_PANIC: Mutex<String> = Mutex::new(String::new());

/// At this level Slurm's logger leaves the job's stderr alone, which may be a file on a hung filesystem.
pub fn to_slurmd(message: &str) {
    spank_log(LogLevel::Info, &format!("memprofile: {}", inert(message)));
}

/// Past Slurm's logger, so that its lock is not held while the write waits.
pub fn to_user(message: &str) {
    let _ =
        rustix::io::write(rustix::stdio::stderr(), format!("memprofile: {}\n", inert(message)).as_bytes());
}

pub fn problem(message: &str) {
    to_slurmd(message);
    to_user(message);
}

/// The hook belongs to this library's own copy of the Rust runtime.
pub fn keep_panics_quiet() {
    std::panic::set_hook(Box::new(|panic| {
        if let Ok(mut last) = LAST_PANIC.try_lock() {
            *last = panic.to_string().replace('\n', " ");
        }
    }));
}

pub fn last_panic() -> String {
    LAST_PANIC.try_lock().map(|last| last.clone()).unwrap_or_default()
}
