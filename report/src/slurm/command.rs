//! Runs one of Slurm's commands against a deadline. Their text is stable where the C API is not.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::ffi::OsStr;
use std::fmt;
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

const MOST_OUTPUT: usize = 64 << 20;

/// A client says this, with `-v`, each time that `rl_enable` sends it to sleep.
const RATE_LIMITED: &str = "RPC rate limited";

/// Slurm's commands exit 1 whatever went wrong. These of their complaints mean that no answer came.
const UNANSWERED: [&str; 4] =
    ["Unable to contact", "timed out", "Zero Bytes were transmitted", "Connection refused"];
const UNKNOWN_JOB: &str = "Invalid job id";
const UNCHANGEABLE_JOB: [&str; 2] = ["scrontab jobs", "has already finished"];

#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub failure: Failure,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    NotRun,
    /// The request may or may not have been carried out.
    Silence,
    /// It has not been, and may be made again.
    RateLimited,
    UnknownJob,
    /// The job has ended, or is one of scrontab's.
    UnchangeableJob,
    Refused,
}

impl Error {
    pub fn new(failure: Failure, text: impl Into<String>) -> Self {
        Self { failure, text: text.into() }
    }

    fn from_complaint(program: &str, complaint: &str) -> Self {
        let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| complaint.contains(phrase));
        let failure = if has_any(&UNANSWERED) {
            Failure::Silence
        } else if has_any(&[UNKNOWN_JOB]) {
            Failure::UnknownJob
        } else if has_any(&UNCHANGEABLE_JOB) {
            Failure::UnchangeableJob
        } else {
            Failure::Refused
        };
        Self::new(failure, format!("{program} failed: {complaint}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Error {}

pub fn text<S: AsRef<OsStr>>(program: &str, arguments: &[S], deadline: Instant) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&output(program, arguments, deadline)?).into_owned())
}

/// The command's stdout, or why there is none.
pub fn output<S: AsRef<OsStr>>(program: &str, arguments: &[S], deadline: Instant) -> Result<Vec<u8>, Error> {
    let mut command = Command::new(program);
    // Users set these to change what the commands list and how.
    for (name, _) in std::env::vars_os() {
        if ["SQUEUE_", "SACCT_", "SCONTROL_", "SCANCEL_", "SLURM_TIME_FORMAT"]
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        {
            command.env_remove(name);
        }
    }
    let spawned =
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let not_run = |error| Error::new(Failure::NotRun, format!("cannot run {program}: {error}"));
    let mut child = spawned.map_err(not_run)?;
    let collected = collect(&mut child, deadline);
    if collected.is_err() {
        let _ = child.kill();
    }
    let status = child.wait().map_err(not_run)?;
    let [stdout, stderr] = collected.map_err(|error| {
        let is_limited = error.kind() == io::ErrorKind::QuotaExceeded;
        Error::new(
            if is_limited { Failure::RateLimited } else { Failure::Silence },
            format!("{program} {error}"),
        )
    })?;
    if status.success() {
        return Ok(stdout);
    }
    let complaint = String::from_utf8_lossy(if stderr.is_empty() { &stdout } else { &stderr }).into_owned();
    Err(Error::from_complaint(program, complaint.trim().lines().last().unwrap_or(&status.to_string())))
}

fn collect(child: &mut Child, deadline: Instant) -> io::Result<[Vec<u8>; 2]> {
    let as_file = |pipe: std::os::fd::OwnedFd| std::fs::File::from(pipe);
    let mut pipes = [
        child.stdout.take().map(|pipe| as_file(pipe.into())),
        child.stderr.take().map(|pipe| as_file(pipe.into())),
    ];
    let mut outputs = [Vec::new(), Vec::new()];
    let mut buffer = [0; 8192];
    while pipes.iter().any(Option::is_some) {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))
            .map_err(io::Error::other)?;
        let mut waits: Vec<PollFd> =
            pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        if rustix::io::retry_on_intr(|| poll(&mut waits, Some(&left)))? == 0 {
            return Err(io::Error::other("did not answer in time"));
        }
        let ready: Vec<bool> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
        let open = pipes.iter_mut().zip(&mut outputs).filter(|(pipe, _)| pipe.is_some());
        for ((pipe, output), _) in open.zip(ready).filter(|(_, ready)| *ready) {
            match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
                0 => *pipe = None,
                _ if output.len() > MOST_OUTPUT => return Err(io::Error::other("printed too much")),
                length => output.extend_from_slice(&buffer[..length]),
            }
        }
        if String::from_utf8_lossy(&outputs[1]).contains(RATE_LIMITED) {
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, "was held back by Slurm's rate limit"));
        }
    }
    Ok(outputs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_command_gives_its_output_or_its_complaint_or_is_ended() {
        let run =
            |script, millis| output("sh", &["-c", script], Instant::now() + Duration::from_millis(millis));
        assert_eq!(run("echo yes", 60_000).unwrap(), b"yes\n");
        assert_eq!(run("echo no >&2; exit 1", 60_000), Err(Error::new(Failure::Refused, "sh failed: no")));
        assert_eq!(run("exec sleep 600", 10), Err(Error::new(Failure::Silence, "sh did not answer in time")));
        let limited = run("echo RPC rate limited 1 time >&2; exec sleep 600", 60_000);
        assert_eq!(limited.unwrap_err().failure, Failure::RateLimited);
    }
}
