//! Processes in which more threads take memory than there are CPUs to run them.

use super::MIB;
use crate::evidence::limits;
use memprofile_core::records::Extent;
use memprofile_core::units::{Bytes, Pid};
use rustc_hash::FxHashMap;

const MOST_THREADS: usize = 8192;
const MOST_KEPT: usize = 4;

/// A thread that has touched less is a helper, such as a timer or an idle thread of BLAS.
const LEAST_OF_A_WORKER: u64 = 4 * MIB;

#[derive(Default)]
pub struct ThreadPools {
    processes: FxHashMap<Pid, Touched>,
    threads: usize,
}

struct Touched {
    by_first_thread: u64,
    by_others: FxHashMap<i32, u64>,
    /// With its name, which is read while it lives.
    extent: Extent,
    cpus: usize,
}

impl ThreadPools {
    pub fn take(&mut self, pid: Pid, tid: i32, bytes: u64) {
        if self.threads + self.processes.len() > MOST_THREADS {
            *self = Self::default();
        }
        let touched = self.processes.entry(pid).or_insert_with(|| Touched::new(pid));
        if tid == pid.0 {
            touched.by_first_thread += bytes;
        } else {
            self.threads += usize::from(!touched.by_others.contains_key(&tid));
            *touched.by_others.entry(tid).or_default() += bytes;
        }
    }

    /// For a process that has become another program.
    pub fn forget(&mut self, pid: Pid) {
        self.threads -= self.processes.remove(&pid).map_or(0, |touched| touched.by_others.len());
    }

    pub fn found(&self) -> Vec<Extent> {
        let mut pools: Vec<Extent> = self.processes.values().filter_map(Touched::pool).collect();
        pools.sort_by_key(|extent| std::cmp::Reverse(extent.pool_threads));
        pools.truncate(MOST_KEPT);
        pools
    }
}

impl Touched {
    fn new(pid: Pid) -> Self {
        let cpus = rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(pid.0));
        Self {
            by_first_thread: 0,
            by_others: FxHashMap::default(),
            extent: limits::extent_without_mappings(pid),
            cpus: cpus.map_or(usize::MAX, |cpus| cpus.count() as usize),
        }
    }

    fn pool(&self) -> Option<Extent> {
        let least = LEAST_OF_A_WORKER.max(self.by_others.values().max()? / 16);
        let (workers, helpers): (Vec<u64>, Vec<u64>) =
            self.by_others.values().partition(|bytes| **bytes >= least);
        (workers.len() > self.cpus).then(|| Extent {
            pool_threads: workers.len() as u32,
            outside_pool_bytes: Bytes(self.by_first_thread + helpers.iter().sum::<u64>()),
            ..self.extent.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_two_cpus(mib_of_threads: &[u64]) -> Option<(u32, Bytes)> {
        let by_others = (1..).zip(mib_of_threads.iter().map(|mib| mib * MIB)).collect();
        let touched = Touched { by_first_thread: 30 * MIB, by_others, extent: Extent::default(), cpus: 2 };
        touched.pool().map(|extent| (extent.pool_threads, extent.outside_pool_bytes))
    }

    #[test]
    fn only_threads_that_take_memory_count_and_only_beyond_the_cpus() {
        assert_eq!(on_two_cpus(&[100, 90, 40, 1, 5]), Some((3, Bytes::mib(36))));
        assert_eq!(on_two_cpus(&[100, 100, 1, 1, 1]), None);
        assert_eq!(on_two_cpus(&[]), None);
    }
}
