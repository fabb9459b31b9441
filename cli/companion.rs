//! A small process that `memprofile run` keeps beside the command, for two things that `run` cannot do itself.
//!
//! - A signal that reaches it too was sent to the whole group or job, so the command has had it already.
//! - `run` is under the job's limit, and an allocation of its own can set off a second OOM kill while the first victim
//!   is dying. The companion looks a little larger than `run`, so the kernel takes it, and not `run` or the job's shell.

use memprofile_core::kernel::process::{self, Stat, Status};
use memprofile_core::units::{Bytes, Pid};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{mem, ptr};

/// Without `memprofile` in it, so that `pkill memprofile` does not look like a signal to all.
pub const NAME: &str = "(companion)";

/// Slurm signals a job's processes one after the other.
const NANOSECONDS_APART: libc::c_long = 50_000_000;

const LARGER_BY: Bytes = Bytes::mib(8);

pub struct Companion {
    child: Child,
    start_ticks: u64,
    link: UnixStream,
}

impl Companion {
    pub fn start() -> io::Result<Self> {
        let (link, theirs) = UnixStream::pair()?;
        link.set_read_timeout(Some(Duration::from_secs(2)))?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(NAME)
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // SAFETY: the set is plain data, and both calls are allowed after a fork.
        unsafe {
            command.pre_exec(|| {
                let mut all = mem::zeroed();
                libc::sigfillset(&mut all);
                libc::sigprocmask(libc::SIG_SETMASK, &all, ptr::null_mut());
                Ok(())
            })
        };
        let child = command.spawn()?;
        let start_ticks = Stat::read(Pid(child.id() as i32)).map_or(0, |stat| stat.start_ticks);
        Ok(Self { child, start_ticks, link })
    }

    pub fn pid(&self) -> Pid {
        Pid(self.child.id() as i32)
    }

    /// `None` when it does not answer.
    pub fn has_had(&self, signal: i32) -> Option<bool> {
        (&self.link).write_all(&[signal as u8]).ok()?;
        let mut answer = [0];
        let answered = (&self.link).read_exact(&mut answer);
        // A late answer would be taken for the next question's.
        answered.inspect_err(|_| _ = self.link.shutdown(std::net::Shutdown::Both)).ok()?;
        Some(answer == [1])
    }

    pub fn decoy(&self) -> Option<Decoy> {
        let path = format!("/proc/{}/oom_score_adj", self.pid());
        let inherited = fs::read_to_string(&path).ok()?.trim().parse().ok()?;
        Some(Decoy { score: File::options().write(true).open(path).ok()?, inherited })
    }
}

impl Drop for Companion {
    fn drop(&mut self) {
        process::signal(self.pid(), self.start_ticks, rustix::process::Signal::KILL);
        let _ = self.child.wait();
    }
}

/// How large the companion looks to the OOM killer.
pub struct Decoy {
    score: File,
    inherited: i32,
}

impl Decoy {
    /// The score is in thousandths of the limit.
    pub fn outgrow_this_process(&self, limit: Bytes) {
        let size = Status::read(Pid::own()).unwrap_or_default().resident() + LARGER_BY;
        let score = self.inherited + (1000.0 * size.fraction_of(limit)).ceil().min(1000.0) as i32;
        let _ = self.score.write_at(score.min(1000).to_string().as_bytes(), 0);
    }
}

/// The companion's own life: it says of each signal that it is asked about whether it has had it.
pub fn serve() -> ExitCode {
    let mut signal = [0];
    while rustix::io::read(io::stdin(), &mut signal) == Ok(1) {
        let _ = rustix::io::write(io::stdin(), &[u8::from(take_signal(signal[0].into(), NANOSECONDS_APART))]);
    }
    ExitCode::SUCCESS
}

/// Takes a blocked signal that is pending, or that comes within so many nanoseconds.
pub fn take_signal(signal: i32, nanoseconds: libc::c_long) -> bool {
    // SAFETY: the set and the time are plain data that outlive the calls.
    unsafe {
        let mut only = mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, signal);
        libc::sigtimedwait(&only, ptr::null_mut(), &libc::timespec { tv_sec: 0, tv_nsec: nanoseconds })
            == signal
    }
}
