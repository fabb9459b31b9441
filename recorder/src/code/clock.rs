//! Times here are nanoseconds on the monotonic clock, as the kernel stamps samples.

use rustix::time::{ClockId, clock_gettime};

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// The CPU time that this thread has used.
pub fn spent() -> u64 {
    read(ClockId::ThreadCPUTime)
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}
