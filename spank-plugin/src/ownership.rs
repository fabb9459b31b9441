//! Whether root may open a process for the job's user.

use memprofile_core::faults::events::ExecWitness;
use memprofile_core::kernel::process::Stat;
use memprofile_core::units::Pid;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

#[derive(Clone)]
pub struct Owner {
    uid: u32,
    /// The job's group, and its supplementary ones.
    gids: Vec<u32>,
    /// What `/proc/PID/cgroup` says of the tasks, where that sets them apart from slurmstepd.
    cgroups: Vec<Vec<u8>>,
}

impl Owner {
    pub fn new(uid: u32, gids: Vec<u32>) -> Self {
        Self { uid, gids, cgroups: Vec::new() }
    }

    pub fn add_task(&mut self, task: Pid) {
        let is_own = |cgroups: &Vec<u8>| cgroups.windows(6).any(|part| part == b"/step_");
        self.cgroups.extend(
            cgroups_of(task)
                .filter(|cgroups| is_own(cgroups) && Some(cgroups) != cgroups_of(Pid::own()).as_ref()),
        );
    }

    /// It runs as the user and nothing more. A task does so before its exec, although it is still a copy of slurmstepd.
    pub fn has_only_users_rights(&self, pid: Pid) -> bool {
        let may_have_capabilities = self.uid == 0 || maker_of_namespace(pid) == Some(self.uid);
        fs::read(format!("/proc/{pid}/status")).is_ok_and(|status| {
            self.is_unprivileged(&String::from_utf8_lossy(&status), may_have_capabilities)
        })
    }

    /// What `open` gives, if the thread was in the step, the user's and dumpable all the while.
    pub fn open_if_own<T>(&self, tid: Pid, mut open: impl FnMut() -> T) -> Option<T> {
        // A program that is starting may execute another just then.
        for _ in 0..3 {
            let witness = ExecWitness::open(tid.0).ok()?;
            let opened = self.may_open(tid).then(&mut open)?;
            if self.may_open(tid) && !witness.has_seen_a_change() {
                return Some(opened);
            }
        }
        None
    }

    fn may_open(&self, pid: Pid) -> bool {
        // The kernel gives an undumpable process's files to root.
        let is_dumpable = fs::metadata(format!("/proc/{pid}/mem")).is_ok_and(|about| about.uid() == self.uid);
        is_dumpable && self.has_only_users_rights(pid) && self.is_in_step(pid)
    }

    fn is_unprivileged(&self, status: &str, may_have_capabilities: bool) -> bool {
        let values = |key| {
            status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().split_whitespace()
        };
        let ids = |key| values(key).map(|id| id.parse().unwrap_or(u32::MAX)).collect::<Vec<u32>>();
        let gids = ids("Gid:");
        ids("Uid:") == [self.uid; 4]
            && gids.first().is_some_and(|first| gids == [*first; 4])
            && gids.iter().chain(&ids("Groups:")).all(|gid| self.gids.contains(gid))
            && (may_have_capabilities || values("CapPrm:").eq(["0000000000000000"]))
    }

    fn is_in_step(&self, pid: Pid) -> bool {
        let parent = |pid: &Pid| Some(Stat::read(*pid)?.parent);
        cgroups_of(pid).is_some_and(|cgroups| self.cgroups.contains(&cgroups))
            || std::iter::successors(parent(&pid), parent).take(64).any(|ancestor| ancestor == Pid::own())
    }
}

fn cgroups_of(pid: Pid) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/cgroup")).ok()
}

/// Who made the outermost user namespace below ours that the process is in. Capabilities in one that the user made give
/// nothing that the user lacks. In one that Slurm made, they do.
fn maker_of_namespace(pid: Pid) -> Option<u32> {
    let mut namespace = File::open(format!("/proc/{pid}/ns/user")).ok()?;
    let mut maker = None;
    loop {
        let mut uid: libc::uid_t = 0;
        // SAFETY: the first call writes one uid, and the second returns a new descriptor, or fails at our own namespace.
        unsafe {
            (libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_OWNER_UID, &mut uid) == 0).then_some(())?;
            match libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_PARENT) {
                ..0 => return maker,
                parent => namespace = File::from_raw_fd(parent),
            }
        }
        maker = Some(uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_any_right_beyond_the_users_is_refused() {
        let owner = Owner::new(7, vec![5, 6]);
        let allows = |uids, gids, groups, capabilities: u64| {
            let status = format!(
                "Name:\tx\nUid:\t{uids}\nGid:\t{gids}\nGroups:\t{groups}\nCapPrm:\t{capabilities:016x}\n"
            );
            owner.is_unprivileged(&status, false)
        };
        assert!(allows("7 7 7 7", "5 5 5 5", "5 6", 0) && allows("7 7 7 7", "6 6 6 6", "", 0));
        assert!(!allows("8 8 8 8", "5 5 5 5", "", 0) && !allows("7 7 0 7", "5 5 5 5", "", 0));
        assert!(!allows("7 7 7 7", "5 9 9 9", "", 0) && !allows("7 7 7 7", "5 5 5 5", "", 1 << 19));
        assert!(!allows("7 7 7 7", "9 9 9 9", "", 0) && !allows("7 7 7 7", "5 5 5 5", "5 9", 0));
        assert!(!owner.is_unprivileged("", true));
    }

    #[test]
    fn an_exec_is_witnessed_although_proc_looks_as_before() {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "echo; read a; exec sh -c 'echo; read a'"]);
        let mut shell =
            shell.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) = (shell.stdin.take().unwrap(), shell.stdout.take().unwrap());
        std::io::Read::read_exact(&mut output, &mut [0]).unwrap();
        let witness = ExecWitness::open(shell.id() as i32).unwrap();
        assert!(!witness.has_seen_a_change());
        std::io::Write::write_all(&mut input, b"\n").unwrap();
        std::io::Read::read_exact(&mut output, &mut [0]).unwrap();
        assert!(witness.has_seen_a_change());
        drop(input);
        shell.wait().unwrap();
    }
}
