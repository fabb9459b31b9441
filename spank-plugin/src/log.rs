//! The little that root has to say. The recorder says the rest.

use memprofile_core::text::inert;
use slurm_spank::{LogLevel, spank_log};
use std::collections::BTreeSet;
use std::sync::Mutex;

// Both are only ever tried, since a forked task may have inherited them locked.
static LAST_PANIC: Mutex<String> = Mutex::new(String::new());
static UNTOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// At this level Slurm's logger leaves the job's stderr alone, which may be a file on a hung filesystem.
pub fn to_slurmd(message: &str) {
    spank_log(LogLevel::Info, &format!("memprofile: {}", inert(message)));
}

/// It may wait for ever, so it is not for slurmstepd's hooks. It goes past Slurm's logger, whose lock it would hold.
pub fn to_user(message: &str) {
    let _ =
        rustix::io::write(rustix::stdio::stderr(), format!("memprofile: {}\n", inert(message)).as_bytes());
}

pub fn problem(message: String) {
    to_slurmd(&message);
    keep_for_the_user([message]);
}

pub fn keep_for_the_user(messages: impl IntoIterator<Item = String>) {
    if let Ok(mut untold) = UNTOLD.try_lock() {
        untold.extend(messages);
    }
}

pub fn take_untold() -> BTreeSet<String> {
    UNTOLD.try_lock().map(|mut untold| std::mem::take(&mut *untold)).unwrap_or_default()
}

pub fn tell_the_user() {
    for message in &take_untold() {
        to_user(message);
    }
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
