//! Whether root may open a process for the job's user.

use memprofile_core::kernel::process::Stat;
use memprofile_core::units::Pid;
use std::fs;
use std::os::unix::fs::MetadataExt;

pub struct Owner {
    uid: u32,
    /// What `/proc/PID/cgroup` says of the tasks, where that sets them apart from slurmstepd.
    cgroups: Vec<Vec<u8>>,
}

/// One life of one process, so that a pid that is used again is not taken for it.
#[derive(Clone, Copy, PartialEq)]
pub struct Life {
    start_ticks: u64,
    arguments_address: u64,
}

impl Owner {
    pub fn new(uid: u32) -> Self {
        Self { uid, cgroups: Vec::new() }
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
        let namespace = |pid: Pid| fs::read_link(format!("/proc/{pid}/ns/user")).ok();
        let is_in_own_namespace = namespace(pid).is_some_and(|theirs| Some(theirs) != namespace(Pid::own()));
        fs::read(format!("/proc/{pid}/status")).is_ok_and(|status| {
            is_unprivileged(&String::from_utf8_lossy(&status), self.uid, is_in_own_namespace)
        })
    }

    /// If it is in the step, the user's and dumpable. Ask before and after opening anything, and compare.
    pub fn life_of(&self, pid: Pid) -> Option<Life> {
        let stat = Stat::read(pid)?;
        // The kernel gives an undumpable process's files to root.
        let is_dumpable = fs::metadata(format!("/proc/{pid}/mem")).is_ok_and(|about| about.uid() == self.uid);
        (is_dumpable && self.has_only_users_rights(pid) && self.is_in_step(pid))
            .then_some(Life { start_ticks: stat.start_ticks, arguments_address: stat.arguments_address })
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

/// Capabilities in a user namespace of its own give a process nothing that its user lacks.
fn is_unprivileged(status: &str, uid: u32, is_in_own_namespace: bool) -> bool {
    let values =
        |key| status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().split_whitespace();
    let (uids, gids): (Vec<_>, Vec<_>) = (values("Uid:").collect(), values("Gid:").collect());
    let has_no_capabilities = values("CapPrm:").eq(["0000000000000000"]);
    uids == [&uid.to_string(); 4]
        && gids.first().is_some_and(|first| gids == [*first; 4])
        && (has_no_capabilities || is_in_own_namespace || uid == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_any_right_beyond_the_users_is_refused() {
        let allows = |uids, gids, capabilities: u64| {
            is_unprivileged(
                &format!("Name:\tx\nUid:\t{uids}\nGid:\t{gids}\nCapPrm:\t{capabilities:016x}\n"),
                7,
                false,
            )
        };
        assert!(allows("7 7 7 7", "5 5 5 5", 0));
        assert!(!allows("8 8 8 8", "5 5 5 5", 0) && !allows("7 7 0 7", "5 5 5 5", 0));
        assert!(!allows("7 7 7 7", "5 9 9 9", 0) && !allows("7 7 7 7", "5 5 5 5", 1 << 19));
        assert!(!is_unprivileged("", 7, true));
    }
}
