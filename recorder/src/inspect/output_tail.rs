//! The last lines of the job's output file, which tell where a program in any language was.

use memprofile_core::text::{from_bytes, shorten};
use memprofile_core::units::Pid;
use memprofile_report::store::open_regular;
use std::os::unix::fs::FileExt;
use std::path::Path;

const BYTES_READ: u64 = 4096;
const LINES: usize = 4;
const LONGEST_LINE: usize = 300;

pub fn read(path: &Path, victim: Option<Pid>) -> Option<String> {
    let file = open_regular(path).ok()?;
    let from = file.metadata().ok()?.len().saturating_sub(BYTES_READ);
    let mut bytes = [0; BYTES_READ as usize];
    let length = file.read_at(&mut bytes, from).ok()?;
    last_lines(&from_bytes(&bytes[..length]), victim)
}

fn last_lines(text: &str, victim: Option<Pid>) -> Option<String> {
    // A progress bar ends its lines with a carriage return.
    let is_the_jobs = |line: &&str| !line.trim().is_empty() && !line.starts_with("memprofile:");
    let mut lines: Vec<&str> = text.split(['\n', '\r']).filter(is_the_jobs).collect();
    // The shell may have reported the kill, and gone on, before the file was read.
    let obituary = victim.map(|pid| format!(" {pid} Killed"));
    let is_obituary =
        |line: &&str| obituary.as_ref().is_some_and(|obituary| line.contains(obituary) || *line == "Killed");
    lines.truncate(lines.iter().rposition(is_obituary).unwrap_or(lines.len()));
    let last = lines[lines.len().saturating_sub(LINES)..].iter().map(|line| shorten(line, LONGEST_LINE));
    last.reduce(|text, line| format!("{text}\n{line}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_lines_and_what_followed_the_kill_are_left_out() {
        let text = "loading\nmemprofile: warning\n 10%\r 20%\njob.sh: line 3:   41 Killed   hog\nDone\n";
        assert_eq!(last_lines(text, Some(Pid(41))).unwrap(), "loading\n 10%\n 20%");
        assert!(last_lines(text, None).unwrap().ends_with("Done"));
    }
}
