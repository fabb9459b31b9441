//! Pools in trees that are written out here, and in those that the tracker makes of samples.

use super::*;
use memprofile_core::track::sample::{Opening, ProcessReading, Tally};
use memprofile_core::track::{Sample, Tracker};

/// `(pid, parent, name, MiB, MiB of those that it inherited)`.
type Process<'a> = (i32, i32, &'a str, u64, u64);

fn tree(processes: &[Process], unseen: u64) -> ProcessTree {
    let node = |&(pid, parent, name, anon, inherited): &Process| TreeNode {
        pid: Pid(pid),
        parent: Pid(parent),
        name: name.into(),
        count: 1,
        is_fork: inherited > 0,
        own_bytes: Bytes::mib(anon - inherited),
        inherited_bytes: Bytes::mib(inherited),
        most_inherited_bytes: Bytes::mib(inherited),
        ..TreeNode::default()
    };
    let processes: Vec<TreeNode> = processes.iter().map(node).collect();
    let own: Bytes = processes.iter().map(|it| it.own_bytes).sum();
    ProcessTree { bytes: own + Bytes::mib(unseen), unseen_bytes: Bytes::mib(unseen), processes }
}

/// Its parent, count, total and what was copied.
fn pool(processes: &[Process], unseen: u64) -> Option<(i32, u32, u64, u64)> {
    let found = pool_in(&tree(processes, unseen))?;
    Some((found.parent.0, found.count, found.total_bytes.whole_mib(), found.copied_bytes.whole_mib()))
}

fn workers_of(mut totals: Totals) -> Option<Workers> {
    find_workers(&mut totals);
    totals.workers
}

fn replay(opening: &Opening, samples: &[Sample]) -> Workers {
    let mut tracker = Tracker::new(opening);
    for sample in samples {
        tracker.observe(sample);
    }
    workers_of(tracker.totals()).unwrap()
}

fn add_to(sample: &mut Sample, (pid, parent, name, mib): (i32, i32, &str, u64)) {
    let mut reading = ProcessReading { pid: Pid(pid), ..ProcessReading::default() };
    reading.stat.parent = Pid(parent);
    reading.stat.name = name.into();
    let status = reading.status.get_or_insert_default();
    status.anon = Bytes::mib(mib);
    status.watermark = status.anon;
    sample.census.born.push((reading.pid, None));
    sample.census.read.push(reading);
}

/// A sample of `make` with so many compilers of 100 MiB, each under its own `g++`.
fn compilers(count: i32) -> Sample {
    let mut sample = Sample { t: 1.0, ..Sample::default() };
    add_to(&mut sample, (2, 1, "make", 1));
    for number in 0..count {
        add_to(&mut sample, (10_000 + number, 2, "g++", 1));
        add_to(&mut sample, (20_000 + number, 10_000 + number, "cc1", 100));
    }
    sample
}

/// Three forks that copy their parent's pages, as `tests/lab/record-tapes.sh` recorded them.
fn tapes_of_copies() -> [(Opening, Vec<Sample>); 2] {
    ["v1", "v2"].map(|version| {
        let path = format!("{}/../tests/fixtures/tapes/{version}-copies.jsonl", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(path).unwrap();
        let (opening, samples) = text.split_once('\n').unwrap();
        let samples = samples.lines().map(|line| serde_json::from_str(line).unwrap());
        (serde_json::from_str(opening).unwrap(), samples.collect())
    })
}

#[track_caller]
fn assert_three_workers_copied(workers: Workers) {
    assert_eq!(workers.count, 3);
    assert!((125..138).contains(&workers.copied_bytes.whole_mib()), "{workers:?}");
}

#[test]
fn workers_have_copied_their_parents_pages_although_they_are_starting_commands() {
    for (opening, samples) in tapes_of_copies() {
        assert_three_workers_copied(replay(&opening, &samples));
    }
}

#[test]
fn copies_are_found_although_each_new_high_left_a_process_unread() {
    for (opening, mut samples) in tapes_of_copies() {
        let (first, _) = samples.iter().find_map(|sample| sample.census.born.first().copied()).unwrap();
        // All have made their copies by then.
        for sample in samples.iter_mut().take_while(|sample| sample.t < 8.0) {
            sample.census.skipped.push(first);
        }
        assert_three_workers_copied(replay(&opening, &samples));
    }
}

#[test]
fn a_pool_that_is_one_short_at_a_kill_still_counts_its_victim() {
    let mut opening =
        Opening { tally: Tally::Exact { tasks: "t".into(), job: "j".into() }, ..Opening::default() };
    opening.baseline.kills.counter = Some(0);
    for (kills, is_reaped, expected) in [(1, true, 4), (1, false, 4), (0, true, 3), (0, false, 3)] {
        let mut last = Sample { t: 1.1, ..Sample::default() };
        last.kills.counter = Some(kills);
        for number in 1..4 {
            add_to(&mut last, (20_000 + number, 10_000 + number, "cc1", 140));
        }
        match is_reaped {
            true => last.census.gone.push(Pid(20_000)),
            false => add_to(&mut last, (20_000, 10_000, "cc1", 0)),
        }
        last.census.born.clear();
        let workers = replay(&opening, &[compilers(4), last]);
        assert_eq!((workers.count, workers.total_bytes.whole_mib()), (expected, 420 + 100 * kills));
    }
}

#[test]
fn a_pool_of_thousands_is_counted_whole() {
    let workers = replay(&Opening::default(), &[compilers(3000)]);
    assert_eq!((workers.parent, workers.count), (Pid(2), 3000));
    assert_eq!((workers.total_bytes, workers.largest_bytes), (Bytes::mib(300_000), Bytes::mib(100)));
}

#[test]
fn the_pool_that_an_earlier_release_recorded_is_kept() {
    let workers = Some(Workers { count: 3, ..Workers::default() });
    assert_eq!(workers_of(Totals { workers: workers.clone(), ..Totals::default() }), workers);
}

#[test]
fn a_pool_is_outgrown_by_a_worker_but_not_by_its_parent() {
    let with =
        |parent, worker| tree(&[(2, 1, "py", parent, 0), (3, 2, "py", worker, 0), (4, 2, "py", 50, 0)], 0);
    let known = pool_in(&with(20, 100)).unwrap();
    assert!(is_outgrown(&known, &with(20, 290)));
    assert!(!is_outgrown(&known, &with(20, 120)) && !is_outgrown(&known, &with(290, 100)));
}

#[test]
fn a_pool_that_has_gone_by_the_last_high_counts_if_it_held_half_as_much() {
    let earlier = tree(&[(2, 1, "py", 20, 0), (3, 2, "py", 100, 0), (4, 2, "py", 100, 0)], 0);
    for (parent, expected) in [(300, Some(2)), (420, None)] {
        let trees = vec![earlier.clone(), tree(&[(2, 1, "py", parent, 0)], 0)];
        assert_eq!(workers_of(Totals { trees, ..Totals::default() }).map(|pool| pool.count), expected);
    }
}

#[test]
fn compilers_have_make_for_their_parent_and_slurms_tasks_have_none() {
    let make = [
        (2, 1, "make", 1, 0),
        (3, 2, "g++", 1, 0),
        (4, 2, "g++", 1, 0),
        (5, 3, "cc1", 90, 0),
        (6, 4, "cc1", 60, 0),
    ];
    assert_eq!(pool(&make, 0), Some((2, 2, 150, 0)));
    assert_eq!(pool(&[(2, 1, "solve", 90, 0), (3, 1, "solve", 90, 0)], 0), None);
    assert_eq!(pool(&[(2, 1, "sh", 1, 0), (3, 2, "R", 90, 0), (4, 2, "R", 9, 0)], 0), None);
}

#[test]
fn a_fork_that_has_begun_late_is_one_of_the_workers() {
    let forks = [(2, 1, "R", 20, 0), (3, 2, "R", 80, 20), (4, 2, "R", 80, 20), (5, 2, "R", 30, 20)];
    assert_eq!(pool(&forks, 0), Some((2, 3, 130, 0)));
    assert_eq!(pool(&[forks[0], forks[1], forks[3]], 0), None);
}

#[test]
fn a_worker_that_is_starting_a_command_is_still_a_worker() {
    let parent = (2, 1, "py", 100, 0);
    let copying = [3, 4, 5].map(|pid| (pid, 2, "py", 100, 100));
    let allocating = [3, 4, 5].map(|pid| (pid, 2, "py", 180, 100));
    let spawned = [3, 4, 5].map(|pid| (pid, 2, "py", 80, 0));
    for (workers, unseen, copied) in [(copying, 240, 240), (allocating, 0, 0), (spawned, 0, 0)] {
        let mut processes = [&[parent], &workers[..]].concat();
        for (pid, _, name, anon, _) in workers {
            processes.push((pid + 10, pid, name, anon, anon));
            let (found_parent, count, total, found_copied) = pool(&processes, unseen).unwrap();
            assert_eq!((found_parent, count), (2, 3), "{processes:?}");
            assert!(total.abs_diff(240) <= 1 && found_copied.abs_diff(copied) <= 1, "{processes:?}");
        }
    }
}

#[test]
fn what_only_the_cgroup_sees_is_copied_unless_the_parent_never_had_it() {
    let forks = |anon, inherited| {
        [(2, 1, "py", 100, 0), (3, 2, "py", anon, inherited), (4, 2, "py", anon, inherited)]
    };
    assert_eq!(pool(&forks(100, 100), 160), Some((2, 2, 160, 160)));
    assert_eq!(pool(&forks(180, 100), 0), Some((2, 2, 160, 0)));
    assert_eq!(pool(&forks(180, 180), 160), Some((2, 2, 160, 0)));
    assert_eq!(pool(&forks(100, 100), 0), None);
}
