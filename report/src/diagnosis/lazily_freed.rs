//! An allocator gave memory up with `MADV_FREE`, which stays resident until the kernel wants it.

use super::ruling::Ruling;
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
    Some(Ruling::finding(
        Kind::LazilyFreed,
        text,
        format!("Go by the peak of {peak}, and not by those tools."),
    ))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;

    fn freeing(freed: u64, resident: u64) -> Case {
        Case::holding(60, 600).with(|it| {
            (it.totals.lazily_freed_bytes, it.totals.max_rss_bytes) =
                (Some(Bytes::mib(freed)), Some(Bytes::mib(resident)));
        })
    }

    #[test]
    fn it_says_why_other_tools_show_more() {
        freeing(350, 360).assert_finds(Kind::LazilyFreed, &["350 MiB", "360 MiB", "peak of 60 MiB"]);
    }

    #[test]
    fn a_little_or_what_makes_no_difference_is_not_worth_a_word() {
        freeing(10, 360).assert_finds_nothing();
        freeing(50, 62).assert_finds_nothing();
    }
}
