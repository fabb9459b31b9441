//! Forked workers share their parent's memory only until they write to it, which a runtime does even as they read.

use super::phrases;
use super::ruling::Ruling;
use crate::finding::Kind;
use crate::summary::JobReport;
use memprofile_core::units::Bytes;

const LEAST_COPIED_EACH: Bytes = Bytes::mib(12);

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let part = job.main_part()?;
    let workers = part.details.totals.workers.as_ref()?;
    let copied = workers.copied_bytes;
    let each = copied.times(1.0 / f64::from(workers.count.max(1)));
    if each < LEAST_COPIED_EACH
        || copied < workers.total_bytes.times(0.6)
        || copied < job.figures.peak_bytes?.times(0.2)
    {
        return None;
    }
    let (how, advice) = match workers.name.as_str() {
        name if name.starts_with("python") || name.starts_with("pt_") => (
            "Python writes a reference count into every object that it reads",
            "Keep the shared data in a numpy array or another flat buffer, and not in lists or dicts.",
        ),
        "R" => (
            "R's garbage collector writes to the objects that it visits",
            "Run fewer workers, or give each only its part of the data.",
        ),
        _ => (
            "a page is copied when it is written to",
            "Let them write only to memory of their own, or run fewer.",
        ),
    };
    let text = format!(
        "{} forked workers of {} each copied about {each} of the memory that they shared with it, {copied} in all: {how}.",
        workers.count,
        phrases::process(part, workers.parent, &workers.parent_name),
    );
    Some(Ruling::finding(Kind::CopyOnWrite, text, advice.into()))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;
    use memprofile_core::records::Workers;

    fn forks(total: u64, copied: u64) -> Case {
        let (total_bytes, copied_bytes) = (Bytes::mib(total), Bytes::mib(copied));
        let workers =
            Workers { name: "python3".into(), count: 3, total_bytes, copied_bytes, ..Workers::default() };
        Case::holding(total + 100, 600).with(|it| it.totals.workers = Some(workers))
    }

    #[test]
    fn workers_that_grew_by_copying_are_told_so() {
        forks(250, 240)
            .assert_finds(Kind::CopyOnWrite, &["3 forked workers", "80 MiB", "reference count", "numpy"]);
    }

    #[test]
    fn workers_that_allocate_their_own_memory_or_copy_little_are_not() {
        assert_eq!(forks(300, 45).kinds(), [Kind::ParallelWorkers]);
        forks(15, 12).assert_finds_nothing();
    }
}
