//! Waits, as root, for a recorder that has outlived its step to finish a retry. Its stdin is the link to that recorder.

use crate::args::ReapArgs;
use crate::child::detach;
use anyhow::Result;
use memprofile_recorder::LONGEST_AFTER_STEP;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::stdio::{dup2_stderr, stdin, stdout};
use std::process::ExitCode;
use std::time::Duration;

pub fn run(args: ReapArgs) -> Result<ExitCode> {
    // SAFETY: nothing has been opened yet.
    unsafe { memprofile_core::descriptors::close_from(3) };
    detach()?;
    dup2_stderr(stdout())?;

    // It asks only for the link's end, so it reads nothing that the user's process wrote.
    let (link, patience) = (stdin(), Timespec::try_from(LONGEST_AFTER_STEP)?);
    let _ =
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&link, PollFlags::empty())], Some(&patience)));
    // The recorder's commands are in its group. Its id cannot have gone to another in the moment since its end.
    if let Some(group) = Pid::from_raw(args.group) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    if let Some(cgroup) = args.cgroup {
        for _ in 0..600 {
            if std::fs::remove_dir(&cgroup).is_ok() || !cgroup.exists() {
                break;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    Ok(ExitCode::SUCCESS)
}
