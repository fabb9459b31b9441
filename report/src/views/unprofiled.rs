//! What can still be said of a job that has no report: Slurm's own figures, and what they miss.

use super::content::Fact;
use super::verdict::{Tone, Verdict};
use super::words::{clip, duration};
use memprofile_core::records::EndReason;
use memprofile_core::units::Bytes;
use memprofile_slurm::accounting::{self, Accounted};

pub fn verdict(job: &Accounted, max_rss: Option<Bytes>) -> Verdict {
    let (tone, outcome) = match (accounting::end_reason(&job.state), job.exit_code) {
        (EndReason::Oom, _) => (Tone::RanOut, "ran out of memory"),
        (EndReason::Timeout, _) => (Tone::Doubtful, "timed out"),
        (EndReason::Cancelled, _) => (Tone::Doubtful, "was cancelled"),
        (EndReason::Exit, Some(0)) if job.signal.is_none() => (Tone::Calm, "finished"),
        _ => (Tone::Doubtful, "failed"),
    };
    let headline = format!(
        "Job {} ({}) {outcome} after {}. It has no report, so these are Slurm's figures.",
        clip(&job.id, 40),
        clip(&job.name, 40),
        duration(job.seconds)
    );
    let mut facts = vec![
        Fact::new("MaxRSS", max_rss.map_or("not recorded".to_owned(), |size| size.to_string()))
            .aside("of its largest task"),
    ];
    facts.extend(job.allocated.map(|all| {
        Fact::new("Limit", Bytes(all.0 / u64::from(job.nodes)).to_string()).aside("on each node")
    }));
    let caution = "Depending on the site, MaxRSS misses short peaks or counts page cache. It does not add up a node's tasks, \
        and Slurm may not notice a kill. To size the job, submit it with --mem-profile=1s.";
    Verdict { tone, headline, facts, cautions: vec![caution.to_owned()] }
}
