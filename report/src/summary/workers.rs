//! Finds the pool in the trees of a step's processes: those of one program and of like size, under one parent.

use memprofile_core::records::{ProcessTree, Totals, TreeNode, Workers};
use memprofile_core::units::{Bytes, Pid};
use std::collections::{BTreeMap, BTreeSet};

const SMALLEST: Bytes = TreeNode::SMALLEST;

/// `make` starts a shell, which starts `g++`, which starts the compiler.
const MOST_GENERATIONS: usize = 4;

type Nodes<'a> = BTreeMap<Pid, &'a TreeNode>;

/// Earlier releases recorded no trees but the pool itself, which is left as it is.
pub fn find_workers(totals: &mut Totals) {
    let Some((latest, earlier)) = totals.trees.split_last() else { return };
    // By the last high, some of the workers may have gone.
    let still_holds =
        |pool: &Workers| pool.total_bytes > latest.bytes.times(0.5) && !is_outgrown(pool, latest);
    let pools = earlier.iter().filter_map(pool_in).filter(still_holds).chain(pool_in(latest));
    totals.workers = pools.max_by_key(|pool| pool.total_bytes);
}

fn pool_in(tree: &ProcessTree) -> Option<Workers> {
    let nodes: Nodes = tree.processes.iter().map(|it| (it.pid, it)).collect();
    let candidates = possible_workers(&nodes);
    // A fork that copies a page does not grow, so its copies show only in what the cgroup holds beyond the processes.
    let inherited: Bytes = candidates.iter().map(|it| it.inherited_bytes).sum();
    let copies = tree.unseen_bytes.min(inherited);
    let held = |it: &TreeNode| it.own_bytes + copies.times(it.inherited_bytes.fraction_of(inherited));
    let size = |it: &TreeNode| it.each(held(it));
    let total = |pool: &[&TreeNode]| pool.iter().map(|it| held(it)).sum::<Bytes>();

    let mut programs: BTreeMap<&str, Vec<&TreeNode>> = BTreeMap::new();
    for it in &candidates {
        programs.entry(&it.name).or_default().push(it);
    }
    let mut pool = programs.into_values().filter(|pool| count(pool) > 1).max_by_key(|pool| total(pool))?;
    let starter = starter_of_orphans(&pool, &nodes);
    pool.retain(|it| starter.is_none_or(|starter| starter.pid != it.pid));
    let largest = *pool.iter().max_by_key(|it| size(it))?;
    let (mut pool, smaller): (Vec<_>, Vec<_>) =
        pool.into_iter().partition(|it| size(it) >= SMALLEST.max(size(largest).times(0.25)));
    if count(&pool) < 2 {
        return None;
    }
    // Beside those of like size, a fork of the same parent is a worker that has begun late.
    let is_late = |it: &&TreeNode| it.is_fork && it.parent == largest.parent && size(it) >= SMALLEST;
    pool.extend(smaller.into_iter().filter(is_late));

    let ancestors = |it: &TreeNode| {
        std::iter::successors(nodes.get(&it.parent), |up| nodes.get(&up.parent))
            .take(MOST_GENERATIONS)
            .copied()
    };
    let is_above_all = |up: &&TreeNode| pool.iter().all(|it| ancestors(it).any(|own| own.pid == up.pid));
    let parent = starter.or_else(|| ancestors(largest).find(is_above_all))?;
    let copied = |it: &&TreeNode| {
        let shared_once = it.most_inherited_bytes.min(parent.each(parent.anon()).times(it.count.into()));
        let allocated = it.anon() - shared_once;
        if it.is_fork && it.parent == parent.pid { held(it) - allocated } else { Bytes::ZERO }
    };
    Some(Workers {
        name: largest.name.clone(),
        pid: largest.pid,
        parent: parent.pid,
        parent_name: parent.name.clone(),
        count: count(&pool),
        total_bytes: total(&pool),
        largest_bytes: size(largest),
        copied_bytes: pool.iter().map(copied).sum(),
    })
}

fn count(nodes: &[&TreeNode]) -> u32 {
    nodes.iter().map(|it| it.count).fold(0, u32::saturating_add)
}

/// Without the parents of pools, which are the same program as their workers.
fn possible_workers<'a>(nodes: &Nodes<'a>) -> Vec<&'a TreeNode> {
    let large = nodes.values().copied().filter(|it| it.each(it.anon()) >= SMALLEST);
    let mut offspring: BTreeMap<Pid, Vec<&TreeNode>> = BTreeMap::new();
    for it in large.clone().filter(|it| nodes.get(&it.parent).is_some_and(|up| up.name == it.name)) {
        offspring.entry(it.parent).or_default().push(it);
    }
    // A command that a worker starts is a copy of that worker until its exec.
    let is_a_copy = |it: &TreeNode| it.is_fork && it.each(it.own_bytes) < SMALLEST;
    let mut left_out = BTreeSet::new();
    for (parent, children) in offspring {
        match children[..] {
            [only] if only.count <= nodes[&parent].count && is_a_copy(only) => left_out.insert(only.pid),
            _ => left_out.insert(parent),
        };
    }
    large.filter(|it| !left_out.contains(&it.pid)).collect()
}

/// Whether a worker has since become so large that the pool's figures no longer describe it.
fn is_outgrown(pool: &Workers, later: &ProcessTree) -> bool {
    let mut workers = later.processes.iter().filter(|it| it.name == pool.name && it.pid != pool.parent);
    workers.any(|it| it.each(it.own_bytes) > pool.largest_bytes.times(1.5))
}

/// R starts its workers through a shell that ends at once. They are then orphans, beside an older process of their task.
fn starter_of_orphans<'a>(pool: &[&'a TreeNode], nodes: &Nodes) -> Option<&'a TreeNode> {
    let oldest = *pool.iter().min_by_key(|it| (it.start_ticks, it.pid))?;
    let is_its_orphan =
        |it: &&TreeNode| !nodes.contains_key(&it.parent) && (it.task.is_none() || it.task == oldest.task);
    (oldest.task.is_some() && pool.iter().filter(|it| it.pid != oldest.pid).all(is_its_orphan))
        .then_some(oldest)
}

#[cfg(test)]
#[path = "workers_tests.rs"]
mod tests;
