use memprofile_cluster::cases::{self, CASES, Case};
use memprofile_cluster::{Report, assert_has, is_near};

/// The bounds must hold on all, and the estimate on so many.
#[track_caller]
fn assert_right(results: &[(&Case, Report)], at_least: usize) {
    let line = |(case, report): &(&Case, Report)| {
        let [peak, low, high] =
            ["peak_bytes", "peak_low_bytes", "peak_high_bytes"].map(|key| report.mib_or_none(key));
        format!("{} of {}: {peak:.0?} between {low:.0?} and {high:.0?}\n", case.name, case.mib)
    };
    let table: String = results.iter().map(line).collect();
    assert!(results.iter().all(|(case, report)| report.bounds_hold(case.mib)), "{table}");
    assert!(
        results.iter().filter(|(case, report)| is_near(report.peak(), case.mib)).count() >= at_least,
        "{table}"
    );
}

mod with_a_watermark {
    use super::*;

    #[test]
    fn all_twelve_are_right_at_one_second() {
        let results = cases::each(|case| case.with_plugin("--mem=1G"));
        assert_right(&results, 12);
        assert!(results.iter().all(|(_, report)| report.mib("peak_high_bytes") >= report.peak()));
    }

    #[test]
    fn at_least_ten_are_right_when_no_sample_lands_in_them() {
        assert_right(&cases::each(Case::unsampled), 10);
    }
}

#[test]
fn without_a_watermark_the_bounds_hold_and_the_report_says_what_is_missing() {
    let results = cases::each(|case| case.with_plugin("--mem=1G"));
    assert_right(&results, 10);
    assert!(results.iter().all(|(_, report)| report["peak_high_bytes"].is_null()));
    assert_has!(results[0].1.text("steps/0/nodes/0/details/header/unavailable/0"), "no upper bound");
}

#[test]
fn run_is_right_on_at_least_ten_at_native_speed() {
    assert_right(&CASES.iter().map(|case| (case, case.with_run())).collect::<Vec<_>>(), 10);
}
