//! Drives the estimator with a simulated cgroup whose true peak is known. Sizes are MiB.

use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Copy, Debug)]
enum Event {
    Take(u64),
    Free(u64),
    /// A child takes this much and exits.
    Child(u64),
    WriteTmpfs(u64),
    /// Read or written, on any filesystem.
    Cache(u64),
    /// Memory is given back and taken again: faults without growth.
    Churn(u64),
    DropCache(u64),
    Sample,
}
use Event::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kernel {
    NoWatermark,
    Watermark,
    Resettable,
}

#[derive(Default)]
struct Simulation {
    limit: u64,
    resident: u64,
    swap: u64,
    cache: u64,
    reclaims: u64,
    squeezed: u64,
    watermark: u64,
    recent_watermark: u64,
    swap_watermark: u64,
    largest_child: u64,
    truth: u64,
    evidence: Evidence,
}

impl Simulation {
    /// Over the limit, cache goes first and then memory goes to swap.
    fn charge(&mut self, needed: u64, cache: u64) {
        (self.resident, self.cache) = (self.resident + needed, self.cache + cache);
        let excess = (self.resident + self.cache).saturating_sub(self.limit);
        let dropped = excess.min(self.cache);
        (self.reclaims, self.squeezed) = (self.reclaims + excess, self.squeezed + dropped);
        (self.cache, self.resident) = (self.cache - dropped, self.resident - (excess - dropped));
        self.swap += excess - dropped;
        self.recent_watermark = self.recent_watermark.max(self.resident + self.cache);
        self.watermark = self.watermark.max(self.recent_watermark);
        self.swap_watermark = self.swap_watermark.max(self.swap);
        self.truth = self.truth.max(self.resident + self.swap);
    }

    fn free(&mut self, size: u64) {
        let resident = size.min(self.resident);
        (self.resident, self.swap) = (self.resident - resident, self.swap.saturating_sub(size - resident));
    }

    fn reading(&mut self, t: f64, kernel: Kernel) -> MeterReading {
        let (need, charged) = (Bytes::mib(self.resident + self.swap), self.resident + self.cache);
        let recent = std::mem::replace(&mut self.recent_watermark, charged);
        MeterReading {
            t,
            need,
            certain: need,
            swap: Bytes::mib(self.swap),
            cache: Bytes::mib(self.cache),
            charged: Bytes::mib(charged),
            watermark: (kernel != Kernel::NoWatermark).then_some(Bytes::mib(self.watermark)),
            recent_watermark: (kernel == Kernel::Resettable).then_some(Bytes::mib(recent)),
            reclaims: self.reclaims,
            squeezed: Bytes::mib(self.squeezed),
            room: Some(Bytes::mib(self.limit - charged)),
        }
    }
}

/// The truth, and what the estimator makes of it.
fn play(events: &[Event], limit: u64, kernel: Kernel) -> (Bytes, Peak) {
    let mut cgroup = Simulation { limit, ..Simulation::default() };
    let mut estimator = Estimator::default();
    for (t, event) in [Sample].iter().chain(events).chain(&[Sample]).enumerate() {
        match *event {
            Take(size) => {
                cgroup.charge(size, 0);
                cgroup.evidence.faulted += Bytes::mib(size);
            }
            Free(size) => cgroup.free(size),
            Child(size) => {
                cgroup.charge(size, 0);
                cgroup.free(size);
                cgroup.largest_child = cgroup.largest_child.max(size);
                cgroup.evidence.faulted += Bytes::mib(size);
                cgroup.evidence.faulted_by_the_dead += Bytes::mib(size);
            }
            Churn(size) => cgroup.evidence.faulted += Bytes::mib(size),
            WriteTmpfs(size) => {
                cgroup.charge(size, 0);
                cgroup.evidence.written_elsewhere += Bytes::mib(size);
            }
            Cache(size) => {
                cgroup.charge(0, size);
                cgroup.evidence.cache_inflow += Bytes::mib(size);
            }
            DropCache(size) => cgroup.cache = cgroup.cache.saturating_sub(size),
            Sample => {
                let evidence = std::mem::take(&mut cgroup.evidence);
                estimator.observe(cgroup.reading(t as f64, kernel), &evidence);
            }
        }
    }
    estimator.observe_exit(Bytes::mib(cgroup.largest_child));
    let ceiling =
        (kernel != Kernel::NoWatermark).then_some(Bytes::mib(cgroup.watermark + cgroup.swap_watermark));
    (Bytes::mib(cgroup.truth), estimator.bounded(ceiling))
}

fn assert_exact(events: &[Event], limit: u64, kernels: &[Kernel]) {
    for kernel in kernels {
        let (truth, peak) = play(events, limit, *kernel);
        assert_eq!(peak.bytes, truth, "{kernel:?}");
    }
}

const WATERMARKS: &[Kernel] = &[Kernel::Watermark, Kernel::Resettable];
const ALL: &[Kernel] = &[Kernel::NoWatermark, Kernel::Watermark, Kernel::Resettable];

#[test]
fn a_spike_between_samples_is_found() {
    assert_exact(&[Take(20), Sample, Take(400), Free(400)], 1000, WATERMARKS);
}

#[test]
fn a_file_that_came_and_went_between_samples_is_no_spike() {
    assert_exact(&[Take(100), Sample, Cache(400), DropCache(400)], 1000, ALL);
}

#[test]
fn cache_that_was_reclaimed_and_then_deleted_is_no_spike() {
    assert_exact(&[Take(26), Cache(300), Sample, Cache(20), Churn(300), DropCache(200)], 200, ALL);
}

#[test]
fn cache_that_came_uncounted_and_went_is_no_spike() {
    let (need, top) = (Bytes::mib(100), Some(Bytes::mib(500)));
    let from = MeterReading { need, charged: need, ..MeterReading::default() };
    let window = Window { from, to: MeterReading { recent_watermark: top, ..from } };
    assert_eq!(window.hidden_peak(&Evidence::default()), None);
}

#[test]
fn cache_that_another_step_squeezed_out_is_no_spike() {
    let (need, cache) = (Bytes::mib(10), Bytes::mib(190));
    let from = MeterReading {
        need,
        cache,
        charged: need + cache,
        room: Some(Bytes::ZERO),
        ..MeterReading::default()
    };
    let to = MeterReading {
        cache: Bytes::ZERO,
        charged: need,
        recent_watermark: Some(from.charged),
        reclaims: 1,
        squeezed: cache,
        ..from
    };
    assert_eq!(
        Window { from, to }.hidden_peak(&Evidence { faulted: Bytes::mib(999), ..Evidence::default() }),
        None
    );
}

#[test]
fn a_file_in_tmpfs_that_came_and_went_is_a_spike() {
    assert_exact(&[Take(10), Sample, WriteTmpfs(200), Free(200)], 1000, WATERMARKS);
}

#[test]
fn a_spike_that_squeezed_the_cache_is_found() {
    assert_exact(&[Cache(400), Sample, Take(300), Free(300)], 500, WATERMARKS);
}

#[test]
fn a_child_under_an_older_watermark_is_found_when_it_is_reaped() {
    assert_exact(&[Cache(900), Sample, DropCache(900), Take(50), Sample, Child(200), Sample], 1000, ALL);
}

#[test]
fn a_child_is_not_added_to_those_that_ran_before_and_after_it() {
    let mut estimator = Estimator::default();
    let [before, after] =
        [120, 130].map(|mib| MeterReading { need: Bytes::mib(mib), ..MeterReading::default() });
    let (faulted_by_the_dead, held_by_the_dead) = (Bytes::mib(200), Bytes::mib(20));
    estimator.observe(before, &Evidence::default());
    estimator.observe(after, &Evidence { faulted_by_the_dead, held_by_the_dead, ..Evidence::default() });
    assert_eq!(estimator.observe_exit(Bytes::mib(200)).map(|spike| spike.bytes), Some(Bytes::mib(300)));
}

#[test]
fn a_child_that_only_mapped_a_file_is_no_spike() {
    let mut estimator = Estimator::default();
    let reading = MeterReading { need: Bytes::mib(100), ..MeterReading::default() };
    estimator.observe(reading, &Evidence::default());
    estimator.observe(reading, &Evidence { faulted_by_the_dead: Bytes::mib(25), ..Evidence::default() });
    assert_eq!(
        (estimator.observe_exit(Bytes::mib(400)), estimator.estimate().bytes),
        (None, Bytes::mib(100))
    );
}

#[test]
fn other_jobs_huge_faults_do_not_turn_a_mapped_file_into_a_spike() {
    let mut estimator = Estimator::default();
    let (need, charged) = (Bytes::mib(100), Bytes::mib(500));
    let before = MeterReading { need, charged: need, watermark: Some(need), ..MeterReading::default() };
    let after = MeterReading { cache: Bytes::mib(400), charged, watermark: Some(charged), ..before };
    let excursion = Some(Excursion { before: need, top: charged, after: need });
    estimator.observe(before, &Evidence::default());
    estimator.observe(after, &Evidence { faulted_by_the_dead: charged, excursion, ..Evidence::default() });
    assert_eq!((estimator.observe_exit(charged), estimator.estimate().bytes), (None, need));
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let kinds: [fn(u64) -> Event; 8] = [Take, Free, Child, WriteTmpfs, Cache, Churn, DropCache, |_| Sample];
    prop::collection::vec((0..kinds.len(), 1..500u64).prop_map(move |(kind, size)| kinds[kind](size)), 0..60)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_truth_and_the_estimate_lie_within_the_bounds(events in events(), limit in 100..5000u64, kernel in prop::sample::select(ALL)) {
        let (truth, peak) = play(&events, limit, kernel);
        let bounds = peak.low_bytes..=peak.high_bytes.unwrap_or(Bytes(u64::MAX));
        prop_assert!(bounds.contains(&truth) && bounds.contains(&peak.bytes), "{truth} {peak:?}");
    }

    /// A child's size is laid on what the others held at a sample, which may not be what they held then.
    #[test]
    fn no_cache_that_comes_is_reclaimed_or_vanishes_raises_the_estimate(mut events in events(), limit in 100..5000u64, kernel in prop::sample::select(ALL)) {
        events.retain(|event| !matches!(event, Child(_)));
        let (truth, peak) = play(&events, limit, kernel);
        prop_assert!(peak.bytes <= truth, "{truth} {peak:?}");
    }

    #[test]
    fn without_cache_or_swap_the_estimate_is_right(mut events in events(), kernel in prop::sample::select(WATERMARKS)) {
        events.retain(|event| !matches!(event, Cache(_)));
        let (truth, peak) = play(&events, 100_000, kernel);
        prop_assert!(!stands_out(truth, peak.bytes) && peak.bytes <= truth, "{truth} {peak:?}");
    }
}

/// 150 is held, and 180 more come and go. The watermark shows that at the third reading.
fn spike_with_faults_counted_at(reading: usize, recent_watermark: u64) -> u64 {
    let mut estimator = Estimator::default();
    for number in 0..5 {
        let held = Bytes::mib(150);
        let now = MeterReading {
            t: number as f64,
            need: held,
            charged: held,
            watermark: Some(Bytes::mib(if number >= 2 { 330 } else { 150 })),
            recent_watermark: Some(Bytes::mib(if number == 2 { recent_watermark } else { 150 })),
            ..MeterReading::default()
        };
        let faulted = Bytes::mib(if number == reading { 180 } else { 0 });
        estimator.observe(now, &Evidence { faulted, ..Evidence::default() });
    }
    estimator.estimate().bytes.whole_mib()
}

#[test]
fn a_spike_counts_although_its_faults_were_counted_a_little_sooner_or_later() {
    assert_eq!([1, 2, 3, 4].map(|reading| spike_with_faults_counted_at(reading, 330)), [330; 4]);
    assert_eq!(spike_with_faults_counted_at(2, 150), 330, "it fell just before the recent watermark's reset");
    assert_eq!(spike_with_faults_counted_at(9, 330), 150, "without faults it was cache");
}
