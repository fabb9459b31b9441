//! Which processes held the step's memory at a high, and which had started which.

use crate::stored;
use crate::units::{Bytes, Pid};

stored! {
    /// The large processes at one of the step's highs, with their ancestors.
    pub struct ProcessTree {
        /// All that the step held.
        pub bytes: Bytes,
        /// The anonymous memory that its cgroup held beyond the sum of its processes; 0 if some of those were not read.
        pub unseen_bytes: Bytes,
        /// The victim of a kill is among them, as it was last seen alive.
        pub processes: Vec<TreeNode>,
    }

    /// One process or, in a crowded tree, `count` siblings that are much alike. Sizes are the sums over them.
    pub struct TreeNode {
        /// Of the first of them. Their children all name it as their parent.
        pub pid: Pid,
        pub parent: Pid,
        pub name: String,
        pub count: u32,
        pub task: Option<u32>,
        pub start_ticks: u64,
        /// Whether it has not called exec.
        pub is_fork: bool,
        /// Anonymous and swapped memory that no other process is counted for.
        pub own_bytes: Bytes,
        /// What it may share with its parent besides, and the most that this has been.
        pub inherited_bytes: Bytes,
        pub most_inherited_bytes: Bytes,
    }
}

impl TreeNode {
    /// Smaller processes are in a tree only as ancestors.
    pub const SMALLEST: Bytes = Bytes::mib(2);

    pub fn anon(&self) -> Bytes {
        self.own_bytes + self.inherited_bytes
    }

    /// One process's part of a sum over this node.
    pub fn each(&self, sum: Bytes) -> Bytes {
        Bytes(sum.0 / u64::from(self.count.max(1)))
    }
}
