//! Shared memory that outlives processes: files in /dev/shm, and System V segments.

use memprofile_core::records::Leftover;
use memprofile_core::text::{from_bytes, shorten};
use memprofile_core::units::{Bytes, Pid};
use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

pub const SHARED_FOLDER: &str = "/dev/shm";

const SMALLEST: Bytes = Bytes::mib(1);
const MOST_KEPT: usize = 8;
const MOST_ENTRIES: usize = 10_000;
const DEEPEST: u32 = 8;

/// The largest that this user has made since the Unix time `started`. `pids` and `used` are the step's.
pub fn find(started: f64, pids: &HashSet<Pid>, used: &HashSet<PathBuf>) -> Vec<Leftover> {
    let uid = rustix::process::geteuid().as_raw();
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    let mut found = segments(&table, uid, started, pids);
    let mut walk = Walk { uid, started, entries_left: MOST_ENTRIES };
    for entry in fs::read_dir(SHARED_FOLDER).into_iter().flatten().flatten().take(MOST_ENTRIES) {
        let path = entry.path();
        found.push(Leftover {
            bytes: walk.size(&entry, 0),
            is_own: used.iter().any(|file| file.starts_with(&path)),
            path: Some(shorten(&from_bytes(path.as_os_str().as_encoded_bytes()), 300)),
            segment: None,
        });
    }
    found.retain(|left| left.bytes >= SMALLEST);
    found.sort_by_key(|left| std::cmp::Reverse(left.bytes));
    found.truncate(MOST_KEPT);
    found
}

fn segments(table: &str, uid: u32, started: f64, pids: &HashSet<Pid>) -> Vec<Leftover> {
    let mut lines = table.lines();
    let titles: Vec<&str> = lines.next().unwrap_or_default().split_whitespace().collect();
    let of_line = |line: &str| {
        let cells: Vec<&str> = line.split_whitespace().collect();
        let cell = |title| cells.get(titles.iter().position(|it| *it == title)?)?.parse::<u64>().ok();
        let is_new = cell("cuid")? == u64::from(uid) && cell("ctime")? as f64 >= started.floor();
        (is_new && cell("nattch")? == 0).then_some(Leftover {
            path: None,
            segment: Some(cell("shmid")?),
            bytes: Bytes(cell("rss")?) + Bytes(cell("swap")?),
            is_own: pids.contains(&Pid(cell("cpid")? as i32)),
        })
    };
    lines.filter_map(of_line).collect()
}

struct Walk {
    uid: u32,
    started: f64,
    entries_left: usize,
}

impl Walk {
    /// It follows no link.
    fn size(&mut self, entry: &DirEntry, depth: u32) -> Bytes {
        self.entries_left = self.entries_left.saturating_sub(1);
        let Some(about) = entry.metadata().ok().filter(|about| about.uid() == self.uid) else {
            return Bytes::ZERO;
        };
        if about.is_dir() && depth < DEEPEST {
            let inner = fs::read_dir(entry.path()).into_iter().flatten().flatten().take(self.entries_left);
            return inner.map(|entry| self.size(&entry, depth + 1)).sum();
        }
        // Older kernels keep no time of birth in tmpfs. File times lag by up to a tick.
        let born = about.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let born =
            born.map_or(about.ctime() as f64 + about.ctime_nsec() as f64 / 1e9, |time| time.as_secs_f64());
        Bytes(if born + 0.02 >= self.started { about.blocks().saturating_mul(512) } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_counts_if_it_is_this_users_and_new_and_nobody_has_it_attached() {
        let table = "key shmid cpid nattch cuid ctime rss swap\n\
            0 1 50 0 1000 900 4096 4096\n0 2 51 0 1000 900 4096 0\n\
            0 3 50 1 1000 900 4096 0\n0 4 50 0 1001 900 4096 0\n0 5 50 0 1000 100 4096 0\n";
        let found = segments(table, 1000, 800.5, &HashSet::from([Pid(50)]));
        let told: Vec<_> = found.iter().map(|left| (left.segment, left.bytes.0, left.is_own)).collect();
        assert_eq!(told, [(Some(1), 8192, true), (Some(2), 4096, false)]);
    }
}
