//! What to request next time.

use super::Figures;
use crate::records::{LimitHit, Per, Request};
use crate::units::Bytes;

/// Runs of one job differ a little.
const MARGIN: f64 = 1.15;

/// slurmstepd and the recorder count against the job's limit, and programs need some cache to run at all.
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

    pub(super) fn from_option(option: &str, per_node: Bytes) -> Option<Self> {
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

/// What one node should be allowed next time, before it is put in the user's terms.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    bytes: Bytes,
    peak: Bytes,
    request: Option<Request>,
    limit: Option<Bytes>,
}

impl Need {
    pub fn new(
        peak: Option<Bytes>,
        overhead: Option<Bytes>,
        request: Option<Request>,
        limit: Option<Bytes>,
    ) -> Option<Self> {
        let peak = peak?;
        Some(Self {
            bytes: peak.times(MARGIN) + LEAST_OVERHEAD.max(overhead.unwrap_or_default()),
            peak,
            request,
            limit,
        })
    }

    /// Where no sample saw anything, a limit that ran out is still a floor.
    pub(super) fn peak_to_go_by(peak: Option<Bytes>, ran_out: bool, limit: Option<Bytes>) -> Option<Bytes> {
        peak.or((ran_out && limit.is_some()).then_some(Bytes::ZERO))
    }

    /// Nobody knows how much a killed process wanted, so this is a step up from what was too little.
    pub fn after_running_out(self, too_little: Option<Bytes>, still_growing: bool) -> Self {
        let factor = if still_growing { AFTER_A_KILL_WHILE_GROWING } else { AFTER_A_KILL };
        let floor = too_little.or(self.limit).unwrap_or(self.peak).times(factor);
        Self { bytes: self.bytes.max(floor).max(self.peak.times(AFTER_A_KILL)), ..self }
    }

    /// Allows for the kills among these figures.
    pub(super) fn after(self, figures: &Figures) -> Self {
        if figures.oom_events.is_empty() && figures.ran_out() {
            return self.after_running_out(figures.limit_bytes, false);
        }
        figures.oom_events.iter().fold(self, |need, kill| {
            let too_little = kill.limit_bytes.filter(|_| kill.limit_hit != Some(LimitHit::Node));
            let too_little = too_little.or(figures.limit_bytes);
            let a_minutes_growth = kill.growth_bytes_per_second.unwrap_or_default().times(60.0);
            need.after_running_out(too_little, a_minutes_growth > too_little.unwrap_or(self.peak).times(0.5))
        })
    }

    pub fn suggestion(self) -> Suggestion {
        let (per, count) = self.request.map_or((Per::Node, 1), |request| (request.per, request.count.max(1)));
        // With AllowedRAMSpace under 100, a job gets less than it asks for.
        let granted =
            self.limit.zip(self.request).map_or(1.0, |(limit, request)| limit.fraction_of(request.total()));
        let each = round_up(self.bytes.times(1.0 / granted.clamp(0.25, 1.0) / f64::from(count)), count);
        Suggestion { per, each, per_node: each.times(count.into()) }
    }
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

    fn need(peak: u64, per: Per, each: u64, count: u32) -> Need {
        let request = Request { per, each_bytes: Bytes::mib(each), count, site_default: false };
        Need::new(Some(Bytes::mib(peak)), None, Some(request), Some(request.total())).unwrap()
    }

    #[test]
    fn the_suggestion_has_the_form_that_the_user_used() {
        assert_eq!(need(3175, Per::Node, 4096, 1).suggestion().option(), "--mem=3700M");
        assert_eq!(need(3175, Per::Cpu, 1024, 4).suggestion().option(), "--mem-per-cpu=930M");
        assert_eq!(need(3175, Per::Gpu, 2048, 2).suggestion().option(), "--mem-per-gpu=1850M");
    }

    #[test]
    fn a_kill_raises_the_limit_by_half_or_doubles_it_while_memory_still_grew() {
        let killed = need(12_000, Per::Cpu, 3072, 4);
        assert_eq!(killed.after_running_out(None, false).suggestion().option(), "--mem-per-cpu=4700M");
        assert_eq!(killed.after_running_out(None, true).suggestion().option(), "--mem-per-cpu=6G");
    }

    #[test]
    fn a_site_that_grants_half_is_asked_for_double() {
        let halved = Need { limit: Some(Bytes::mib(2048)), ..need(1000, Per::Node, 4096, 1) };
        assert_eq!(halved.suggestion().option(), "--mem=2400M");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(3), ..ProptestConfig::default() })]

        #[test]
        fn a_suggestion_leaves_room_without_waste(scale in 0.0..21.0f64, count in 1..=24u32) {
            let peak = scale.exp2() as u64;
            let suggested = need(peak, Per::Cpu, 1000, count).suggestion().per_node.whole_mib();
            prop_assert!(suggested >= peak + 32 && suggested as f64 <= peak as f64 * 1.23 + 64.0, "{suggested}");
        }
    }
}
