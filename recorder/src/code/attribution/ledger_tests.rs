//! The census and the ledger together, on address spaces that are made up.

use super::census::{Census, Page, Probes};
use super::ledger::{Ledger, overlap};
use super::observation::{Observation, Size, StackSource};
use super::stack_id::StackId;
use super::sweeps::{Fault, Pages, Touch};
use super::{Attribution, CensusReason};
use crate::code::MIB;
use crate::maps::{Backing, Mapping};
use memprofile_core::units::Pid;
use std::cell::Cell;
use std::ops::Range;

/// Ranges are in MiB.
fn touch(ledger: &mut Ledger, mib: Range<u64>, stack: u32) {
    let (range, bytes) = (mib.start * MIB..mib.end * MIB, (mib.end - mib.start) * MIB);
    let touch = Touch { range, bytes, is_huge: false, ..Touch::default() };
    ledger.notice(&touch);
    ledger.place(&touch, StackId(stack));
    ledger.resize(ledger.resident() + bytes);
}

/// In one mapping of 64 TiB. Gives the number of probes.
fn count(census: &mut Census, ledger: &mut Ledger, pages: &[(Range<u64>, Page)]) -> u64 {
    count_while_growing(census, ledger, pages, 0)
}

fn count_while_growing(
    census: &mut Census,
    ledger: &mut Ledger,
    pages: &[(Range<u64>, Page)],
    mib: u64,
) -> u64 {
    let mappings = [Mapping { range: 0..64 << 40, backing: Backing::Private, ..Mapping::default() }];
    let probes = Cell::new(0);
    let page = |address: u64| {
        probes.set(probes.get() + 1);
        Some(
            pages
                .iter()
                .find(|(mib, _)| mib.contains(&(address / MIB)))
                .map_or(Page::Absent, |(_, page)| *page),
        )
    };
    let mut found = census.probe(&mappings, &ledger.owners, page).unwrap();
    found.resident = ledger.resident() + mib * MIB;
    let count = census.count(found, ledger.resident(), &mut ledger.owners);
    ledger.take_census(count);
    probes.get()
}

fn held_after(ledger: &mut Ledger, pages: &[(Range<u64>, Page)]) -> Vec<(u32, u64)> {
    count(&mut Census::new(1, ledger.resident()), ledger, pages);
    let mut held: Vec<_> = ledger.held().map(|(stack, bytes)| (stack.0, bytes / MIB)).collect();
    // As in a report. The cell at the edge of what was freed stays owned.
    held.retain(|(_, mib)| *mib > 0);
    held.sort_unstable();
    held
}

#[test]
fn what_was_freed_is_blamed_on_nothing_even_when_read_fills_its_addresses() {
    let mut ledger = Ledger::new(0, false);
    touch(&mut ledger, 0..100, 1);
    touch(&mut ledger, 100..300, 2);
    ledger.resize(100 * MIB);
    assert_eq!(held_after(&mut ledger, &[(0..100, Page::Exclusive)]), [(1, 100)]);
    ledger.resize(300 * MIB);
    assert_eq!(held_after(&mut ledger, &[(0..300, Page::Exclusive)]), [(1, 100)]);
}

#[test]
fn an_array_that_must_have_been_freed_keeps_nothing_although_its_addresses_are_filled_before_a_census() {
    let mut ledger = Ledger::new(10 * MIB, false);
    touch(&mut ledger, 0..400, 1);
    ledger.resize(10 * MIB);
    ledger.resize(310 * MIB);
    assert_eq!(held_after(&mut ledger, &[(0..300, Page::Exclusive)]), []);
}

#[test]
fn what_a_line_keeps_beside_the_array_that_it_frees_stays_its_own() {
    let mut ledger = Ledger::new(10 * MIB, false);
    touch(&mut ledger, 0..440, 1);
    ledger.resize(50 * MIB);
    assert_eq!(held_after(&mut ledger, &[(0..40, Page::Exclusive)]), [(1, 40)]);
}

#[test]
fn a_sweep_over_huge_pages_leaves_nothing_to_the_array_that_was_there_before() {
    for length in [100, 126] {
        let mut ledger = Ledger::new(0, false);
        touch(&mut ledger, 0..length, 1);
        for end in (2..length).step_by(26) {
            let range = end.saturating_sub(26) * MIB..end * MIB;
            ledger.place(&Touch { range, bytes: 26 * MIB, is_huge: true, ..Touch::default() }, StackId(2));
        }
        assert_eq!(held_after(&mut ledger, &[(0..length, Page::Exclusive)]), [(2, length)]);
    }
}

#[test]
fn a_sweep_over_huge_pages_has_its_ends_wherever_its_samples_fall_and_whatever_follows() {
    for first in (0..26).step_by(2) {
        let mut ledger = Ledger::new(150 * MIB, false);
        let huge = (first + 2..=150)
            .step_by(26)
            .map(|end: u64| (end.saturating_sub(26).max(first) * MIB..end * MIB, 26 * MIB, true, 1));
        for (range, bytes, is_huge, stack) in huge.chain([(900 * MIB..900 * MIB + 4096, 13 * 4096, false, 2)])
        {
            let touch = Touch { range, bytes, is_huge, ..Touch::default() };
            ledger.notice(&touch);
            ledger.place(&touch, StackId(stack));
        }
        ledger.resize(150 * MIB);
        assert_eq!(held_after(&mut ledger, &[(0..150, Page::Exclusive)]), [(1, 150)], "from {first}");
    }
}

#[test]
fn an_array_of_one_sample_goes_whole_to_a_stack_that_is_learned_after_a_census() {
    let mut ledger = Ledger::new(0, false);
    let touch = Touch { range: 24 * MIB..26 * MIB, bytes: 26 * MIB, is_huge: true, ..Touch::default() };
    ledger.notice(&touch);
    ledger.place(&touch, StackId::UNKNOWN);
    ledger.resize(50 * MIB);
    assert_eq!(held_after(&mut ledger, &[(0..50, Page::Exclusive)]), []);
    ledger.correct(&touch, StackId(1));
    assert_eq!(held_after(&mut ledger, &[(0..50, Page::Exclusive)]), [(1, 50)]);
}

#[test]
fn memory_that_mremap_moved_keeps_its_stack() {
    let mut ledger = Ledger::new(0, false);
    touch(&mut ledger, 0..100, 1);
    touch(&mut ledger, 1000..1200, 2);
    touch(&mut ledger, 300..340, 2);
    assert_eq!(held_after(&mut ledger, &[(0..340, Page::Exclusive)]), [(1, 100), (2, 240)]);
}

#[test]
fn memory_that_was_only_read_holds_nothing() {
    let mut ledger = Ledger::new(0, false);
    touch(&mut ledger, 0..100, 1);
    touch(&mut ledger, 100..500, 2);
    ledger.resize(100 * MIB);
    assert_eq!(held_after(&mut ledger, &[(0..100, Page::Exclusive), (100..500, Page::Shared)]), [(1, 100)]);
}

#[test]
fn a_fork_counts_only_what_it_has_written() {
    let (mut parent, mut child) = (Ledger::new(0, false), Ledger::new(200 * MIB, true));
    touch(&mut parent, 0..200, 1);
    touch(&mut child, 0..50, 2);
    child.resize(200 * MIB);
    let (mut census, pages) =
        (Census::new(2, 200 * MIB), [(0..50, Page::Exclusive), (50..200, Page::Shared)]);
    for (ledger, stack, mib) in [(&mut parent, 1, 200), (&mut child, 2, 50)] {
        count(&mut census, ledger, &pages);
        assert_eq!(
            (ledger.held().collect::<Vec<_>>(), ledger.size()),
            (vec![(StackId(stack), mib * MIB)], mib * MIB)
        );
    }
}

#[test]
fn what_a_fork_takes_during_a_census_counts_once() {
    let mut census = Census::new(2, 200 * MIB);
    count(&mut census, &mut Ledger::new(200 * MIB, false), &[(0..200, Page::Shared)]);
    let mut child = Ledger::new(200 * MIB, true);
    count_while_growing(&mut census, &mut child, &[(0..200, Page::Shared), (200..280, Page::Exclusive)], 80);
    child.resize(280 * MIB);
    assert_eq!(child.size() / MIB, 80);
}

#[test]
fn what_a_polled_line_takes_during_a_census_is_its_own() {
    let mut ledger = Ledger::new(0, false);
    touch(&mut ledger, 400..500, 1);
    ledger.resize(140 * MIB);
    ledger.place_polled(StackId(2), 40 * MIB);
    let pages = [(0..60, Page::Exclusive), (400..500, Page::Exclusive)];
    count_while_growing(&mut Census::new(1, 160 * MIB), &mut ledger, &pages, 20);
    ledger.resize(160 * MIB);
    assert!(ledger.held().any(|held| held == (StackId(2), 60 * MIB)));
}

#[test]
fn shared_memory_is_in_doubt_from_when_a_second_process_touches_it_until_a_census() {
    let mut ledgers = [Ledger::new(0, false), Ledger::new(0, false)];
    ledgers[0].share(100 * MIB);
    assert_eq!(overlap(ledgers.iter()), 0);
    held_after(&mut ledgers[0], &[]);
    ledgers[1].share(60 * MIB);
    assert_eq!(overlap(ledgers.iter()), 60 * MIB);
    held_after(&mut ledgers[1], &[]);
    assert_eq!(overlap(ledgers.iter()), 0);
}

#[test]
fn a_tebibyte_in_one_process_or_in_128_takes_few_probes_and_few_claims() {
    for ranks in [1, 128] {
        let (each, mut probes) = ((1 << 20) / ranks, 0);
        let mut census = Census::new(ranks as usize, each * MIB);
        for _ in 0..ranks {
            let mut ledger = Ledger::new(0, false);
            // Two lines take turns, three to one.
            for start in (0..each).step_by(16) {
                touch(&mut ledger, start..start + 12, 1);
                touch(&mut ledger, start + 12..start + 16, 2);
            }
            while ledger.owners.len() > 20_000 / ranks as usize {
                ledger.owners.coarsen();
            }
            probes += count(&mut census, &mut ledger, &[(0..each, Page::Exclusive)]);
            let share =
                ledger.held().find(|(stack, _)| *stack == StackId(1)).unwrap().1 as f64 / (each * MIB) as f64;
            assert!((share - 0.75).abs() < if ranks == 1 { 0.05 } else { 0.15 }, "{share}");
        }
        assert!(probes < 60_000, "{probes}");
    }
}

#[test]
fn a_census_that_skipped_the_heaps_is_followed_by_one_at_rest() {
    let (pid, resident) = (Pid(1), 400 * MIB);
    let mut attribution = Attribution::new(Pages { small: 4096, huge: 2 * MIB });
    attribution.observe(Observation::Started { pid, start_ticks: 0, resident, is_fork: false });
    let mut reason_after_census = |has_skipped_heaps| {
        let mut probes = Probes::default();
        probes.has_skipped_heaps = has_skipped_heaps;
        attribution.observe(Observation::Census { time: 1, cell: MIB, probes: vec![(pid, probes)] });
        attribution.reason_for_census(true)
    };
    assert!(matches!(reason_after_census(true), Some(CensusReason::AtRest)));
    assert!(matches!(reason_after_census(true), Some(CensusReason::AtRest)));
    assert!(reason_after_census(false).is_none());
}

#[test]
fn a_census_corrects_a_peak_in_which_a_fork_seemed_to_have_copied_pages() {
    let (parent, fork) = (Pid(1), Pid(2));
    let mut attribution = Attribution::new(Pages { small: 4096, huge: 2 * MIB });
    for pid in [parent, fork] {
        attribution.observe(Observation::Started {
            pid,
            start_ticks: 0,
            resident: 600 * MIB,
            is_fork: pid == fork,
        });
    }
    // One sample stands for 26 MiB, of which the fork has taken 6.
    let fault = Fault { address: 600 * MIB, page_size: Some(2 * MIB), weight: 1, ..Fault::default() };
    attribution.observe(Observation::Fault {
        pid: fork,
        tid: 2,
        fault,
        source: StackSource::Sample(StackId(1)),
    });
    let size = Size { resident: 606 * MIB, shared: 0 };
    attribution.observe(Observation::Sizes { time: 1, sizes: vec![(fork, Some(size))] });
    attribution.observe(Observation::Tick { time: 1, is_hurried: false });
    assert_eq!(attribution.peak.size() / MIB, 626);

    let probe = |(pid, mib): (Pid, u64)| {
        let mappings = [Mapping { range: 0..mib * MIB, backing: Backing::Private, ..Mapping::default() }];
        let page = |address| Some(if address < 600 * MIB { Page::Shared } else { Page::Exclusive });
        let owners = &attribution.account(pid).unwrap().ledger.owners;
        (pid, Census::with_cell(MIB).probe(&mappings, owners, page).unwrap())
    };
    let probes = [(parent, 600), (fork, 606)].map(probe).into();
    attribution.observe(Observation::Census { time: 2, cell: MIB, probes });
    assert_eq!(attribution.peak.size() / MIB, 606);
}
