//! An allocator gave memory up with `MADV_FREE`, which stays resident until the kernel wants it.

use super::ruling::Ruling;
use crate::advice::{self, Basis, Need};
use crate::finding::Kind;
use crate::summary::JobReport;
use memprofile_core::units::Bytes;

const SMALLEST: Bytes = Bytes::mib(32);

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let (peak, freed) =
        (job.figures.peak_bytes?, job.parts().filter_map(|it| it.details.totals.lazily_freed_bytes).max()?);
    // What was freed after the peak, and not piled on top of it, makes no tool show more.
    let shown = job.figures.max_rss_bytes.max(job.figures.peak_with_cache_bytes)?;
    if freed.min(shown - peak) < SMALLEST.max(peak.times(0.25)) {
        return None;
    }
    let text = format!(
        "Up to {freed} had been freed lazily (MADV_FREE). top and sacct count that, and so may show {shown}, \
         but the kernel drops it when memory runs short."
    );
    // No counter tells how much of what came and went between two samples was in use at once.
    let unseen = job.parts().filter_map(|part| Some((part, part.details.totals.before_lazy_free_bytes?)));
    Some(match unseen.max_by_key(|(_, most)| *most).filter(|(_, most)| *most > peak.times(1.1)) {
        Some((part, most)) => {
            let advice = format!("Leave room for {most}, which may have been in use between two samples.");
            Ruling::finding(Kind::LazilyFreed, text, advice)
                .needing(part, Need::not_below(advice::with_room(most), Basis::Finding))
        }
        None => Ruling::finding(
            Kind::LazilyFreed,
            text,
            format!("Go by the peak of {peak}, and not by those tools."),
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;

    fn freeing(freed: u64, resident: u64) -> Case {
        Case::holding(60, 600).with(|it| {
            it.totals.lazily_freed_bytes = Some(Bytes::mib(freed));
            it.totals.max_rss_bytes = Some(Bytes::mib(resident));
        })
    }

    #[test]
    fn it_says_why_other_tools_show_more() {
        freeing(350, 360).assert_finds(Kind::LazilyFreed, &["350 MiB", "360 MiB", "peak of 60 MiB"]);
    }

    #[test]
    fn what_was_taken_and_freed_between_two_samples_keeps_its_room() {
        let case = freeing(350, 360).with(|it| it.totals.before_lazy_free_bytes = Some(Bytes::mib(200)));
        case.assert_finds(Kind::LazilyFreed, &["room for 200 MiB"]);
        assert_eq!(case.option(), "--mem=270M");
    }

    #[test]
    fn a_little_or_what_makes_no_difference_is_not_worth_a_word() {
        freeing(10, 360).assert_finds_nothing();
        freeing(50, 62).assert_finds_nothing();
    }
}
