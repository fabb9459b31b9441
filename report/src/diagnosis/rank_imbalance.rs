//! One rank of a parallel program held far more than the others when memory ran out.

use super::phrases;
use super::ruling::Ruling;
use crate::finding::Kind;
use crate::summary::{JobReport, NodeReport, Spread};
use memprofile_core::records::Process;

const FAR_MORE: f64 = 1.8;

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let part = job.main_part()?;
    let kill = part.details.oom_events.iter().find(|kill| !kill.collateral)?;
    let (pid, held, name) = (kill.pid?, kill.rss_bytes?, kill.name.as_deref()?);
    let rank = job.rank_of_victim(kill)?;
    let size = |other: &NodeReport, process: &Process| {
        let at_kill = kill.holders.iter().find(|holder| other.node == part.node && holder.pid == process.pid);
        at_kill.map_or(process.peak_bytes, |holder| holder.bytes)
    };
    let mut others = Vec::new();
    for other in job.parts().filter(|other| other.details.header.step == kill.step) {
        let is_peer = |it: &&Process| {
            it.name == name
                && it.command == kill.command
                && other.details.rank_of(it.pid).is_some_and(|its| its != rank)
        };
        others.extend(other.details.processes.iter().filter(is_peer).map(|process| size(other, process)));
    }
    let spread = Spread::of(others)?;
    // Ranks that fill the same arrays do not all get there at once, so those that have only begun prove nothing.
    let has_begun = spread.median_bytes > held.times(0.08);
    if held < spread.most_bytes.times(FAR_MORE)
        || held - spread.median_bytes < part.figures.limit_bytes?.times(0.15)
        || !has_begun && kill.t < 5.0
    {
        return None;
    }
    let text = format!(
        "{} held {held}, {:.1} times the {} that the other ranks held.",
        phrases::process(part, pid, name),
        held.fraction_of(spread.median_bytes),
        spread.median_bytes
    );
    let advice = "If it gathers or reads all the data, let each rank keep its own part. More ranks or nodes do not shrink this one.";
    Some(Ruling::finding(Kind::RankImbalance, text, advice.into()))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;

    fn ranks(first: u64, others: u64) -> Case {
        let case = Case::holding(599, 600).running(5, "solve", &[(60, first)]);
        case.running(6, "solve", &[(60, others)]).running(7, "solve", &[(60, others)]).of_ranks()
    }

    #[test]
    fn a_rank_that_stands_out_at_a_kill_is_named() {
        ranks(400, 100).killing(5).assert_finds(Kind::RankImbalance, &["rank 0 of solve", "4.0 times"]);
        ranks(220, 190).killing(5).assert_finds_nothing();
        ranks(400, 100).assert_finds_nothing();
    }
}
