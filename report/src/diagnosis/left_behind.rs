//! Files in /dev/shm and System V segments stay, and count against the limit, after their process has gone.

use super::phrases;
use super::ruling::Ruling;
use crate::finding::Kind;
use crate::summary::{JobReport, NodeReport};
use memprofile_core::records::Leftover;
use memprofile_core::text::shell_word;
use memprofile_core::units::Bytes;
use std::collections::HashMap;

const SMALLEST: Bytes = Bytes::mib(8);

pub fn rule(job: &JobReport) -> Option<Ruling> {
    at_kill(job).or_else(|| at_end(job))
}

fn at_kill(job: &JobReport) -> Option<Ruling> {
    let part = job.main_part()?;
    let (kill, evidence) = (part.details.oom_events.first()?, part.details.evidence.as_ref()?);
    let (left, bytes) = of_the_job(part, &evidence.left_at_kill, Some(kill.kinds.shared_bytes))?;
    let limit = kill.limit_bytes.or(part.figures.limit_bytes).filter(|limit| bytes >= limit.times(0.2))?;
    let text = format!(
        "At the kill, {bytes} of the {limit} lay in {}, which no process gives back by ending.",
        named(&left)
    );
    Some(Ruling::finding(
        Kind::LeftBehind,
        text,
        format!("Remove it as soon as it has served: {}.", removal(left[0])),
    ))
}

/// Only a node's last step tells: a script may clean up after its steps.
fn at_end(job: &JobReport) -> Option<Ruling> {
    let mut last: HashMap<&str, &NodeReport> = HashMap::new();
    for part in job.parts().filter(|_| job.figures.complete) {
        let known = last.entry(&part.node).or_insert(part);
        if part.details.ended() > known.details.ended() {
            *known = part;
        }
    }
    let on_nodes = last.into_values().filter_map(|part| {
        let found = &part.details.evidence.as_ref()?.left_at_end;
        of_the_job(part, found, part.details.totals.last_shared_bytes)
            .map(|(left, bytes)| (part, left, bytes))
    });
    let (part, left, bytes) = on_nodes.max_by_key(|(part, _, bytes)| (*bytes, &part.node))?;
    let text = format!(
        "The job left {bytes} behind{} in {}. That stays in the node's memory until it is removed.",
        phrases::on_node(job, part),
        named(&left)
    );
    Some(Ruling::finding(
        Kind::LeftBehind,
        text,
        format!("Remove it before the job ends: {}.", removal(left[0])),
    ))
}

/// The user's other jobs on the node leave things too. `charged` is the shared memory that this job's cgroup held.
fn of_the_job<'a>(
    part: &NodeReport,
    found: &'a [Leftover],
    charged: Option<Bytes>,
) -> Option<(Vec<&'a Leftover>, Bytes)> {
    let commands = || {
        part.details.processes.iter().filter_map(|it| it.command.as_ref()).chain(&part.details.header.command)
    };
    let is_named =
        |left: &Leftover| left.path.as_ref().is_some_and(|path| commands().any(|it| it.contains(path)));
    let total = |left: &[&Leftover]| left.iter().map(|it| it.bytes).sum::<Bytes>();
    let matches = |bytes: Bytes| {
        charged.is_some_and(|charged| bytes.distance(charged) <= charged.times(0.05) + Bytes::mib(2))
    };
    let all: Vec<&Leftover> = found.iter().collect();
    let own: Vec<&Leftover> = found.iter().filter(|left| left.is_own || is_named(left)).collect();
    let alone: Vec<&Leftover> = found.iter().filter(|left| matches(left.bytes)).collect();
    let left = match () {
        () if matches(total(&all)) => all,
        () if own.is_empty() && alone.len() == 1 => alone,
        () => own,
    };
    let bytes = total(&left).min(charged.unwrap_or(Bytes(u64::MAX)));
    (bytes >= SMALLEST).then_some((left, bytes))
}

fn named(left: &[&Leftover]) -> String {
    let largest = match (&left[0].path, left[0].segment) {
        (Some(path), _) => phrases::path(path),
        (None, id) => format!("System V shared memory segment {}", id.unwrap_or_default()),
    };
    if left.len() > 1 { format!("{largest} and {} more", left.len() - 1) } else { largest }
}

fn removal(left: &Leftover) -> String {
    match &left.path {
        Some(path) if path.len() <= 100 => format!("rm -r {}", shell_word(path)),
        Some(_) => "rm -r".to_owned(),
        None => "ipcrm -m ID, or shmctl(IPC_RMID) in the program".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;

    fn file(name: &str, mib: u64) -> Leftover {
        Leftover { path: Some(format!("/dev/shm/{name}")), bytes: Bytes::mib(mib), ..Leftover::default() }
    }

    fn leaving(left: &[Leftover], charged: Option<u64>) -> Case {
        let case = Case::holding(200, 300).seeing(|it| it.left_at_end = left.to_vec());
        case.with(|it| it.totals.last_shared_bytes = charged.map(Bytes::mib))
    }

    #[test]
    fn what_was_left_and_how_much_is_told() {
        leaving(&[file("other", 300), file("a b", 80)], Some(80))
            .assert_finds(Kind::LeftBehind, &["80 MiB", "rm -r '/dev/shm/a b'"]);
        let segment = Leftover { segment: Some(3), bytes: Bytes::mib(120), is_own: true, path: None };
        leaving(&[segment], None).assert_finds(Kind::LeftBehind, &["120 MiB", "segment 3", "ipcrm"]);
    }

    #[test]
    fn what_took_a_killed_processs_room_is_told_even_if_it_was_removed_later() {
        let case = leaving(&[], Some(0)).killing(5).seeing(|it| it.left_at_kill = vec![file("index", 200)]);
        case.with(|it| it.oom_events[0].kinds.shared_bytes = Bytes::mib(200))
            .assert_finds(Kind::LeftBehind, &["200 MiB of the 300 MiB", "/dev/shm/index"]);
    }

    #[test]
    fn another_jobs_files_and_small_ones_are_not_blamed_on_it() {
        leaving(&[file("other", 80)], Some(0)).assert_finds_nothing();
        leaving(&[file("other", 80)], None).assert_finds_nothing();
        leaving(&[file("lock", 2)], Some(2)).assert_finds_nothing();
        leaving(&[], Some(80)).assert_finds_nothing();
    }
}
