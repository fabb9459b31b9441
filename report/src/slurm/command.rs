//! Runs one of Slurm's commands against a deadline. Their text is stable where the C API is not.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::ffi::OsStr;
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

const MOST_OUTPUT: usize = 64 << 20;

/// The command's stdout, or why there is none.
pub fn output<S: AsRef<OsStr>>(program: &str, arguments: &[S], deadline: Instant) -> Result<Vec<u8>, String> {
    let mut command = Command::new(program);
    // Users set these to change what the commands list and how.
    for (name, _) in std::env::vars_os() {
        if ["SQUEUE_", "SACCT_", "SCONTROL_", "SLURM_TIME_FORMAT"]
            .iter()
            .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        {
            command.env_remove(name);
        }
    }
    let spawned =
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| format!("cannot run {program}: {error}"))?;
    let collected = collect(&mut child, deadline);
    if collected.is_err() {
        let _ = child.kill();
    }
    let status = child.wait().map_err(|error| format!("{program}: {error}"))?;
    let [stdout, stderr] = collected.map_err(|error| format!("{program} {error}"))?;
    if status.success() {
        return Ok(stdout);
    }
    let complaint = String::from_utf8_lossy(if stderr.is_empty() { &stdout } else { &stderr }).into_owned();
    Err(format!("{program} failed: {}", complaint.trim().lines().last().unwrap_or(&status.to_string())))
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
        assert_eq!(run("echo no >&2; exit 1", 60_000).unwrap_err(), "sh failed: no");
        assert_eq!(run("exec sleep 600", 10).unwrap_err(), "sh did not answer in time");
    }
}
