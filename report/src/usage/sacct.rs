//! Jobs from sacct, with the figures from their comments.
//!
//! sacct quotes nothing, and a user may put any text, newlines included, in an account, a name or a comment. So the
//! delimiter is random and those three fields come last: then only a record's first line has many delimiters.

use super::job::{Identity, Job, Mib, Names, small_count};
use super::ledger::Ledger;
use super::lines::{LONGEST_RECORD, Lines, Skipped};
use super::window::{Window, format_time};
use crate::advice::{self, Outcome, Shortage};
use crate::comment::Token;
use crate::output;
use anyhow::{Context, Result, bail, ensure};
use memchr::memmem::Finder;
use memprofile_core::text;
use memprofile_core::units::Bytes;
use std::hash::{BuildHasher, RandomState};
use std::process::{Command, Stdio};

/// The command whose output `usage --sacct` reads. No job's name can imitate a random delimiter.
const SAVE_SACCT: &str = include_str!("save-sacct.txt");

const FIELDS: [&str; 9] =
    ["JobIDRaw", "User", "State", "ElapsedRaw", "NNodes", "AllocTRES", "Account", "JobName", "Comment"];
const SLURMS_OWN_FIELDS: usize = 6;
const SHORTEST_SAFE_DELIMITER: usize = 8;

/// The database gets a job's comment when the job ends.
const UNFINISHED: [&str; 3] = ["PENDING", "RUNNING", "SUSPENDED"];

pub fn query(window: &Window, all_users: bool, ledger: &mut Ledger, skipped: &mut Skipped) -> Result<()> {
    let mut sacct = Command::new("sacct")
        .args(["--allocations", "--parsable2"])
        .arg(format!("--delimiter=|{:016x}|", RandomState::new().hash_one(())))
        .arg(format!("--format={}", FIELDS.join(",")))
        .args(window.since.iter().map(|time| format!("--starttime={}", format_time(time))))
        .args(window.until.iter().map(|time| format!("--endtime={}", format_time(time))))
        .args(all_users.then_some("--allusers"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot run sacct (without it, name a file with --sacct or --log)")?;
    let stdout = sacct.stdout.take().context("sacct has no output")?;
    // Reading closes the pipe however it ends, so sacct cannot block on it.
    let outcome = read(Lines::new("sacct's output", stdout), ledger, skipped);
    let status = sacct.wait()?;
    ensure!(status.success() || (outcome.is_err() && status.code().is_none()), "sacct failed ({status})");
    outcome
}

pub fn read(mut lines: Lines, ledger: &mut Ledger, skipped: &mut Skipped) -> Result<()> {
    let delimiter = read_header(&mut lines)?;
    let finder = Finder::new(&delimiter);
    let begins_record = |line: &[u8]| finder.find_iter(line).nth(SLURMS_OWN_FIELDS - 1).is_some();
    let (mut record, mut line) = (Vec::new(), Vec::new());
    let mut more = lines.read(&mut line)?;
    while more {
        std::mem::swap(&mut record, &mut line);
        let first_line = lines.number();
        loop {
            more = lines.read(&mut line)?;
            if !more || begins_record(&line) {
                break;
            } else if record.len() < LONGEST_RECORD {
                record.extend_from_slice(&line);
            }
        }
        match split(&record, &finder).and_then(|fields| parse(fields, &mut ledger.names)) {
            Ok(Some(job)) => ledger.add(&job),
            Ok(None) => {}
            Err(reason) => skipped.add(lines.source(), first_line, reason),
        }
    }
    Ok(())
}

/// The delimiter, which is whatever stands between the names of the fields.
fn read_header(lines: &mut Lines) -> Result<String> {
    let mut line = Vec::new();
    lines.read(&mut line)?;
    let header = String::from_utf8_lossy(line.trim_ascii_end());
    let delimiter = header.strip_prefix(FIELDS[0]).and_then(|rest| Some(rest.split_once(FIELDS[1])?.0));
    let Some(delimiter) = delimiter.filter(|found| !found.is_empty() && FIELDS.join(found) == header) else {
        bail!("{} does not begin with the header that this command prints:\n{SAVE_SACCT}", lines.source());
    };
    if delimiter.len() < SHORTEST_SAFE_DELIMITER {
        output::warn(&format!(
            "warning: with {delimiter:?} as the delimiter, a job's name can pass for other jobs; see --help"
        ));
    }
    Ok(delimiter.to_owned())
}

/// The comment takes all that is left, so its figures survive a name that holds the delimiter.
fn split<'a>(record: &'a [u8], delimiter: &Finder) -> Result<[&'a [u8]; FIELDS.len()], &'static str> {
    let mut rest = record.strip_suffix(b"\n").ok_or("it is cut short")?;
    let mut fields = [rest; FIELDS.len()];
    for field in &mut fields[..FIELDS.len() - 1] {
        let end = delimiter.find(rest).ok_or("it has too few fields")?;
        (*field, rest) = (&rest[..end], &rest[end + delimiter.needle().len()..]);
    }
    fields[FIELDS.len() - 1] = rest;
    Ok(fields)
}

/// `None` for a step, and for a job that has not ended or never ran.
fn parse(fields: [&[u8]; FIELDS.len()], names: &mut Names) -> Result<Option<Job>, &'static str> {
    let [id, user, state, elapsed, nodes, resources, account, name, comment] = fields;
    let [id, state, elapsed, nodes, resources, comment] =
        [id, state, elapsed, nodes, resources, comment].map(String::from_utf8_lossy);
    let (job_id, step) = id.split_once('.').map_or((&*id, None), |(job, step)| (job, Some(step)));
    job_id.parse::<u64>().map_err(|_| "JobIDRaw is not a number")?;
    if step.is_some() || UNFINISHED.contains(&&*state) || resources.is_empty() {
        return Ok(None);
    }
    let seconds: u32 = elapsed.parse().map_err(|_| "ElapsedRaw is not a number")?;
    let nodes = nodes.parse::<u32>().map_err(|_| "NNodes is not a number")?.max(1);
    let allocated = match resources.split(',').find_map(|resource| resource.strip_prefix("mem=")) {
        Some(size) => Bytes::from_slurm_size(size).ok_or("mem in AllocTRES is not a size")?,
        None => Bytes::ZERO,
    };

    let token = Token::find(&comment).unwrap_or_default();
    let mut add = |name: &[u8]| names.add(&text::from_bytes(name));
    let mut job = Job {
        identity: Identity { user: add(user), account: add(account), name: add(name) },
        nodes,
        seconds: seconds.into(),
        request: (allocated > Bytes::ZERO)
            .then(|| Bytes(allocated.0 / u64::from(nodes)))
            .or(token.limit)
            .map(Mib::new),
        peak: token.peak.map(Mib::new),
        suggestion: None,
        oom_kills: token.oom_kills.map(small_count),
        ending_shows_oom: state == "OUT_OF_MEMORY",
    };
    // The job's own suggestion knew more, such as how fast memory grew before a kill.
    job.suggestion = token.suggestion.or_else(|| suggest(&job)).map(Mib::new);
    Ok(Some(job))
}

fn suggest(job: &Job) -> Option<Bytes> {
    let outcome = Outcome {
        peak: job.peak.map(Mib::bytes),
        limit: job.request.map(Mib::bytes),
        shortages: Vec::from_iter(job.ran_out().then(Shortage::default)),
        ..Outcome::default()
    };
    // A job that was not profiled gets none.
    outcome.peak.and(advice::suggest(&outcome)).map(|suggestion| suggestion.per_node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_documented_command_asks_for_the_fields_that_are_read() {
        assert!(SAVE_SACCT.contains(&FIELDS.join(",")));
        assert!(include_str!("../../../docs/usage.md").contains(&FIELDS.join(",")));
    }
}
