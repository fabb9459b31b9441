//! Letting go of descriptors that were inherited.

use std::os::fd::IntoRawFd;

/// # Safety
/// Nothing that is used afterwards on this descriptor table may own one of them.
pub unsafe fn close_from(first: i32) {
    // SAFETY: the caller's promise.
    if unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) } == 0 {
        return;
    }
    let entries = std::fs::read_dir("/proc/thread-self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd >= first) {
        // SAFETY: the caller's promise.
        unsafe { libc::close(fd) };
    }
}

/// Gives this thread a table of its own, with nothing in it but /dev/null.
///
/// A thread that is stuck on a hung filesystem outlives its process. If it shared the table, it would keep the
/// step's stderr open, and Slurm would wait for that.
///
/// # Safety
/// The thread may use no descriptor that another opened, and hand none to another.
pub unsafe fn isolate_thread() {
    // SAFETY: the caller's promise; after `unshare`, closing affects this thread alone.
    unsafe {
        if libc::unshare(libc::CLONE_FILES) != 0 {
            return;
        }
        close_from(0);
    }
    for _ in 0..3 {
        let _ = std::fs::File::open("/dev/null").map(IntoRawFd::into_raw_fd);
    }
}
