//! Which files the busy processes work on, and signs that they go over them more than once.

use super::leftovers::SHARED_FOLDER;
use super::proc;
use memprofile_core::kernel::file::field;
use memprofile_core::kernel::process::{Stat, Status};
use memprofile_core::records::{ReadFile, Reading};
use memprofile_core::text::{from_bytes, shorten};
use memprofile_core::units::{Bytes, Pid};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

/// Less than this fits in the room that every suggestion leaves.
const SMALLEST: Bytes = Bytes::mib(8);
const MOST_POLLED: usize = 4;
const MOST_DESCRIPTORS: usize = 64;
const MOST_FILES: usize = 4096;
const MOST_NAMED: usize = 3;
const FEWEST_CPU_SECONDS: f64 = 0.5;

#[derive(Default)]
pub struct Readers {
    last: HashMap<Pid, Reader>,
    files: BTreeMap<PathBuf, Bytes>,
    shared_files: HashSet<PathBuf>,
    taken_in: Bytes,
    kept_mapped: Bytes,
}

#[derive(Clone, Copy, Default)]
struct Reader {
    /// Read or written, by any means.
    traffic: Bytes,
    /// Its resident share of mapped files when that last changed, and its CPU time then.
    mapped: Bytes,
    mapped_cpu_seconds: f64,
    shared: Bytes,
}

impl Readers {
    pub fn poll(&mut self, largest: &[Pid]) {
        self.last.retain(|pid, _| largest.contains(pid));
        largest.iter().take(MOST_POLLED).for_each(|pid| _ = self.look_at(*pid));
    }

    pub fn forget(&mut self, pid: Pid) {
        self.last.remove(&pid);
    }

    /// Those in /dev/shm that a process was seen to have open.
    pub fn shared_files(&self) -> &HashSet<PathBuf> {
        &self.shared_files
    }

    pub fn evidence(&self) -> Reading {
        let mut largest: Vec<_> = self.files.iter().collect();
        largest.sort_by_key(|(_, size)| std::cmp::Reverse(**size));
        let named = largest.into_iter().take(MOST_NAMED).map(|(path, size)| ReadFile {
            path: shorten(&from_bytes(path.as_os_str().as_encoded_bytes()), 300),
            bytes: *size,
        });
        Reading {
            files: named.collect(),
            files_bytes: self.files.values().copied().sum(),
            taken_in_bytes: self.taken_in,
            kept_mapped_bytes: self.kept_mapped,
        }
    }

    fn look_at(&mut self, pid: Pid) -> Option<()> {
        let (Status { file: mapped, shmem: shared, .. }, io) = (Status::read(pid)?, proc::read(pid, "io"));
        let counter = |key| Bytes(field(&io, key).unwrap_or(0));
        let cpu_seconds = Stat::read(pid)?.cpu_ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        let traffic = counter("rchar") + counter("wchar") + counter("read_bytes");
        let before = self.last.get(&pid).copied().unwrap_or_default();
        let mut now = Reader { traffic, shared, ..before };

        let has_moved = mapped.distance(before.mapped) > SMALLEST.max(before.mapped.times(0.1));
        if has_moved {
            now.mapped = mapped;
            now.mapped_cpu_seconds = cpu_seconds;
        } else if cpu_seconds - now.mapped_cpu_seconds >= FEWEST_CPU_SECONDS.max(now.mapped_cpu_seconds * 0.1)
        {
            self.kept_mapped = self.kept_mapped.max(mapped);
        }
        self.taken_in = self.taken_in.max(counter("rchar"));
        self.last.insert(pid, now);
        if has_moved || traffic - before.traffic >= SMALLEST || shared - before.shared >= SMALLEST {
            self.note_mapped_files(pid);
            self.note_open_files(pid);
        }
        Some(())
    }

    fn note_mapped_files(&mut self, pid: Pid) {
        let mut lengths: BTreeMap<PathBuf, Bytes> = BTreeMap::new();
        for (path, length) in proc::mapped_files(pid) {
            *lengths.entry(path).or_default() += length;
        }
        for (path, length) in lengths.into_iter().filter(|(_, length)| *length >= SMALLEST) {
            // Shared memory that has no name is mapped as a deleted file, which has no size here.
            let size = size_of(&proc::as_seen_by(pid, &path));
            self.note(path, size.map(|size| size.min(length)));
        }
    }

    fn note_open_files(&mut self, pid: Pid) {
        let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        for entry in entries.take(MOST_DESCRIPTORS) {
            let Some(path) = std::fs::read_link(entry.path()).ok().filter(|path| path.is_absolute()) else {
                continue;
            };
            let flags = || proc::open_flags(pid, &entry.file_name().to_string_lossy());
            let is_read = |_: &Bytes| flags().is_some_and(|flags| flags & libc::O_ACCMODE != libc::O_WRONLY);
            self.note(path, size_of(&entry.path()).filter(is_read));
        }
    }

    fn note(&mut self, path: PathBuf, size: Option<Bytes>) {
        if self.files.len() + self.shared_files.len() >= MOST_FILES {
            return;
        }
        if path.starts_with(SHARED_FOLDER) {
            self.shared_files.insert(path);
        } else if let Some(size) = size.filter(|size| *size >= SMALLEST) {
            let known = self.files.entry(path).or_default();
            *known = size.max(*known);
        }
    }
}

/// As the kernel has it cached, so that no file server is asked.
fn size_of(path: &Path) -> Option<Bytes> {
    let about =
        rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::SIZE | StatxFlags::TYPE).ok()?;
    FileType::from_raw_mode(about.stx_mode.into()).is_file().then_some(Bytes(about.stx_size))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::FileExt;

    #[test]
    fn a_file_that_is_being_read_is_found_with_its_size() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(20 << 20).unwrap();
        file.as_file().read_exact_at(&mut vec![0; 20 << 20], 0).unwrap();
        let mut readers = Readers::default();
        readers.poll(&[Pid::own()]);
        assert_eq!(readers.files.get(&file.path().canonicalize().unwrap()), Some(&Bytes::mib(20)));
        assert!(readers.evidence().taken_in_bytes >= Bytes::mib(20));
    }
}
