//! How full each tmpfs became. None is held open, as the job may want to unmount it.

use super::proc;
use memprofile_core::records::RamFilesystem;
use memprofile_core::text::shorten;
use memprofile_core::units::{Bytes, Pid};
use rustix::fs::Access;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MOST_WATCHED: usize = 16;
const MOST_VIEWS: usize = 8;

pub struct RamFilesystems {
    /// The mount namespaces whose mounts have been listed.
    views: Vec<PathBuf>,
    /// By device, with the way to each.
    watched: BTreeMap<u64, (PathBuf, RamFilesystem)>,
}

impl RamFilesystems {
    pub fn new() -> Self {
        let mut filesystems = Self { views: Vec::new(), watched: BTreeMap::new() };
        filesystems.add_view_of(Pid::own());
        filesystems
    }

    /// A container, or Slurm's `job_container/tmpfs`, has mounts of its own.
    pub fn add_view_of(&mut self, pid: Pid) {
        let Ok(view) = std::fs::read_link(format!("/proc/{pid}/ns/mnt")) else { return };
        if self.views.len() >= MOST_VIEWS || self.views.contains(&view) {
            return;
        }
        self.views.push(view);
        for path in mount_points(&String::from_utf8_lossy(&proc::read(pid, "mounts"))) {
            let way = proc::as_seen_by(pid, Path::new(&path));
            if self.watched.len() < MOST_WATCHED
                && rustix::fs::access(&way, Access::WRITE_OK).is_ok()
                && let Ok(about) = way.metadata()
            {
                let path = shorten(&path, 300);
                let new =
                    RamFilesystem { path, least_free_bytes: Bytes(u64::MAX), ..RamFilesystem::default() };
                self.watched.entry(about.dev()).or_insert((way, new));
            }
        }
        self.measure();
    }

    pub fn measure(&mut self) {
        for (device, (way, filesystem)) in &mut self.watched {
            if way.metadata().is_ok_and(|about| about.dev() == *device)
                && let Ok(now) = rustix::fs::statvfs(&*way)
            {
                let free = Bytes(now.f_bavail.saturating_mul(now.f_frsize));
                filesystem.size_bytes = Bytes(now.f_blocks.saturating_mul(now.f_frsize));
                filesystem.most_free_bytes = filesystem.most_free_bytes.max(free);
                filesystem.least_free_bytes = filesystem.least_free_bytes.min(free);
            }
        }
    }

    pub fn evidence(&self) -> Vec<RamFilesystem> {
        let all = self.watched.values().map(|(_, filesystem)| filesystem);
        all.filter(|it| it.least_free_bytes < it.size_bytes.times(0.5)).cloned().collect()
    }
}

fn mount_points(mounts: &str) -> Vec<String> {
    let of_line = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, path, "tmpfs", options, ..] if options.starts_with("rw") => Some(path.replace("\\040", " ")),
        _ => None,
    };
    mounts.lines().filter_map(of_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_writable_tmpfs_is_watched() {
        let mounts = "shm /dev/shm tmpfs rw,size=64k 0 0\ntmpfs /a tmpfs ro 0 0\ntmpfs /b nfs rw 0 0\nx /c\\040d tmpfs rw 0 0";
        assert_eq!(mount_points(mounts), ["/dev/shm", "/c d"]);
    }
}
