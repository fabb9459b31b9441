//! A crash inside a driver stops only the thread that called it. Under `run` it would else take the exit status along.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

const SIGNALS: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

static THREAD: AtomicI32 = AtomicI32::new(0);
static EARLIER: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

/// From now on, a crash of this thread looks like a hang.
pub fn contain_on_this_thread() {
    THREAD.store(rustix::thread::gettid().as_raw_pid(), Ordering::Relaxed);
    // SAFETY: the actions and the set are plain data, and the handler makes only calls that a handler may.
    unsafe {
        EARLIER.get_or_init(|| {
            SIGNALS.map(|signal| {
                let mut earlier = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut earlier);
                earlier
            })
        });
        let (mut action, mut faults): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigfillset(&mut action.sa_mask);
        libc::sigemptyset(&mut faults);
        for signal in SIGNALS {
            libc::sigaction(signal, &action, ptr::null_mut());
            // abort() unblocks its own, and one that is sent to `run` is for its command.
            if signal != libc::SIGABRT {
                libc::sigaddset(&mut faults, signal);
            }
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &faults, ptr::null_mut());
    }
}

extern "C" fn handle(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`, and all these calls are allowed in a handler.
    unsafe {
        let (is_fault, is_raised) = ((*info).si_code > 0, (*info).si_code == libc::SI_TKILL);
        while (is_fault || is_raised)
            && rustix::thread::gettid().as_raw_pid() == THREAD.load(Ordering::Relaxed)
        {
            libc::pause();
        }
        for (_, earlier) in
            SIGNALS.iter().zip(EARLIER.get().into_iter().flatten()).filter(|it| *it.0 == signal)
        {
            libc::sigaction(signal, earlier, ptr::null_mut());
        }
        // A fault comes again by itself.
        if !is_fault {
            libc::raise(signal);
        }
    }
}
