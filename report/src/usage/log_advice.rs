//! The suggestion for a line of the site's log, from the figures that the job's own report went by.

use crate::advice::{self, Basis, Need, Outcome, Shortage};
use crate::slurm::conf::Conf;
use crate::slurm::site;
use crate::summary::NOISE;
use memprofile_core::records::site_log::LogLine;
use memprofile_core::records::{Header, Per, Request, Site};
use memprofile_core::units::{Bytes, StepId};
use std::cell::OnceCell;
use std::collections::HashMap;

#[derive(Default)]
pub struct Adviser {
    conf: OnceCell<Option<Conf>>,
    /// By partition and node.
    sites: HashMap<(String, String), Site>,
}

impl Adviser {
    /// Per node.
    pub fn suggest(&mut self, line: &LogLine) -> Option<Bytes> {
        let outcome = outcome(line);
        let unbounded = advice::suggest(&outcome)?.per_node;
        // Only a request that is raised can meet one of the site's ceilings.
        let site = match Some(unbounded) > line.requested_bytes {
            true => self.site(line),
            false => None,
        };
        site.map_or(Some(unbounded), |site| Some(advice::suggest(&Outcome { site, ..outcome })?.per_node))
    }

    /// Known where the log is read on its own cluster.
    fn site(&mut self, line: &LogLine) -> Option<Site> {
        let partition = line.partition.as_ref()?;
        let conf = self.conf.get_or_init(Conf::find).as_ref()?;
        if !conf.get("clustername")?.eq_ignore_ascii_case(line.cluster.as_ref()?) {
            return None;
        }
        let header = Header { node: line.node.clone(), ..Header::default() };
        let known = self.sites.entry((partition.clone(), line.node.clone()));
        Some(*known.or_insert_with(|| site::of_job(conf, Some(partition), &header)))
    }
}

fn outcome(line: &LogLine) -> Outcome {
    // In release 0.1's lines, only a batch step's limit shows what share of a request the site grants.
    let whole = line.requested_bytes.filter(|size| *size > Bytes::ZERO && line.step == StepId::Batch);
    let whole = whole.map(|each_bytes| Request { per: Per::Node, each_bytes, count: 1, site_default: false });
    let growth_per_second = line.kill_growth_bytes_per_second.unwrap_or_default();
    let shortage = Shortage { limit: line.limit_bytes, growth_per_second };
    // A step that is only ended with its script has not failed. Without a script, its recorder tells.
    let was_ended =
        matches!(line.exit_code, Some(137 | 143)) && line.step != StepId::Batch && line.request.is_some();
    let is_unfinished = line.keeps_request || line.exit_code != Some(0) && !was_ended;
    let of_job = line.job_peak_bytes.filter(|job| line.peak_bytes.is_none_or(|step| *job > step + NOISE));
    Outcome {
        peak: of_job.or(line.peak_bytes),
        overhead: line.overhead_bytes,
        request: line.request.or(whole),
        limit: line.job_limit_bytes.or(line.limit_bytes),
        shortages: Vec::from_iter((line.oom_kills > Some(0)).then_some(shortage)),
        needs: Vec::from_iter(is_unfinished.then(|| Need::whole_request(Basis::Unfinished))),
        ..Outcome::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_advised_as_its_report_was() {
        let mib = |count| Some(Bytes::mib(count));
        let calm = LogLine {
            step: StepId::Batch,
            exit_code: Some(0),
            peak_bytes: mib(30),
            limit_bytes: mib(100),
            requested_bytes: mib(100),
            ..LogLine::default()
        };
        let suggest = |line: LogLine| Adviser::default().suggest(&line);
        assert_eq!(suggest(calm.clone()), mib(70));
        assert_eq!(suggest(LogLine { exit_code: Some(143), ..calm.clone() }), mib(100));
        assert_eq!(suggest(LogLine { keeps_request: true, ..calm.clone() }), mib(100));
        assert_eq!(
            suggest(LogLine { oom_kills: Some(1), kill_growth_bytes_per_second: mib(9), ..calm }),
            mib(200)
        );
    }
}
