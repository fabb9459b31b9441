//! Whether a job that ran out is to run again, and with how much. The size is the advice's, held to these bounds.

use crate::advice::Suggestion;
use crate::finding::Kind;
use crate::summary::{Figures, JobReport, NodeReport};
use memprofile_core::records::{LimitHit, Per};
use memprofile_core::seen::Seen;
use memprofile_core::units::{Bytes, StepId};

/// The most that a retry may ask for on each node, and what says so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bound {
    pub bytes: Bytes,
    /// Follows "all that".
    pub source: &'static str,
}

/// Whether a user who asked for retries is owed one, or a word on why there is none.
pub fn is_due(job: &JobReport) -> bool {
    let has_failed = match job.kills() {
        Seen::All(_) => !job.has_finished_its_work(),
        // A job that was not seen to finish may still have finished, and must not run twice.
        Seen::AtLeast(_) | Seen::Nothing => job.figures.exit_code > Some(0) || job.has_a_failed_step(),
    };
    job.figures.ran_out() || has_failed && refusal(job).is_some()
}

/// What the next attempt would ask for, or why there is to be none.
pub fn wanted(job: &JobReport) -> Result<Suggestion, String> {
    match why_more_is_no_help(job) {
        Some(why) => Err(why),
        None => job.figures.suggestion.ok_or_else(|| "its limit is not known".into()),
    }
}

/// `restarts` is Slurm's count, and `retries` the site's bound.
pub fn check_count(job: &JobReport, restarts: u32, retries: u32) -> Result<(), String> {
    // A preemption or a node's failure is no retry. An attempt whose files are gone may have been one.
    let others =
        job.earlier_attempts.iter().filter(|attempt| !attempt.figures.ran_out() && attempt.retry.is_none());
    match retries {
        0 => Err("this site allows no retries".into()),
        _ if restarts.saturating_sub(others.count() as u32) < retries => Ok(()),
        1 => Err("it has had the one retry that this site allows".into()),
        _ => Err(format!("it has had the {retries} retries that this site allows")),
    }
}

/// Whether `memprofile retry` would run the job again.
pub fn is_on_offer(job: &JobReport) -> bool {
    let has_script = job.steps.iter().any(|step| step.step == StepId::Batch);
    let may_help = || wanted(job).and_then(|next| within(job, next, &[])).is_ok();
    has_script
        && job.component.is_none()
        && !job.figures.running
        && !job.runs_again()
        && is_due(job)
        && may_help()
}

impl JobReport {
    /// Whether a retry has put it back into the queue.
    pub fn runs_again(&self) -> bool {
        self.retry.as_ref().is_some_and(|retry| retry.requeued || retry.submitted_as.is_some())
    }
}

/// `wanted`, or as much of it as the bounds allow, if that is still more than the job had.
pub fn within(job: &JobReport, wanted: Suggestion, bounds: &[Bound]) -> Result<Suggestion, String> {
    let requests = job
        .nodes
        .iter()
        .filter_map(|node| node.outcome.request)
        .chain(job.request.filter(|_| job.nodes.is_empty()));
    let had = requests.clone().map(|request| request.total()).max().ok_or("its request is not known")?;
    let count = requests.filter(|request| request.per == wanted.per).map(|request| request.count).max();
    let count = u64::from(count.unwrap_or(1).max(1));
    let bound = bounds.iter().min().filter(|bound| bound.bytes < wanted.each.times(count as f64));
    let each = bound.map_or(wanted.each, |bound| Bytes::mib((bound.bytes.0 >> 20) / count));
    let per_node = each.times(count as f64);
    if per_node > had {
        let tasks = job.tasks.filter(|_| wanted.per == Per::Node);
        let cpus_per_task = tasks.and_then(|tasks| tasks.cpus_for(per_node, job.site()));
        return Ok(Suggestion { each, per_node, cpus_per_task, ..wanted });
    }
    Err(match (bound, wanted.grounds.ceiling) {
        (Some(bound), _) => format!("it had {had}, and {} is all that {}", bound.bytes, bound.source),
        (_, Some(ceiling)) => format!("it had {had}, which is all that {}", ceiling.source()),
        (_, None) => format!("nothing shows that it needs more than its {had}"),
    })
}

/// A failure for lack of memory in which nothing is killed.
fn refusal(job: &JobReport) -> Option<Kind> {
    let all = [
        Kind::GpuOutOfMemory,
        Kind::JavaHeap,
        Kind::AddressSpaceLimit,
        Kind::AllocationRefused,
        Kind::TmpfsFull,
        Kind::StackLimit,
        Kind::MapCountLimit,
        Kind::OwnBudget,
    ];
    job.diagnosis.iter().map(|finding| finding.kind).find(|kind| all.contains(kind))
}

fn why_more_is_no_help(job: &JobReport) -> Option<String> {
    match refusal(job) {
        Some(Kind::TmpfsFull) => return Some("a tmpfs was full, which more memory does not enlarge".into()),
        Some(Kind::JavaHeap) if crate::diagnosis::heap_follows_limit(job) => return None,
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
        // Where a step's limit is as high as its job's, the kernel names the job's.
        Some(LimitHit::Job | LimitHit::Step) | None => {
            let part = job.step_that_ran_out_of_its_own()?;
            let header = &part.details.header;
            Some(format!(
                "step {} ran out of its own {}, which only the script can raise",
                header.step,
                header.step_request?.option()
            ))
        }
    }
}

impl JobReport {
    /// The step whose own request was too small, so that more for the job alone would not help.
    pub fn step_that_ran_out_of_its_own(&self) -> Option<&NodeReport> {
        let kill = self.figures.oom_events.iter().find(|kill| !kill.collateral);
        self.parts().filter(|part| part.has_own_request()).find(|part| {
            let Figures { peak_bytes, limit_bytes, stopped_at_warning, .. } = part.figures;
            let is_full = limit_bytes.is_some_and(|limit| peak_bytes > Some(limit.times(0.8)));
            match kill {
                Some(kill) if kill.step != part.details.header.step => false,
                Some(kill) => {
                    kill.limit_hit != Some(LimitHit::Node)
                        && (is_full || kill.limit_hit != Some(LimitHit::Job))
                }
                // Slurm's polling ends all steps because of one.
                None => stopped_at_warning && is_full || limit_bytes.is_some() && peak_bytes > limit_bytes,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnosis::case::Case;
    use crate::summary::NodeSummary;
    use memprofile_core::records::{OomEvent, Request};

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
        wanted(job).and_then(|it| within(job, it, &bounds)).map_or_else(|why| why, |it| it.option())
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
        assert!(check_count(&job, 2, 2).unwrap_err().contains("2 retries"));
        job.add_earlier_attempts(vec![report(Case::holding(10, 400).exiting(143))]);
        assert!(
            check_count(&job, 2, 2).is_ok()
                && check_count(&job, 3, 2).is_err()
                && check_count(&job, 0, 0).is_err()
        );
    }

    #[test]
    fn it_stops_where_more_memory_for_the_job_would_not_help() {
        let why = |change: fn(&mut NodeSummary)| next(&killed(change), 9000);
        let by_numa = why(|it| {
            it.oom_events[0].limit_hit = Some(LimitHit::Node);
            it.oom_events[0].numa_nodes = Some("0".into());
        });
        let by_node = why(|it| {
            it.oom_events[0].limit_hit = Some(LimitHit::Node);
            it.totals.peak.bytes = Bytes::mib(50);
        });
        let by_step = why(|it| {
            it.oom_events[0].limit_hit = Some(LimitHit::Step);
            it.oom_events[0].step = it.header.step;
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
    fn a_step_that_is_fixed_at_its_jobs_size_is_not_retried() {
        let job = killed(|it| {
            it.oom_events[0].step = it.header.step;
            it.header.step_request = it.header.job_request;
            it.header.asked.is_step_fixed = true;
        });
        assert!(next(&job, 9000).contains("its own --mem=400M"));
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
