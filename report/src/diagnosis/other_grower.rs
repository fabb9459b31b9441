//! The kernel kills the largest process, which need not be the one that took the last of the memory.

use super::phrases;
use super::ruling::Ruling;
use crate::finding::Kind;
use crate::summary::JobReport;
use memprofile_core::records::Holder;
use memprofile_core::units::{Bytes, format_seconds};

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let part = job.main_part()?;
    let details = &part.details;
    let kill = details.oom_events.iter().find(|kill| !kill.collateral && !kill.inferred)?;
    let (pid, size, limit) = (kill.pid?, kill.rss_bytes?, kill.limit_bytes.or(part.figures.limit_bytes)?);
    let victim = details.curve(pid)?;
    // A program that works in batches falls and rises again, so it is the most it had held that counts.
    let most_by =
        |t: f64| victim.points.iter().filter(|it| it.0 <= t).map(|it| it.1).fold(victim.at(t), Bytes::max);
    let is_about_there = |point: &&(f64, Bytes)| point.1 + Bytes::mib(2).max(size.times(0.08)) >= size;
    let level_since = victim.points.iter().find(is_about_there).filter(|point| point.0 < kill.t - 0.05)?.0;

    let growth = |holder: &Holder, since: f64| {
        let curve = details.curve(holder.pid).filter(|curve| curve.first().0 <= since);
        let is_newer = details.process(holder.pid).is_some_and(|process| process.t > since);
        match curve {
            Some(curve) => holder.bytes - curve.at(since),
            None if is_newer || details.curve(holder.pid).is_some() => holder.bytes,
            None => Bytes::ZERO,
        }
    };
    let is_alike = |holder: &Holder| holder.command == kill.command && details.rank_of(holder.pid).is_none();
    let others = kill.holders.iter().filter(|holder| !is_alike(holder));
    let (grower, grown) = others.map(|it| (it, growth(it, level_since))).max_by_key(|(_, grown)| *grown)?;
    // It must also have been the one that grew at the end.
    let lately = (kill.t - (kill.t * 0.1).max(3.0)).max(level_since);
    let victims_growth = size - most_by(level_since);
    if grown < Bytes::mib(8).max(limit.times(0.1)).max(victims_growth.times(3.0))
        || growth(grower, lately) <= size - most_by(lately)
    {
        return None;
    }
    let who = phrases::process(part, grower.pid, &grower.name);
    let text = format!(
        "{} was killed for being the largest, but had reached about {size} {} before. Meanwhile {who} grew by {grown}, to {}.",
        phrases::process(part, pid, kill.name.as_deref()?),
        format_seconds(kill.t - level_since),
        grower.bytes
    );
    Some(Ruling::finding(Kind::OtherGrower, text, format!("Hold {who} to less, or ask for enough for both.")))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;

    fn pipeline(bwa: &[(u32, u64)], other: &[(u32, u64)]) -> Case {
        Case::holding(499, 500).running(5, "bwa mem", bwa).running(6, "collect", other).killing(5)
    }

    #[test]
    fn a_level_victim_beside_a_process_that_grew_was_not_the_cause() {
        let level = [(0, 10), (10, 298), (59, 300)];
        pipeline(&level, &[(0, 2), (40, 2), (60, 195)])
            .assert_finds(Kind::OtherGrower, &["bwa (pid 5)", "collect (pid 6) grew by 193 MiB"]);
        pipeline(&level, &[(60, 195)]).assert_finds(Kind::OtherGrower, &["grew by 195 MiB"]);
    }

    #[test]
    fn a_victim_that_grew_itself_was_the_cause() {
        pipeline(&[(0, 10), (58, 200), (60, 300)], &[(0, 2), (60, 195)]).assert_finds_nothing();
        pipeline(&[(0, 285), (58, 285), (60, 300)], &[(0, 2), (5, 195), (60, 195)]).assert_finds_nothing();
        pipeline(&[(0, 300), (59, 300)], &[(0, 190), (60, 195)]).assert_finds_nothing();
    }
}
