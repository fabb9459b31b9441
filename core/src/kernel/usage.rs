//! What `getrusage` and the CPU clocks tell.

use crate::records::Usage;
use crate::units::{Bytes, Pid};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The children that this process has waited for, and all that they had waited for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reaped {
    pub usage: Usage,
    /// Of the largest one.
    pub max_rss: Bytes,
}

impl Reaped {
    pub fn so_far() -> Self {
        // SAFETY: all zeroes is a valid rusage, which the call fills in.
        let usage = unsafe {
            let mut usage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
            usage
        };
        Self::from(&usage)
    }
}

impl From<&libc::rusage> for Reaped {
    fn from(usage: &libc::rusage) -> Self {
        let seconds = |time: libc::timeval| time.tv_sec as f64 + (time.tv_usec / 1000) as f64 / 1000.0;
        let blocks = |count: libc::c_long| Bytes(count as u64 * 512);
        Self {
            usage: Usage {
                user_seconds: seconds(usage.ru_utime),
                system_seconds: seconds(usage.ru_stime),
                minor_faults: usage.ru_minflt as u64,
                major_faults: usage.ru_majflt as u64,
                voluntary_switches: usage.ru_nvcsw as u64,
                involuntary_switches: usage.ru_nivcsw as u64,
                read_bytes: blocks(usage.ru_inblock),
                written_bytes: blocks(usage.ru_oublock),
            },
            max_rss: Bytes::kib(usage.ru_maxrss as u64),
        }
    }
}

/// A process that has not run has not allocated, and its clock is the cheapest way to know.
#[derive(Clone, Copy)]
pub struct CpuClock(libc::clockid_t);

impl CpuClock {
    pub const THIS_THREAD: Self = Self(libc::CLOCK_THREAD_CPUTIME_ID);

    pub fn of(pid: Pid) -> Option<Self> {
        let mut id = 0;
        // SAFETY: `id` outlives the call.
        (unsafe { libc::clock_getcpuclockid(pid.0, &mut id) } == 0).then_some(Self(id))
    }

    /// `None` once the process is gone.
    pub fn read(self) -> Option<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` outlives the call.
        let is_read = unsafe { libc::clock_gettime(self.0, &mut time) } == 0;
        is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}
