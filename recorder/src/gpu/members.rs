//! Which of the pids that a driver names are the step's.

use memprofile_core::kernel::process::Stat;
use memprofile_core::units::Pid;
use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const MOST_MEMBERS: usize = 1 << 16;
const MOST_ANCESTORS: usize = 32;
const MOST_DESCRIPTORS: usize = 4096;

/// The kernel gives the node's own pid namespace this inode.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// The living processes that the sampler has told of, with their start times.
#[derive(Clone, Default)]
pub struct Members(Arc<Mutex<HashMap<Pid, u64>>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Step,
    Other,
    /// It has ended, or is hidden from us.
    Unknown,
}

impl Members {
    fn lock(&self) -> MutexGuard<'_, HashMap<Pid, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, pid: Pid, start_ticks: u64) {
        let mut members = self.lock();
        if members.len() < MOST_MEMBERS {
            members.insert(pid, start_ticks);
        }
    }

    pub fn remove(&self, pid: Pid, start_ticks: u64) {
        let mut members = self.lock();
        if members.get(&pid) == Some(&start_ticks) {
            members.remove(&pid);
        }
    }

    pub fn pids(&self) -> HashSet<Pid> {
        self.lock().keys().copied().collect()
    }

    pub fn has(&self, pid: Pid) -> bool {
        self.lock().contains_key(&pid)
    }

    /// A process can be on a GPU before the sampler has seen it, so a member's descendants count too.
    pub fn owner(&self, pid: Pid) -> Owner {
        let Some(stat) = Stat::read(pid) else {
            return if self.has(pid) { Owner::Step } else { Owner::Unknown };
        };
        let parent = |(_, stat): &(Pid, Stat)| Some((stat.parent, Stat::read(stat.parent)?));
        let mut line = std::iter::successors(Some((pid, stat)), parent).take(MOST_ANCESTORS);
        match line.any(|(pid, stat)| self.lock().get(&pid) == Some(&stat.start_ticks)) {
            true => Owner::Step,
            false => Owner::Other,
        }
    }
}

/// In a container, a driver may name the step's processes by the pids that they have outside.
pub fn is_in_pid_namespace() -> bool {
    std::fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() != FIRST_PID_NAMESPACE)
}

/// The number of each descriptor that is a GPU's, with its file under `/dev`.
pub fn open_devices(proc: &Path, pid: Pid) -> Vec<(String, String)> {
    let device = |entry: std::fs::DirEntry| {
        let file = std::fs::read_link(entry.path()).ok()?.to_str()?.strip_prefix("/dev/")?.to_owned();
        let is_gpu = ["dri/", "nvidia", "kfd"].iter().any(|prefix| file.starts_with(prefix));
        is_gpu.then_some((entry.file_name().into_string().ok()?, file))
    };
    let descriptors = std::fs::read_dir(proc.join(format!("{pid}/fd"))).into_iter().flatten().flatten();
    descriptors.take(MOST_DESCRIPTORS).filter_map(device).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_members_child_is_the_steps_but_not_its_parent_or_a_later_owner_of_its_pid() {
        let (own, members) = (Stat::read(Pid::own()).unwrap(), Members::default());
        let mut child = std::process::Command::new("sleep").arg("999").spawn().unwrap();
        let pids = [Pid(child.id() as i32), Pid::own(), own.parent, Pid(i32::MAX)];
        members.add(Pid::own(), own.start_ticks + 1);
        let of_namesake = pids.map(|pid| members.owner(pid));
        members.add(Pid::own(), own.start_ticks);
        let of_member = pids.map(|pid| members.owner(pid));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(of_namesake[..2], [Owner::Other, Owner::Other]);
        assert_eq!([of_member[0], of_member[1], of_member[3]], [Owner::Step, Owner::Step, Owner::Unknown]);
        assert_ne!(of_member[2], Owner::Step);
    }
}
