//! What only root can do to the lab. Tests that use it to change the cluster run alone.

use crate::Ran;
use std::fs;
use std::process::Command;

#[track_caller]
pub fn root(script: &str) -> String {
    Ran::of(Command::new("bash").args(["-ec", script])).ok().stdout.trim_end().to_owned()
}

/// Runs a script of root's when it is dropped, also after a failure.
pub struct Undo(pub String);

impl Drop for Undo {
    fn drop(&mut self) {
        let undone = Ran::of(Command::new("bash").args(["-c", &self.0]));
        assert!(undone.status == 0 || std::thread::panicking(), "{undone:?}");
    }
}

/// slurmstepd reads plugstack.conf anew for each step.
pub fn plugstack(line: &str) -> Undo {
    fs::write("/etc/slurm/plugstack.conf", format!("{line}\n")).unwrap();
    Undo("echo optional /usr/local/lib/memprofile.so >/etc/slurm/plugstack.conf".into())
}

/// As `required`, the stricter of the two: any failure of the plugin's would end the job or drain the node.
pub fn plugin_arguments(arguments: &str) -> Undo {
    plugstack(&format!("required /usr/local/lib/memprofile.so {arguments}"))
}

/// Each change is `FILE:Key=value`.
pub fn reconfigure(changes: &str) -> Undo {
    let undo = Undo("/lab/guest/slurm.sh configure".into());
    root(&format!("/lab/guest/slurm.sh configure {changes}"));
    undo
}

pub fn slurmd_log() -> String {
    String::from_utf8_lossy(&fs::read("/run/slurm/n1.log").unwrap()).into_owned()
}

/// Those whose command line begins like this.
pub fn processes(beginning: &str) -> Vec<i32> {
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|pid| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(beginning.as_bytes()))
    })
    .collect()
}

pub fn recorders() -> Vec<i32> {
    processes("/usr/local/bin/memprofile\0record")
}

/// Of the only recorder there is.
pub fn recorder_cgroup() -> String {
    root("find /sys/fs/cgroup -name 'memprofile_*'")
}

pub fn signal(pid: i32, signal: i32) {
    // SAFETY: it takes plain numbers.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}
