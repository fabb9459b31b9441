//! Drives the lab's cluster from inside. It runs as root, and submits everything as an ordinary user.

pub mod admin;
mod advised;
pub mod cases;
mod home;
mod report;

pub use advised::word_after;
pub use home::{Home, Job, Ran};
pub use report::{Report, assert_near, is_near};

use std::time::{Duration, Instant};

pub fn has_cgroups() -> bool {
    cgroup() != "none"
}

/// `v1`, `v2` or `none`.
pub fn cgroup() -> String {
    std::env::var("LAB_CGROUP").expect("these run only in the lab; use `make test`")
}

pub fn configuration() -> String {
    std::env::var("LAB_CONFIGURATION").expect("these run only in the lab; use `make test`")
}

#[track_caller]
pub fn until<T>(what: &str, found: impl FnMut() -> Option<T>) -> T {
    within(Duration::from_secs(240), what, found)
}

#[track_caller]
pub fn within<T>(patience: Duration, what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match found() {
            Some(found) => return found,
            None => assert!(began.elapsed() < patience, "gave up waiting for {what}"),
        }
        std::thread::sleep(Duration::from_millis(100).max(began.elapsed() / 20));
    }
}

#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text: &str = &$text;
        $(assert!(text.contains(&$part[..]), "{:?} is not in:\n{text}", $part);)+
    }};
}
