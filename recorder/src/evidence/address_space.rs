//! `ulimit -v`, and how near each process came to it.

use super::proc;
use memprofile_core::kernel::file::field;
use memprofile_core::records::AddressSpace;
use memprofile_core::text::from_bytes;
use memprofile_core::units::{Bytes, Pid};

const MOST_KEPT: usize = 4;

/// One system call, which cannot block.
pub fn limit(pid: Pid) -> Option<Bytes> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: without a new limit it changes nothing, and writes only to `limit`.
    let is_read = unsafe { libc::prlimit(pid.0, libc::RLIMIT_AS, std::ptr::null(), &mut limit) } == 0;
    (is_read && limit.rlim_cur != libc::RLIM_INFINITY).then_some(Bytes(limit.rlim_cur))
}

pub fn measure(pid: Pid) -> Option<AddressSpace> {
    let limit_bytes = limit(pid)?;
    let status = proc::read(pid, "status");
    let name = from_bytes(proc::read(pid, "comm").trim_ascii_end());
    Some(AddressSpace { pid, name, limit_bytes, peak_bytes: Bytes::kib(field(&status, "VmPeak")?) })
}

pub fn keep_nearest(kept: &mut Vec<AddressSpace>, new: AddressSpace) {
    kept.retain(|known| known.pid != new.pid);
    kept.push(new);
    let nearness = |space: &AddressSpace| space.peak_bytes.fraction_of(space.limit_bytes);
    kept.sort_by(|a, b| nearness(b).total_cmp(&nearness(a)));
    kept.truncate(MOST_KEPT);
}
