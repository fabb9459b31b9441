//! Letting go of descriptors that were inherited.

use std::os::fd::IntoRawFd;

/// # Safety
/// Nothing that is used afterwards on this descriptor table may own one of them.
pub unsafe fn close_from(first: i32) {
    // SAFETY: the caller's promise.
    unsafe { close_between(first, i32::MAX) }
}

/// # Safety
/// As for [`close_from`].
unsafe fn close_between(first: i32, last: i32) {
    // SAFETY: the caller's promise.
    if first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0 {
        return;
    }
    let entries = std::fs::read_dir("/proc/thread-self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| (first..=last).contains(fd)) {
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
    // SAFETY: the caller's promise.
    unsafe { isolate_thread_but(&[]) }
}

/// # Safety
/// As for [`isolate_thread`], except that it may use those that are kept.
pub unsafe fn isolate_thread_but(kept: &[i32]) {
    let (mut kept, mut first) = (kept.to_vec(), 0);
    kept.sort_unstable();
    // SAFETY: the caller's promise; after `unshare`, closing affects this thread alone.
    unsafe {
        if libc::unshare(libc::CLONE_FILES) != 0 {
            return;
        }
        for fd in kept {
            close_between(std::mem::replace(&mut first, fd + 1), fd - 1);
        }
        close_from(first);
    }
    for _ in 0..3 {
        let _ = std::fs::File::open("/dev/null").map(IntoRawFd::into_raw_fd);
    }
}
