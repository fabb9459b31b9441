//! What Rust's runtime changes before `main`, and `run` must hand on to its command as it found it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Of stdin, stdout and stderr. The runtime opens /dev/null in their place.
static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: both calls only ask, and `action` is plain data.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        IGNORES_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (descriptor, was_closed) in (0..).zip(&WAS_CLOSED) {
            was_closed.store(libc::fcntl(descriptor, libc::F_GETFD) < 0, Relaxed);
        }
    }
}

/// Between a fork and its exec.
pub fn restore() {
    // SAFETY: both calls are allowed after a fork, and nothing of ours uses those descriptors before the exec.
    unsafe {
        if IGNORES_SIGPIPE.load(Relaxed) {
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        }
        for (descriptor, _) in (0..).zip(&WAS_CLOSED).filter(|(_, was_closed)| was_closed.load(Relaxed)) {
            libc::close(descriptor);
        }
    }
}
