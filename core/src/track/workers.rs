//! Finds the pool among a step's processes: those of one program and of like size, under one parent.

use super::process::Tracked;
use crate::records::Workers;
use crate::units::{Bytes, Pid};
use std::collections::{BTreeMap, BTreeSet};

const SMALLEST: Bytes = Bytes::mib(2);

/// `make` starts a shell, which starts `g++`, which starts the compiler.
const MOST_GENERATIONS: usize = 4;

/// `unseen` is what the cgroup holds beyond the sum of the processes. A fork that copies a page does not grow, so
/// that is where its copies show.
pub fn find(live: &BTreeMap<Pid, Tracked>, unseen: Bytes) -> Option<Workers> {
    let candidates = possible_workers(live);
    let inherited: Bytes = candidates.iter().map(|it| it.inherited).sum();
    let size = |it: &Tracked| it.own() + unseen.min(inherited).times(it.inherited.fraction_of(inherited));

    let mut programs: BTreeMap<&str, Vec<&Tracked>> = BTreeMap::new();
    for it in &candidates {
        programs.entry(&it.stat.name).or_default().push(it);
    }
    let total = |pool: &[&Tracked]| pool.iter().map(|it| size(it)).sum::<Bytes>();
    let mut pool = programs.into_values().filter(|pool| pool.len() > 1).max_by_key(|pool| total(pool))?;
    let starter = starter_of_orphans(&pool, live);
    pool.retain(|it| starter.is_none_or(|starter| starter.pid != it.pid));
    let largest = *pool.iter().max_by_key(|it| size(it))?;
    let is_of_like_size = |it: &Tracked| size(it) >= SMALLEST.max(size(largest).times(0.25));
    // Beside those, a fork of the same parent is a worker that has begun late.
    let has_like_ones = pool.iter().filter(|it| is_of_like_size(it)).count() > 1;
    let is_late = |it: &Tracked| it.stat.is_fork && it.stat.parent == largest.stat.parent;
    pool.retain(|it| is_of_like_size(it) || has_like_ones && is_late(it) && size(it) >= SMALLEST);

    let ancestors = |it: &Tracked| {
        std::iter::successors(live.get(&it.stat.parent), |up| live.get(&up.stat.parent))
            .take(MOST_GENERATIONS)
    };
    let is_above_all = |up: &&Tracked| pool.iter().all(|it| ancestors(it).any(|own| own.pid == up.pid));
    let parent = starter.or_else(|| ancestors(largest).find(is_above_all))?;
    let copied = |it: &&Tracked| {
        let shared_once = it.inherited_at_first.min(parent.status.anon + parent.status.swap);
        let allocated = it.status.anon + it.status.swap - shared_once;
        if it.stat.is_fork && it.stat.parent == parent.pid { size(it) - allocated } else { Bytes::ZERO }
    };
    (pool.len() > 1).then(|| Workers {
        name: largest.stat.name.clone(),
        pid: largest.pid,
        parent: parent.pid,
        parent_name: parent.stat.name.clone(),
        count: pool.len() as u32,
        total_bytes: total(&pool),
        largest_bytes: size(largest),
        copied_bytes: pool.iter().map(copied).sum(),
    })
}

/// Without the parents of pools, which are the same program as their workers.
fn possible_workers(live: &BTreeMap<Pid, Tracked>) -> Vec<&Tracked> {
    let large = live.values().filter(|it| it.status.anon >= SMALLEST && !it.has_departed);
    let mut offspring: BTreeMap<Pid, Vec<&Tracked>> = BTreeMap::new();
    for it in large.clone() {
        if live.get(&it.stat.parent).is_some_and(|up| up.stat.name == it.stat.name) {
            offspring.entry(it.stat.parent).or_default().push(it);
        }
    }
    let mut left_out = BTreeSet::new();
    for (parent, children) in offspring {
        match children[..] {
            // A command that a worker starts is a copy of that worker until its exec.
            [only] if only.stat.is_fork && only.own() < SMALLEST => left_out.insert(only.pid),
            _ => left_out.insert(parent),
        };
    }
    large.filter(|it| !left_out.contains(&it.pid)).collect()
}

/// Whether a worker has since become so large that the pool's figures no longer describe it.
pub fn is_outgrown(pool: &Workers, live: &BTreeMap<Pid, Tracked>) -> bool {
    let mut workers = live.values().filter(|it| it.stat.name == pool.name && it.pid != pool.parent);
    workers.any(|it| it.own() > pool.largest_bytes.times(1.5))
}

/// For a high at a kill. The victim may have gone while its memory has not, and that then counts for the other workers.
pub fn count_the_victim(found: &mut Option<Workers>, before: Option<&Workers>) {
    if let Some((now, before)) = found.as_mut().zip(before)
        && before.parent == now.parent
        && before.count == now.count + 1
    {
        now.count = before.count;
    }
}

/// R starts its workers through a shell that ends at once. They are then orphans, beside an older process of their task.
fn starter_of_orphans<'a>(pool: &[&'a Tracked], live: &BTreeMap<Pid, Tracked>) -> Option<&'a Tracked> {
    let oldest = *pool.iter().min_by_key(|it| (it.stat.start_ticks, it.pid))?;
    let is_its_orphan =
        |it: &&Tracked| !live.contains_key(&it.stat.parent) && (it.task.is_none() || it.task == oldest.task);
    (oldest.task.is_some() && pool.iter().filter(|it| it.pid != oldest.pid).all(is_its_orphan))
        .then_some(oldest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_that_is_one_short_at_a_kill_still_counts_its_victim() {
        for (left, expected) in [(3, 4), (2, 2), (5, 5)] {
            let mut found = Some(Workers { count: left, ..Workers::default() });
            count_the_victim(&mut found, Some(&Workers { count: 4, ..Workers::default() }));
            assert_eq!(found.unwrap().count, expected);
        }
    }

    /// Each is `(pid, parent, name, MiB, MiB of those that it inherited)`.
    fn live(processes: &[(i32, i32, &str, u64, u64)]) -> BTreeMap<Pid, Tracked> {
        let live = processes.iter().map(|&(pid, parent, name, anon, inherited)| {
            let mut it = Tracked::new(Pid(pid), None, 0.0);
            it.stat.parent = Pid(parent);
            it.stat.name = name.into();
            it.stat.is_fork = inherited > 0;
            it.status.anon = Bytes::mib(anon);
            it.inherited = Bytes::mib(inherited);
            it.inherited_at_first = Bytes::mib(inherited);
            (it.pid, it)
        });
        live.collect()
    }

    /// Its parent, count, total and what was copied.
    fn pool(processes: &[(i32, i32, &str, u64, u64)], unseen: u64) -> Option<(i32, u32, u64, u64)> {
        let found = find(&live(processes), Bytes::mib(unseen))?;
        Some((found.parent.0, found.count, found.total_bytes.whole_mib(), found.copied_bytes.whole_mib()))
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
    fn a_pool_is_outgrown_by_a_worker_but_not_by_its_parent() {
        let with =
            |parent, worker| live(&[(2, 1, "py", parent, 0), (3, 2, "py", worker, 0), (4, 2, "py", 50, 0)]);
        let known = find(&with(20, 100), Bytes::ZERO).unwrap();
        assert!(is_outgrown(&known, &with(20, 290)));
        assert!(!is_outgrown(&known, &with(20, 120)) && !is_outgrown(&known, &with(290, 100)));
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
}
