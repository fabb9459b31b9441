//! glibc's malloc gives back only the top of a heap, so freed memory between blocks in use stays with the process.

use super::ruling::Ruling;
use crate::finding::Kind;
use crate::summary::{CodeView, JobReport};
use memprofile_core::records::FREE_INSIDE_MALLOC;
use memprofile_core::units::Bytes;

const SMALLEST: Bytes = Bytes::mib(100);
const SMALLEST_SHARE: f64 = 0.15;

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let view = CodeView::of(job)?;
    let free =
        view.profile.lines.iter().find(|line| line.file.as_deref() == Some(FREE_INSIDE_MALLOC))?.held_bytes;
    if free < SMALLEST.max(view.total.times(SMALLEST_SHARE)) {
        return None;
    }
    let text = format!(
        "{free} of the {} had been freed, but malloc kept it between blocks that were still in use.",
        view.total
    );
    let advice = "Put export MALLOC_MMAP_THRESHOLD_=65536 before the command. Larger blocks then go back to the system at once, at some cost in time.";
    Some(Ruling::finding(Kind::AllocatorRetention, text, advice.into()))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;
    use memprofile_core::records::{CodeLine, CodeProfile};

    fn keeping(free: u64) -> Case {
        let line = CodeLine {
            file: Some(FREE_INSIDE_MALLOC.into()),
            held_bytes: Bytes::mib(free),
            ..CodeLine::default()
        };
        Case::holding(2000, 4000).with(|it| {
            it.code =
                Some(CodeProfile { bytes: Bytes::mib(2000), lines: vec![line], ..CodeProfile::default() })
        })
    }

    #[test]
    fn only_a_good_part_of_the_peak_is_worth_the_setting() {
        keeping(347).assert_finds(Kind::AllocatorRetention, &["347 MiB", "MALLOC_MMAP_THRESHOLD_"]);
        keeping(150).assert_finds_nothing();
    }
}
