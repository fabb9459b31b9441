//! A JVM was killed for what lay outside its heap: native libraries, direct buffers or threads.

use super::phrases;
use super::ruling::Ruling;
use crate::advice::{self, Basis, Need};
use crate::finding::Kind;
use crate::summary::JobReport;
use memprofile_core::units::Bytes;

/// Code, classes and stacks take up to about this much in any JVM.
const ORDINARY: Bytes = Bytes::mib(128);

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let part = job.main_part()?;
    let kill = part.details.oom_events.iter().find(|kill| !kill.collateral)?;
    let jvm = part.details.evidence.as_ref()?.jvms.iter().find(|jvm| Some(jvm.pid) == kill.pid)?;
    let (heap, held) = (jvm.heap?, kill.rss_bytes?);
    let outside = held - heap.committed_bytes;
    if outside < (ORDINARY + heap.committed_bytes.times(0.15)).max(held.times(0.35)) {
        return None;
    }
    let text = format!(
        "{} held {outside} outside its heap, which had only {} of its {}. Native libraries, direct buffers and threads lie there.",
        phrases::process(part, jvm.pid, &jvm.name),
        heap.committed_bytes,
        heap.max_bytes
    );
    let others: Bytes = kill.holders.iter().map(|holder| holder.bytes).sum();
    let need = Need::at_least(
        advice::with_room(others + heap.max_bytes.min(held) + outside.times(1.5)),
        Basis::Kill,
    );
    let option = phrases::option(job, need).unwrap_or_else(|| "larger nodes".into());
    let advice = format!(
        "Leave -Xmx alone, and ask for {option}. A larger heap would only take room from that memory."
    );
    Some(Ruling::finding(Kind::JavaNative, text, advice).needing(part, need))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;
    use memprofile_core::records::{Heap, Jvm};
    use memprofile_core::units::Pid;

    fn java(committed: u64) -> Case {
        let heap = Heap {
            max_bytes: Bytes::mib(committed.max(128)),
            committed_bytes: Bytes::mib(committed),
            ..Heap::default()
        };
        let jvm = Jvm { pid: Pid(5), name: "java".into(), heap: Some(heap), ..Jvm::default() };
        Case::holding(449, 450).running(5, "java Main", &[(60, 445)]).seeing(|it| it.jvms.push(jvm))
    }

    #[test]
    fn memory_outside_the_heap_is_told_from_a_heap_that_is_too_large() {
        java(45)
            .killing(5)
            .assert_finds(Kind::JavaNative, &["400 MiB outside", "Leave -Xmx alone", "--mem=870M"]);
        assert_eq!(java(400).killing(5).kinds(), [Kind::JavaHeap]);
        assert!(!java(45).kinds().contains(&Kind::JavaNative));
    }
}
