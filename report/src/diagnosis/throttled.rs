//! Where a site allows more than was asked for, the kernel slows a job down above its request instead of killing it.

use super::phrases;
use super::ruling::Ruling;
use crate::advice::{self, Basis, Need};
use crate::finding::Kind;
use crate::summary::JobReport;
use memprofile_core::units::format_seconds;

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let above = job.parts().filter_map(|part| {
        let totals = &part.details.totals;
        let held = totals.peak.bytes.max(totals.job_peak.map(|peak| peak.bytes).unwrap_or_default());
        // slurmstepd's memory counts towards it too.
        let throttle = totals.limits.throttle_bytes?;
        let is_above = held + totals.overhead_bytes.unwrap_or_default() >= throttle.times(0.98);
        let has_waited = totals.stalled_seconds.map_or(held > throttle, |seconds| seconds >= 0.2);
        (is_above && has_waited).then_some((part, held, throttle))
    });
    let (part, held, throttle) =
        above.max_by_key(|(part, ..)| part.details.totals.stalled_seconds.map(f64::to_bits))?;
    let totals = &part.details.totals;
    let lost = match totals.stalled_seconds {
        Some(seconds) => format!(
            "It lost {} of {} to that.",
            format_seconds(seconds.min(totals.t)),
            format_seconds(totals.t)
        ),
        None => "This kernel does not count the time lost.".to_owned(),
    };
    let text = format!(
        "The kernel slows this job down above {throttle} (memory.high), and it held {held}{}. {lost}",
        phrases::on_node(job, part)
    );
    // Throttling is so hard that a job seldom gets as far as it wanted.
    let need = Need::at_least(advice::with_room(held).max(throttle.times(1.5)), Basis::Finding);
    let advice = match phrases::option(job, need) {
        Some(option) => format!("Ask for {option}: the slowing begins at the request, not at the limit."),
        None => "Use larger nodes: the slowing begins at the request, not at the limit.".to_owned(),
    };
    Some(Ruling::finding(Kind::Throttled, text, advice).needing(part, need))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;
    use memprofile_core::units::Bytes;

    fn holding(peak: u64, stalled: Option<f64>) -> Case {
        Case::holding(peak, 200).with(|it| {
            it.totals.limits.throttle_bytes = Some(Bytes::mib(200));
            it.totals.limits.job_bytes = Some(Bytes::mib(300));
            it.totals.stalled_seconds = stalled;
        })
    }

    #[test]
    fn the_time_lost_above_memory_high_is_told() {
        let case = holding(215, Some(42.0));
        case.assert_finds(Kind::Throttled, &["above 200 MiB", "lost 42s", "--mem=300M"]);
        assert_eq!((case.kinds().len(), case.option().as_str()), (1, "--mem=300M"));
        holding(215, None).assert_finds(Kind::Throttled, &["does not count"]);
    }

    #[test]
    fn a_job_below_it_or_one_that_lost_no_time_is_not() {
        holding(150, Some(3.0)).assert_finds_nothing();
        holding(201, Some(0.01)).assert_finds_nothing();
    }
}
