//! What to request after many runs of the same work. It chooses what to put before [`advice::suggest`].

mod margin;
mod runs;
mod settling;

pub use runs::{is_generic_name, runs};
pub use settling::unsettled;

use crate::advice::{self, Basis, Need, Outcome, Suggestion};
use crate::summary::{JobReport, Source};
use indexmap::IndexMap;
use margin::{RECENT, margin, since_the_last_drop};
use memprofile_core::records::Site;
use memprofile_core::units::Bytes;

/// After so many later submissions have finished, the work that ran out is taken to be gone.
const SUBMISSIONS_TO_FORGET_A_KILL: usize = 20;

/// `jobs` are in the order of their starts.
pub fn suggest(jobs: &[JobReport], site: Site) -> Option<Suggestion> {
    let has_fitted = |job: &&JobReport| job.has_finished_its_work() && !job.figures.ran_out();
    let fitted: Vec<&JobReport> = jobs.iter().rev().filter(has_fitted).collect();
    let submissions = submissions(&fitted);
    let peaks: Vec<Bytes> = submissions.iter().filter_map(|it| it.peak).collect();
    let peaks = since_the_last_drop(&peaks);

    let began = |later: usize| submissions.get(later).map_or(f64::MIN, |it| it.last_start);
    let is_open = |job: &&JobReport| match job.figures.ran_out() {
        true => job.figures.started >= began(SUBMISSIONS_TO_FORGET_A_KILL - 1),
        false => !has_fitted(job) && job.figures.started >= began(0),
    };
    let understates = |job: &&JobReport| job.figures.suggestion_grounds.basis != Basis::Peak;
    let open: Vec<&JobReport> = unsettled(jobs).filter(is_open).collect();
    let floors = open.iter().copied().chain(fitted.iter().copied().take(RECENT).filter(understates));
    let floor = Suggestion::covering(floors.filter_map(|job| job.figures.suggestion));

    // A kill above all that the work has ever needed may be of any size.
    let highest = peaks.iter().copied().max();
    let is_a_surprise =
        |too_little: &Bytes| peaks.len() >= margin::ENOUGH_RUNS && Some(*too_little) > highest;
    let surprise = open.iter().filter_map(|job| job.figures.too_little()).filter(is_a_surprise).max();
    let needs = [
        floor.map(|floor| Need::request_of(floor.per_node, floor.grounds.basis)),
        surprise.map(|too_little| Need::at_least(too_little.times(2.0), Basis::Kill)),
    ];

    let latest = jobs.iter().rfind(|job| job.figures.suggested_mem_bytes.is_some())?;
    let outcome = Outcome {
        peak: highest.or(floor.map(|_| Bytes::ZERO)),
        margin: margin(peaks),
        request: latest.request_as_typed().or(latest.request),
        is_as_typed: latest.source == Source::Comment || latest.request_as_typed().is_some(),
        tasks: latest.tasks,
        limit: latest.figures.limit_bytes,
        needs: needs.into_iter().flatten().collect(),
        site,
        ..Outcome::default()
    };
    advice::suggest(&outcome).or(latest.figures.suggestion)
}

/// An array has one request for all its elements, so their order and their spread say nothing of the next one.
struct Submission {
    last_start: f64,
    peak: Option<Bytes>,
}

/// The newest first, as `jobs` are.
fn submissions(jobs: &[&JobReport]) -> Vec<Submission> {
    let mut all: IndexMap<&str, Submission> = IndexMap::new();
    for job in jobs {
        let new = Submission { last_start: job.figures.started, peak: None };
        let its = all.entry(job.array().unwrap_or(&job.job)).or_insert(new);
        its.peak = its.peak.max(job.figures.peak_bytes);
    }
    all.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnosis::case::Case;

    fn option(cases: impl IntoIterator<Item = Case>) -> String {
        let numbered = cases.into_iter().zip(1..).map(|(case, number): (Case, u32)| {
            case.with(|it| {
                (it.header.job, it.header.started) = (number.to_string(), f64::from(number) * 100.0)
            })
        });
        suggest(&numbered.map(|case| case.report()).collect::<Vec<_>>(), Site::default()).unwrap().option()
    }

    fn killed(limit: u64) -> Case {
        Case::holding(limit, limit).running(5, "align a", &[(0, limit)]).killing(5)
    }

    fn finished(peak: u64) -> Case {
        Case::holding(peak, 1600).running(5, "align a", &[(0, peak)])
    }

    #[test]
    fn a_later_success_settles_earlier_kills_of_the_same_work_and_no_others() {
        assert_eq!(option([killed(200), killed(400), killed(800), finished(906)]), "--mem=1100M");
        assert_eq!(option([finished(906), killed(800)]), "--mem=1200M");
        assert_eq!(option([killed(800), finished(300)]), "--mem=1200M");
        let other_input = Case::holding(906, 1600).running(5, "align b", &[(0, 906)]);
        assert_eq!(option([killed(800), other_input]), "--mem=1200M");
    }

    #[test]
    fn one_run_gives_its_own_suggestion_and_one_that_did_not_finish_its_request() {
        assert_eq!(option([finished(500)]), finished(500).option());
        assert_eq!(option([finished(500), finished(30).exiting(1)]), "--mem=1600M");
        assert_eq!(option([finished(30).exiting(1), finished(500)]), finished(500).option());
        assert_eq!(option([Case::holding(30, 333).exiting(1)]), "--mem=333M");
    }

    #[test]
    fn the_margin_shrinks_as_runs_agree_and_grows_with_their_spread() {
        assert_eq!(option((0..100).map(|run| finished(990 + run % 10))), "--mem=1100M");
        assert_eq!(option([500, 999, 700].map(finished)), "--mem=1550M");
    }

    #[test]
    fn work_that_still_grows_keeps_the_usual_margin() {
        assert_eq!(option((0..100).map(|run| finished(901 + run))), finished(1000).option());
    }

    #[test]
    fn a_kill_above_all_earlier_peaks_doubles_the_request() {
        assert_eq!(option((0..8).map(|_| finished(500)).chain([killed(600)])), "--mem=1200M");
        assert_eq!(option([finished(500), killed(600)]), killed(600).option());
    }

    #[test]
    fn an_array_counts_by_its_largest_element_wherever_that_stands() {
        let element = |index: u64| {
            let mut report = finished(if index < 20 { 1000 } else { 300 }).report();
            (report.job, report.figures.started) = (format!("7_{index}"), index as f64);
            report
        };
        let array: Vec<_> = (0..60).map(element).collect();
        assert_eq!(suggest(&array, Site::default()).unwrap().option(), finished(1000).option());
    }

    #[test]
    fn a_rare_high_peak_is_remembered_and_a_lasting_drop_is_followed() {
        let with_outlier = (0..100).map(|run| finished(if run == 3 { 1000 } else { 300 }));
        assert!(Bytes::from_slurm_size(&option(with_outlier)[6..]) > Some(Bytes::mib(1000)));
        assert_eq!(option((0..40).map(|run| finished(if run < 20 { 1000 } else { 300 }))), "--mem=350M");
        assert_eq!(option([killed(800)].into_iter().chain((0..20).map(|_| finished(300)))), "--mem=350M");
    }
}
