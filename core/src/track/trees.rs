//! Keeps the tree of the step's processes at its highs, in a bounded size however many they are.

use super::process::Tracked;
use crate::records::{ProcessTree, TreeNode};
use crate::units::{Bytes, Pid};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Beyond so many nodes, siblings that are alike share one.
const MOST_SINGLE_NODES: usize = 32;
const MOST_NODES: usize = 64;
const MOST_ANCESTORS: usize = 8;

#[derive(Default)]
pub struct Highs {
    latest: Option<ProcessTree>,
    /// An earlier high at which the memory was spread wider, as when workers have since left it to their parent.
    widest: Option<ProcessTree>,
    /// Pages that forks have copied show only in a sample that has read every process.
    has_missed_processes: bool,
}

impl Highs {
    pub fn wants_a_tree(&self, bytes: Bytes, has_read_all: bool) -> bool {
        let high = self.latest.as_ref().map_or(Bytes::ZERO, |tree| tree.bytes);
        bytes > high.times(1.01) || self.has_missed_processes && has_read_all && bytes > high.times(0.99)
    }

    pub fn add(&mut self, tree: ProcessTree, has_read_all: bool) {
        let earlier = [self.widest.take(), self.latest.take()].into_iter().flatten();
        // Of such a high, no part can have held half of the present one.
        let comparable = earlier.filter(|earlier| earlier.bytes > tree.bytes.times(0.5));
        self.widest = comparable.max_by_key(spread).filter(|earlier| spread(earlier) > spread(&tree));
        self.latest = Some(tree);
        self.has_missed_processes = !has_read_all;
    }

    /// The latest last.
    pub fn trees(&self) -> Vec<ProcessTree> {
        self.widest.iter().chain(&self.latest).cloned().collect()
    }
}

/// What was held outside the largest process.
fn spread(tree: &ProcessTree) -> Bytes {
    let largest = tree.processes.iter().map(|node| node.each(node.own_bytes)).max().unwrap_or_default();
    tree.processes.iter().map(|node| node.own_bytes).sum::<Bytes>() + tree.unseen_bytes - largest
}

/// The large ones among `members`, and their ancestors among `live`. If there is no room for all, the largest.
pub fn nodes<'a>(
    members: impl Iterator<Item = &'a Tracked>,
    live: &'a BTreeMap<Pid, Tracked>,
) -> Vec<TreeNode> {
    let anon = |it: &Tracked| it.own_when_alive() + it.inherited_when_alive();
    let mut large: Vec<&Tracked> = members.filter(|it| anon(it) >= TreeNode::SMALLEST).collect();
    large.sort_unstable_by_key(|it| (Reverse(anon(it)), it.pid));
    let mut builder = Builder { live, nodes: Vec::new(), placed: BTreeMap::new() };
    for process in large {
        builder.place(process, MOST_ANCESTORS);
    }
    builder.nodes
}

struct Builder<'a> {
    live: &'a BTreeMap<Pid, Tracked>,
    nodes: Vec<TreeNode>,
    /// For each process, the pid of the node that it counts for.
    placed: BTreeMap<Pid, Pid>,
}

impl Builder<'_> {
    /// Returns the pid of its node, unless there is no room for one.
    fn place(&mut self, process: &Tracked, ancestors: usize) -> Option<Pid> {
        if let Some(pid) = self.placed.get(&process.pid) {
            return Some(*pid);
        }
        let parent = match self.live.get(&process.stat.parent) {
            Some(parent) if ancestors > 0 => self.place(parent, ancestors - 1)?,
            _ => process.stat.parent,
        };
        let is_its_like = |node: &TreeNode| node.parent == parent && is_alike(node, process);
        let index = match (MOST_SINGLE_NODES..self.nodes.len()).find(|index| is_its_like(&self.nodes[*index]))
        {
            Some(index) => index,
            None if self.nodes.len() == MOST_NODES => return None,
            None => {
                self.nodes.push(empty_node(process, parent));
                self.nodes.len() - 1
            }
        };
        let node = &mut self.nodes[index];
        node.count += 1;
        node.own_bytes += process.own_when_alive();
        node.inherited_bytes += process.inherited_when_alive();
        node.most_inherited_bytes += process.inherited_at_first;
        self.placed.insert(process.pid, node.pid);
        Some(node.pid)
    }
}

fn is_alike(node: &TreeNode, process: &Tracked) -> bool {
    let own = node.each(node.own_bytes);
    (&node.name, node.task, node.is_fork) == (&process.stat.name, process.task, process.stat.is_fork)
        && own.distance(process.own_when_alive()) <= own.times(0.25) + Bytes::mib(1)
}

fn empty_node(process: &Tracked, parent: Pid) -> TreeNode {
    TreeNode {
        pid: process.pid,
        parent,
        name: process.stat.name.clone(),
        task: process.task,
        start_ticks: process.stat.start_ticks,
        is_fork: process.stat.is_fork,
        ..TreeNode::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tracked(pid: i32, parent: i32, name: &str, mib: u64) -> (Pid, Tracked) {
        let mut process = Tracked::new(Pid(pid), None, 0.0);
        process.stat.parent = Pid(parent);
        process.stat.name = name.into();
        process.status.anon = Bytes::mib(mib);
        (process.pid, process)
    }

    #[test]
    fn thousands_of_unlike_processes_give_a_small_tree_of_the_largest() {
        let live = BTreeMap::from_iter((2..5000).map(|pid| tracked(pid, 1, &format!("p{pid}"), pid as u64)));
        let nodes = nodes(live.values(), &live);
        assert_eq!((nodes.len(), nodes[0].pid), (MOST_NODES, Pid(4999)));
    }

    #[test]
    fn an_earlier_high_is_kept_only_while_its_memory_was_spread_wider() {
        let mut highs = Highs::default();
        let mut highs_after = |sizes: &[u64]| {
            let node = |mib: &u64| TreeNode { own_bytes: Bytes::mib(*mib), ..TreeNode::default() };
            let (bytes, processes) = (Bytes::mib(sizes.iter().sum()), sizes.iter().map(node).collect());
            highs.add(ProcessTree { bytes, processes, ..ProcessTree::default() }, true);
            Vec::from_iter(highs.trees().iter().map(|tree| tree.bytes.whole_mib()))
        };
        assert_eq!(highs_after(&[10, 50, 50]), [110]);
        assert_eq!(highs_after(&[10, 100, 100]), [210]);
        assert_eq!(highs_after(&[220]), [210, 220]);
        assert_eq!(highs_after(&[300]), [210, 300]);
        assert_eq!(highs_after(&[500]), [500]);
    }
}
