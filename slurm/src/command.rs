//! Runs one of Slurm's commands against a deadline. Their text is stable where the C API is not.

use crate::{Failure, Outcome, Refusal};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::time::Instant;
use subprocess::{Exec, Redirection};

const MOST_OUTPUT: usize = 64 << 20;

/// A client says this, with `-v`, each time that `rl_enable` sends it to sleep.
const RATE_LIMITED: &str = "RPC rate limited";

/// Users set the variables that begin like this to change what the commands list, and how.
const USERS_SETTINGS: [&str; 5] = ["SQUEUE_", "SACCT_", "SCONTROL_", "SCANCEL_", "SLURM_TIME_FORMAT"];

pub fn text<S: AsRef<OsStr>>(program: &str, arguments: &[S], deadline: Instant) -> Outcome<String> {
    Ok(String::from_utf8_lossy(&output(program, arguments, deadline)?).into_owned())
}

/// The command's stdout, or why there is none.
pub fn output<S: AsRef<OsStr>>(program: &str, arguments: &[S], deadline: Instant) -> Outcome<Vec<u8>> {
    let mut command = Exec::cmd(program).args(arguments.iter().map(AsRef::as_ref));
    for (name, _) in std::env::vars_os() {
        if USERS_SETTINGS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command = command.env_remove(name);
        }
    }
    let command = command.stdin(Redirection::Null).stdout(Redirection::Pipe).stderr(Redirection::Pipe);
    let mut child =
        command.start().map_err(|why| Failure::refused(format!("cannot run {program}: {why}")))?;

    let (mut stdout, mut stderr) = (Vec::new(), Complaints::default());
    let patience = deadline.saturating_duration_since(Instant::now());
    let read = child.communicate().and_then(|pipes| {
        pipes.limit_time(patience).limit_size(MOST_OUTPUT).read_to(&mut stdout, &mut stderr)
    });
    let is_too_long = stdout.len() + stderr.0.len() >= MOST_OUTPUT;
    if read.is_err() || is_too_long {
        let _ = child.kill();
    }
    match read.and(child.wait()) {
        Err(why) if why.kind() == io::ErrorKind::QuotaExceeded => Err(Failure::Refused(
            Refusal::RateLimited,
            format!("{program} was held back by Slurm's rate limit"),
        )),
        Err(_) => Err(Failure::Unknown(format!("{program} did not answer in time"))),
        Ok(_) if is_too_long => Err(Failure::Unknown(format!("{program} printed too much"))),
        Ok(status) if status.success() => Ok(stdout),
        Ok(status) if status.signal().is_some() => {
            Err(Failure::Unknown(format!("{program} was ended by a signal")))
        }
        Ok(status) => {
            let said = if stderr.0.is_empty() { String::from_utf8_lossy(&stdout) } else { stderr.0.into() };
            Err(Failure::of_complaint(program, said.trim().lines().last().unwrap_or(&status.to_string())))
        }
    }
}

/// A command's stderr, which stops the reading when the command goes to sleep under the rate limit.
#[derive(Default)]
struct Complaints(String);

impl Write for Complaints {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += &String::from_utf8_lossy(bytes);
        let is_asleep = self.0.lines().next_back().is_some_and(|line| line.contains(RATE_LIMITED));
        if is_asleep { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
        assert_eq!(run("echo no >&2; exit 1", 60_000), Err(Failure::refused("sh failed: no")));
        assert_eq!(run("exec sleep 600", 10), Err(Failure::Unknown("sh did not answer in time".into())));
        assert_eq!(run("kill $$", 60_000), Err(Failure::Unknown("sh was ended by a signal".into())));
        let limited = run("echo RPC rate limited 1 time >&2; exec sleep 600", 60_000);
        assert!(limited.unwrap_err().is(Refusal::RateLimited));
    }
}
