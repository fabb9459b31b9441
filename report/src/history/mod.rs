//! What to request after many runs of the same work. It chooses what to put before [`advice::suggest`].

mod runs;
mod settling;

pub use runs::{is_generic_name, runs};
pub use settling::unsettled;

use crate::advice::{self, Basis, Need, Outcome, Suggestion};
use crate::summary::JobReport;
use memprofile_core::records::Site;
use memprofile_core::units::Bytes;

/// So many runs in a row show what the work is like now.
const RECENT: usize = 10;

/// After so many later submissions have finished, the work that ran out is taken to be gone.
const SUBMISSIONS_TO_FORGET_A_KILL: usize = 20;

/// The margin aims at one kill in so many runs. It goes by the gaps between this many of the highest peaks.
const RUNS_FOR_A_KILL: f64 = 800.0;
const HIGHEST: usize = 5;
const LEAST_MARGIN: f64 = 1.05;
const MOST_MARGIN: f64 = 1.5;

/// `jobs` are in the order of their starts.
pub fn suggest(jobs: &[JobReport], site: Site) -> Option<Suggestion> {
    let has_fitted = |job: &&JobReport| job.has_finished_its_work() && !job.figures.ran_out();
    let fitted: Vec<&JobReport> = jobs.iter().rev().filter(has_fitted).collect();
    let peaks: Vec<Bytes> = fitted.iter().filter_map(|job| job.figures.peak_bytes).collect();
    let peaks = since_the_last_drop(&peaks);

    let mut submissions = fitted.clone();
    submissions.dedup_by_key(|job| job.job.split('_').next().map(str::to_owned));
    let began = |later: usize| submissions.get(later).map_or(f64::MIN, |job| job.figures.started);
    let is_open = |job: &&JobReport| match job.figures.ran_out() {
        true => job.figures.started >= began(SUBMISSIONS_TO_FORGET_A_KILL - 1),
        false => !has_fitted(job) && job.figures.started >= began(0),
    };
    let understates = |job: &&JobReport| job.figures.suggestion_grounds.basis != Basis::Peak;
    let floors =
        unsettled(jobs).filter(is_open).chain(fitted.iter().copied().take(RECENT).filter(understates));
    let floor = Suggestion::covering(floors.filter_map(|job| job.figures.suggestion()));

    let latest = jobs.iter().rfind(|job| job.figures.suggested_mem_bytes.is_some())?;
    let outcome = Outcome {
        peak: peaks.iter().copied().max().or(floor.map(|_| Bytes::ZERO)),
        margin: margin(peaks),
        request: latest.request,
        limit: latest.figures.limit_bytes,
        needs: Vec::from_iter(floor.map(|floor| Need::request_of(floor.per_node, floor.grounds.basis))),
        site,
        ..Outcome::default()
    };
    advice::suggest(&outcome).or(latest.figures.suggestion())
}

/// The newest first. The work has shrunk where most of some runs needed more than every later one.
fn since_the_last_drop(peaks: &[Bytes]) -> &[Bytes] {
    let mut highest = Bytes::ZERO;
    for (number, runs) in peaks.chunks(RECENT).enumerate() {
        let higher = runs.iter().filter(|peak| **peak > highest.times(LEAST_MARGIN)).count();
        if number > 0 && higher * 2 > runs.len() {
            return &peaks[..number * RECENT];
        }
        highest = runs.iter().copied().fold(highest, Bytes::max);
    }
    peaks
}

/// The next run beats all n earlier ones once in n + 1 times, and then by about the gaps between the highest.
fn margin(peaks: &[Bytes]) -> Option<f64> {
    let mut logs: Vec<f64> = peaks.iter().map(|peak| (peak.0.max(1) as f64).ln()).collect();
    logs.sort_by(|a, b| b.total_cmp(a));
    logs.truncate(HIGHEST + 1);
    let (base, above) = logs.split_last().filter(|(_, above)| !above.is_empty())?;
    let scale = above.iter().map(|log| log - base).sum::<f64>() / above.len() as f64;
    let runs = peaks.len() as f64;
    let likely = (scale * (RUNS_FOR_A_KILL / (runs + 1.0)).ln()).exp();
    // A few runs that agree may do so by chance.
    let least = 1.0 + (advice::MARGIN - 1.0) * (HIGHEST as f64 / runs).sqrt().min(1.0);
    Some(likely.clamp(least.max(LEAST_MARGIN), MOST_MARGIN))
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
    fn a_rare_high_peak_is_remembered_and_a_lasting_drop_is_followed() {
        let with_outlier = (0..100).map(|run| finished(if run == 3 { 1000 } else { 300 }));
        assert!(Bytes::from_slurm_size(&option(with_outlier)[6..]) > Some(Bytes::mib(1000)));
        assert_eq!(option((0..40).map(|run| finished(if run < 20 { 1000 } else { 300 }))), "--mem=360M");
        assert_eq!(option([killed(800)].into_iter().chain((0..20).map(|_| finished(300)))), "--mem=360M");
    }
}
