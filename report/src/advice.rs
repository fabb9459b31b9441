//! What to request next time. The report, the comment and `usage` all ask [`suggest`].

use memprofile_core::records::{Per, Request};
use memprofile_core::units::Bytes;

/// Runs of one job differ a little.
const MARGIN: f64 = 1.15;

/// slurmstepd counts against the job's limit, and programs need some cache to run at all.
const LEAST_OVERHEAD: Bytes = Bytes::mib(32);

const AFTER_A_KILL: f64 = 1.5;
const AFTER_A_KILL_WHILE_GROWING: f64 = 2.0;

/// An option to paste, and what it comes to on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suggestion {
    pub per: Per,
    pub each: Bytes,
    pub per_node: Bytes,
}

impl Suggestion {
    pub fn option(&self) -> String {
        format!("{}={}", self.per.option(), self.each.slurm_size())
    }

    pub(crate) fn from_option(option: &str, per_node: Bytes) -> Option<Self> {
        let (name, size) = option.split_once('=')?;
        let per = [Per::Node, Per::Cpu, Per::Gpu].into_iter().find(|per| per.option() == name)?;
        Some(Self { per, each: Bytes::from_slurm_size(size)?, per_node })
    }

    /// One that is enough for all. Where their forms differ, only `--mem` can be.
    pub fn covering(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        all.into_iter().reduce(|a, b| {
            let per_node = a.per_node.max(b.per_node);
            match a.per == b.per {
                true => Self { per: a.per, each: a.each.max(b.each), per_node },
                false => Self { per: Per::Node, each: per_node, per_node },
            }
        })
    }
}

/// What is known of a job or a step on one node.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub peak: Option<Bytes>,
    /// What slurmstepd held under the same limit.
    pub overhead: Option<Bytes>,
    pub request: Option<Request>,
    pub limit: Option<Bytes>,
    pub shortages: Vec<Shortage>,
}

/// A time that memory ran out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shortage {
    /// The limit that was too low, where that is not the outcome's.
    pub limit: Option<Bytes>,
    pub growth_per_second: Bytes,
}

/// `None` when there is nothing to go by.
pub fn suggest(outcome: &Outcome) -> Option<Suggestion> {
    let Outcome { overhead, request, limit, ref shortages, .. } = *outcome;
    // Where no sample saw anything, a limit that ran out is still a floor.
    let peak = outcome.peak.or((!shortages.is_empty() && limit.is_some()).then_some(Bytes::ZERO))?;
    // Nobody knows how much a killed process wanted, so this is a step up from what was too little.
    let step_up = |shortage: &Shortage| {
        let too_little = shortage.limit.or(limit).unwrap_or(peak);
        let was_growing = shortage.growth_per_second.times(60.0) > too_little.times(0.5);
        let factor = if was_growing { AFTER_A_KILL_WHILE_GROWING } else { AFTER_A_KILL };
        too_little.times(factor).max(peak.times(AFTER_A_KILL))
    };
    let with_room = peak.times(MARGIN) + LEAST_OVERHEAD.max(overhead.unwrap_or_default());
    let need = shortages.iter().map(step_up).fold(with_room, Bytes::max);

    let (per, count) = request.map_or((Per::Node, 1), |request| (request.per, request.count.max(1)));
    // With AllowedRAMSpace under 100, a job gets less than it asks for.
    let granted = limit.zip(request).map_or(1.0, |(limit, request)| limit.fraction_of(request.total()));
    let each = round_up(need.times(1.0 / granted.clamp(0.25, 1.0) / f64::from(count)), count);
    Some(Suggestion { per, each, per_node: each.times(count.into()) })
}

/// To a figure that is easy to type, by at most 5% or 10 MiB on the node.
fn round_up(size: Bytes, count: u32) -> Bytes {
    let mib = size.whole_mib().max(1);
    let grid = match mib {
        _ if mib < 200 && count > 1 => 1,
        _ if mib < 1000 => 10,
        _ if mib.next_multiple_of(1024) <= mib + mib / 100 => 1024,
        ..2000 => 50,
        2000..20_480 => 100,
        _ => 1024,
    };
    Bytes::mib(mib.next_multiple_of(grid))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn outcome(peak: u64, per: Per, each: u64, count: u32) -> Outcome {
        let request = Request { per, each_bytes: Bytes::mib(each), count, site_default: false };
        Outcome {
            peak: Some(Bytes::mib(peak)),
            request: Some(request),
            limit: Some(request.total()),
            ..Outcome::default()
        }
    }

    fn option(outcome: Outcome) -> String {
        suggest(&outcome).unwrap().option()
    }

    #[test]
    fn the_suggestion_has_the_form_that_the_user_used() {
        assert_eq!(option(outcome(3175, Per::Node, 4096, 1)), "--mem=3700M");
        assert_eq!(option(outcome(3175, Per::Cpu, 1024, 4)), "--mem-per-cpu=930M");
        assert_eq!(option(outcome(3175, Per::Gpu, 2048, 2)), "--mem-per-gpu=1850M");
    }

    #[test]
    fn a_kill_raises_the_limit_by_half_or_doubles_it_while_memory_still_grew() {
        let killed = |growth| Outcome {
            shortages: vec![Shortage { limit: None, growth_per_second: Bytes::mib(growth) }],
            ..outcome(12_000, Per::Cpu, 3072, 4)
        };
        assert_eq!(option(killed(0)), "--mem-per-cpu=4700M");
        assert_eq!(option(killed(200)), "--mem-per-cpu=6G");
    }

    #[test]
    fn without_a_peak_only_a_limit_that_ran_out_gives_a_suggestion() {
        let unseen = Outcome { peak: None, ..outcome(0, Per::Node, 200, 1) };
        assert_eq!(suggest(&unseen), None);
        assert_eq!(option(Outcome { shortages: vec![Shortage::default()], ..unseen }), "--mem=300M");
    }

    #[test]
    fn a_site_that_grants_half_is_asked_for_double() {
        let halved = Outcome { limit: Some(Bytes::mib(2048)), ..outcome(1000, Per::Node, 4096, 1) };
        assert_eq!(option(halved), "--mem=2400M");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn a_suggestion_leaves_room_without_waste(scale in 0.0..21.0f64, count in 1..=24u32) {
            let peak = scale.exp2() as u64;
            let suggested = suggest(&outcome(peak, Per::Cpu, 1000, count)).unwrap().per_node.whole_mib();
            prop_assert!(suggested >= peak + 32 && suggested as f64 <= peak as f64 * 1.23 + 64.0, "{suggested}");
        }
    }
}
