//! Which of the pids that a driver names are the step's.

use crate::processes::{ProcessId, Processes};
use memprofile_core::kernel::process::Stat;
use memprofile_core::units::Pid;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const MOST_ANCESTORS: usize = 32;
const MOST_DESCRIPTORS: usize = 4096;

/// The kernel gives the node's own pid namespace this inode.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Step,
    Other,
    /// It has ended, or is hidden from us.
    Unknown,
}

/// A process can be on a GPU before the sampler has seen it, so the descendants of the step's processes count too.
pub fn owner(processes: &Processes, pid: Pid) -> Owner {
    let living = |pid| processes.lock().living(pid);
    let Some(stat) = Stat::read(pid) else {
        return if living(pid).is_some() { Owner::Step } else { Owner::Unknown };
    };
    let parent = |(_, stat): &(Pid, Stat)| Some((stat.parent, Stat::read(stat.parent)?));
    let mut line = std::iter::successors(Some((pid, stat)), parent).take(MOST_ANCESTORS);
    match line.any(|(pid, stat)| living(pid) == Some(ProcessId { pid, start_ticks: stat.start_ticks })) {
        true => Owner::Step,
        false => Owner::Other,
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
    use memprofile_core::records::Process;

    #[test]
    fn a_members_child_is_the_steps_but_not_its_parent_or_a_later_owner_of_its_pid() {
        let own = Stat::read(Pid::own()).unwrap();
        let mut child = std::process::Command::new("sleep").arg("999").spawn().unwrap();
        let pids = [Pid(child.id() as i32), Pid::own(), own.parent, Pid(i32::MAX)];
        let owners_if_started_at = |start_ticks| {
            let processes = Processes::default();
            processes.lock().update(Process { pid: Pid::own(), ..Process::default() }, start_ticks);
            pids.map(|pid| owner(&processes, pid))
        };
        let of_namesake = owners_if_started_at(own.start_ticks + 1);
        let of_member = owners_if_started_at(own.start_ticks);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(of_namesake[..2], [Owner::Other, Owner::Other]);
        assert_eq!([of_member[0], of_member[1], of_member[3]], [Owner::Step, Owner::Step, Owner::Unknown]);
        assert_ne!(of_member[2], Owner::Step);
    }
}
