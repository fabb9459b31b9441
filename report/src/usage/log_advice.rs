//! The suggestion for a line of the site's log that has none of its own, as those of release 0.1 do not.

use crate::advice::{self, Outcome, Shortage};
use crate::summary::NOISE;
use memprofile_core::records::site_log::LogLine;
use memprofile_core::records::{Per, Request};
use memprofile_core::seen::Seen;
use memprofile_core::units::{Bytes, StepId};

/// Per node.
pub fn suggest(line: &LogLine) -> Option<Bytes> {
    // Only a batch step's limit shows what share of a request the site grants.
    let whole = line.requested_bytes.filter(|size| *size > Bytes::ZERO && line.step == StepId::Batch);
    let of_job = line.job_peak_bytes.filter(|job| line.peak_bytes.is_none_or(|step| *job > step + NOISE));
    let outcome = Outcome {
        peak: Seen::new(of_job.or(line.peak_bytes), line.exit_code == Some(0) && line.oom_kills == Some(0)),
        request: whole.map(|each_bytes| Request {
            per: Per::Node,
            each_bytes,
            count: 1,
            site_default: false,
        }),
        limit: line.limit_bytes,
        shortages: Vec::from_iter((line.oom_kills > Some(0)).then(Shortage::default)),
        ..Outcome::default()
    };
    Some(advice::suggest(&outcome)?.per_node)
}
