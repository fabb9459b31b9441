//! Whether a job that ran out is to run again, and with how much. The size is the advice's, held to these bounds.

use crate::advice::{Ceiling, Suggestion};
use crate::finding::Kind;
use crate::summary::{JobReport, NodeReport};
use memprofile_core::records::LimitHit;
use memprofile_core::units::Bytes;

/// The most that a retry may ask for on each node, and what says so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bound {
    pub bytes: Bytes,
    /// Follows "all that".
    pub source: &'static str,
}

/// Whether a user who asked for retries is owed one, or a word on why there is none.
pub fn is_due(job: &JobReport) -> bool {
    job.figures.ran_out() || !job.has_finished_its_work() && refusal(job).is_some()
}

/// What the next attempt would ask for, or why there is to be none. `restarts` is Slurm's count, which no job can reset.
pub fn wanted(job: &JobReport, restarts: u32, retries: u32) -> Result<Suggestion, String> {
    if let Some(why) = why_more_is_no_help(job) {
        return Err(why);
    }
    // A preemption or a node's failure is no retry. An attempt whose files are gone may have been one.
    let others = job.earlier_attempts.iter().filter(|attempt| !attempt.figures.ran_out()).count();
    match retries {
        0 => Err("this site allows no retries".into()),
        _ if restarts.saturating_sub(others as u32) < retries => {
            job.figures.suggestion().ok_or_else(|| "its limit is not known".into())
        }
        1 => Err("it has had the one retry that this site allows".into()),
        _ => Err(format!("it has had the {retries} retries that this site allows")),
    }
}

/// `wanted`, or as much of it as the bounds allow, if that is still more than the job had.
pub fn within(job: &JobReport, wanted: Suggestion, bounds: &[Bound]) -> Result<Suggestion, String> {
    let requests = job.nodes.iter().filter_map(|node| node.outcome.request);
    let had = requests.clone().map(|request| request.total()).max().ok_or("its request is not known")?;
    let count = requests.filter(|request| request.per == wanted.per).map(|request| request.count).max();
    let count = u64::from(count.unwrap_or(1).max(1));
    let bound = bounds.iter().min().filter(|bound| bound.bytes < wanted.each.times(count as f64));
    let each = bound.map_or(wanted.each, |bound| Bytes::mib((bound.bytes.0 >> 20) / count));
    let per_node = each.times(count as f64);
    if per_node > had {
        return Ok(Suggestion { each, per_node, ..wanted });
    }
    let source = match (bound, wanted.grounds.ceiling) {
        (Some(bound), _) => {
            return Err(format!("it had {had}, and {} is all that {}", bound.bytes, bound.source));
        }
        (_, Some(Ceiling::NodeSize)) => "a node offers here",
        (_, Some(Ceiling::MaxMemPerNode)) => "the site's MaxMemPerNode allows",
        (_, Some(Ceiling::MaxMemPerCpu)) => "the site's MaxMemPerCPU allows on a node",
        (_, None) => return Err(format!("nothing shows that it needs more than its {had}")),
    };
    Err(format!("it had {had}, which is all that {source}"))
}

/// A failure for lack of memory in which nothing is killed.
fn refusal(job: &JobReport) -> Option<Kind> {
    let all = [
        Kind::GpuOutOfMemory,
        Kind::JavaHeap,
        Kind::AddressSpaceLimit,
        Kind::AllocationRefused,
        Kind::TmpfsFull,
    ];
    job.diagnosis.iter().map(|finding| finding.kind).find(|kind| all.contains(kind))
}

fn why_more_is_no_help(job: &JobReport) -> Option<String> {
    match refusal(job) {
        Some(Kind::TmpfsFull) => return Some("a tmpfs was full, which more memory does not enlarge".into()),
        Some(kind) if !job.figures.ran_out() => {
            return Some(format!("it was not the job's limit that ran out (cause: {})", kind.word()));
        }
        _ => {}
    }
    // Later kills may only follow from the first.
    let kill = job.figures.oom_events.iter().find(|kill| !kill.collateral);
    let had_room = job
        .figures
        .peak_bytes
        .zip(job.figures.limit_bytes)
        .is_some_and(|(peak, limit)| peak < limit.times(0.9));
    match kill.and_then(|kill| kill.limit_hit) {
        Some(LimitHit::Node) if kill?.numa_nodes.is_some() => {
            Some("the NUMA nodes that it was bound to ran out, which more memory does not help".into())
        }
        Some(LimitHit::Node) => {
            had_room.then(|| "the node itself ran out, while the job was within its limit".into())
        }
        Some(LimitHit::Job) => None,
        Some(LimitHit::Step) | None => {
            // Without a kill, Slurm's polling ended all steps because of one.
            let is_at_fault = |part: &&NodeReport| match kill {
                Some(kill) => kill.step == part.details.header.step,
                None => part.figures.limit_bytes.is_some_and(|limit| part.figures.peak_bytes > Some(limit)),
            };
            job.parts().filter(is_at_fault).find_map(|part| {
                let header = &part.details.header;
                let (own, jobs) = header.step_request.zip(header.job_request)?;
                let option = format!("{}={}", own.per.option(), own.each_bytes.slurm_size());
                ((own.per, own.each_bytes) != (jobs.per, jobs.each_bytes)).then(|| {
                    format!(
                        "step {} ran out of its own {option}, which only the script can raise",
                        header.step
                    )
                })
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnosis::case::Case;
    use crate::summary::NodeSummary;
    use memprofile_core::records::{OomEvent, Per, Request};

    fn report(case: Case) -> JobReport {
        crate::diagnosis::report(vec![case.0], &|_| None)
    }

    fn killed(change: impl FnOnce(&mut NodeSummary)) -> JobReport {
        report(Case::holding(400, 400).exiting(137).with(|summary| {
            summary.totals.oom_kills = Some(1);
            summary.oom_events.push(OomEvent {
                node: "n1".into(),
                limit_hit: Some(LimitHit::Job),
                ..OomEvent::default()
            });
            change(summary)
        }))
    }

    fn next(job: &JobReport, most: u64) -> String {
        let bounds = [Bound { bytes: Bytes::mib(most), source: "it may" }];
        wanted(job, 0, 3).and_then(|it| within(job, it, &bounds)).map_or_else(|why| why, |it| it.option())
    }

    #[test]
    fn a_retry_asks_for_the_suggestion_or_the_bound_but_always_for_more() {
        let job = killed(|_| {});
        assert_eq!([9000, 450].map(|most| next(&job, most)), ["--mem=600M", "--mem=450M"]);
        assert_eq!(next(&job, 400), "it had 400 MiB, and 400 MiB is all that it may");
        assert!(next(&job, 100).starts_with("it had 400 MiB"));
    }

    #[test]
    fn a_bound_is_for_all_the_cpus_of_a_node() {
        let request = Request { per: Per::Cpu, each_bytes: Bytes::mib(100), count: 4, site_default: false };
        let job = killed(|summary| summary.header.job_request = Some(request));
        assert_eq!(next(&job, 503), "--mem-per-cpu=125M");
        assert!(next(&job, 403).starts_with("it had 400 MiB"));
    }

    #[test]
    fn only_attempts_that_are_known_to_have_ended_otherwise_are_not_counted() {
        let mut job = killed(|_| {});
        assert!(wanted(&job, 2, 2).unwrap_err().contains("2 retries"));
        job.add_earlier_attempts(vec![report(Case::holding(10, 400).exiting(143))]);
        assert!(wanted(&job, 2, 2).is_ok() && wanted(&job, 3, 2).is_err() && wanted(&job, 0, 0).is_err());
    }

    #[test]
    fn it_stops_where_more_memory_for_the_job_would_not_help() {
        let why = |change: fn(&mut NodeSummary)| next(&killed(change), 9000);
        let by_numa = why(|it| {
            (it.oom_events[0].limit_hit, it.oom_events[0].numa_nodes) =
                (Some(LimitHit::Node), Some("0".into()))
        });
        let by_node = why(|it| {
            (it.oom_events[0].limit_hit, it.totals.peak.bytes) = (Some(LimitHit::Node), Bytes::mib(50))
        });
        let by_step = why(|it| {
            it.oom_events[0].limit_hit = Some(LimitHit::Step);
            it.header.step_request =
                it.header.job_request.map(|job| Request { each_bytes: Bytes::mib(60), ..job });
        });
        let at_top = why(|it| it.evidence.get_or_insert_default().site.node_bytes = Some(Bytes::mib(400)));
        for (why, words) in
            [(by_numa, "NUMA"), (by_node, "node itself"), (by_step, "--mem=60M"), (at_top, "a node offers")]
        {
            assert!(why.contains(words), "{why}");
        }
    }

    #[test]
    fn a_refused_request_is_answered_and_another_failure_is_not() {
        let refused = report(
            Case::holding(10, 400).exiting(1).printing("Error: cannot allocate vector of size 745.1 Gb"),
        );
        assert!(is_due(&refused) && next(&refused, 9000).contains("allocation_refused"));
        assert!(!is_due(&report(Case::holding(10, 400).exiting(1))));
    }
}
