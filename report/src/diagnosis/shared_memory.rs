//! Files in RAM without a name count against the limit, but for no process. The kernel then kills a bystander.

use super::phrases;
use super::ruling::Ruling;
use crate::finding::Kind;
use crate::summary::JobReport;
use memprofile_core::records::Extent;
use memprofile_core::units::Bytes;

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let part = job.main_part()?;
    let kill = part.details.oom_events.iter().find(|kill| !kill.collateral)?;
    let named: Bytes = part.details.evidence.as_ref()?.left_at_kill.iter().map(|left| left.bytes).sum();
    let (shared, limit) = (kill.kinds.shared_bytes - named, kill.limit_bytes.or(part.figures.limit_bytes)?);
    let mut makers: Vec<&Extent> = part
        .extents()
        .filter(|it| it.unlinked_bytes >= shared.times(0.05) && Some(it.pid) != kill.pid)
        .collect();
    makers.sort_by_key(|maker| std::cmp::Reverse(maker.unlinked_bytes));
    let (first, victim) = (makers.first()?, kill.rss_bytes?);
    if shared < limit.times(0.35) || victim >= shared {
        return None;
    }
    let more = if makers.len() > 1 { format!(" and {} more", makers.len() - 1) } else { String::new() };
    let text = format!(
        "{shared} of the {limit} was shared memory in files without a name, held open by {}{more}. The victim held only {victim}.",
        phrases::process(part, first.pid, &first.name)
    );
    let advice = "Let the workers run less far ahead, or make their batches smaller. In PyTorch, lower prefetch_factor or num_workers.";
    Some(Ruling::finding(Kind::SharedMemory, text, advice.into()))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;
    use memprofile_core::units::Pid;

    fn loading(trainer: u64, shared: u64) -> Case {
        let maker = |pid| Extent {
            pid: Pid(pid),
            name: "loader".into(),
            unlinked_bytes: Bytes::mib(shared / 2),
            ..Extent::default()
        };
        let case = Case::holding(349, 350)
            .running(5, "train", &[(60, trainer)])
            .seeing(|it| it.extents = vec![maker(6), maker(7)]);
        case.killing(5).with(|it| it.oom_events[0].kinds.shared_bytes = Bytes::mib(shared))
    }

    #[test]
    fn the_workers_are_named_only_where_their_files_outweigh_the_victim() {
        loading(91, 250)
            .assert_finds(Kind::SharedMemory, &["250 MiB of the 350 MiB", "loader (pid 6) and 1 more"]);
        loading(290, 50).assert_finds_nothing();
    }
}
