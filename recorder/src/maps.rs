//! A process's mappings.

use memprofile_core::units::Pid;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const LONGEST_LIST: u64 = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    /// 0 without a file.
    pub inode: u64,
    pub path: PathBuf,
    pub is_executable: bool,
    pub is_shared: bool,
    pub backing: Backing,
}

/// What a mapping can hold that the kernel cannot simply drop.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Backing {
    #[default]
    Nothing,
    Private,
    SharedMemory,
}

impl Mapping {
    pub fn file_name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }
}

pub fn read(pid: Pid) -> Option<Vec<Mapping>> {
    let mut text = Vec::with_capacity(64 << 10);
    File::open(format!("/proc/{pid}/maps")).ok()?.take(LONGEST_LIST).read_to_end(&mut text).ok()?;
    Some(text.split(|byte| *byte == b'\n').filter_map(parse).collect()).filter(|all: &Vec<_>| !all.is_empty())
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), rights, offset) = (word()?.split_once('-')?, word()?.as_bytes(), hex(word()?)?);
    let inode = word().and(word())?.parse().ok()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    let in_memory = ["/dev/shm/", "/dev/zero", "/SYSV", "/memfd:", "[anon_shmem:"];
    let backing = match rights {
        [.., b's'] if in_memory.iter().any(|start| path.starts_with(start.as_bytes())) => {
            Backing::SharedMemory
        }
        [_, b'w', _, b'p'] => Backing::Private,
        [b'r', _, _, b'p'] if path.is_empty() => Backing::Private,
        _ => Backing::Nothing,
    };
    let (range, is_executable) = (hex(start)?..hex(end)?, rights.get(2) == Some(&b'x'));
    Some(Mapping {
        range,
        offset,
        inode,
        path: OsStr::from_bytes(path).into(),
        is_executable,
        is_shared: rights.ends_with(b"s"),
        backing,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_memory_that_cannot_be_dropped_is_held() {
        let backing = |rest: &str| parse(format!("1000-2000 {rest}").as_bytes()).unwrap().backing;
        assert_eq!(backing("rw-p 00000000 00:00 0 "), Backing::Private);
        assert_eq!(backing("---p 00000000 00:00 0 "), Backing::Nothing);
        assert_eq!(backing("rw-s 00000000 00:01 7     /memfd:a b (deleted)"), Backing::SharedMemory);
        assert_eq!(backing("rw-s 00000000 08:01 7     /data/matrix"), Backing::Nothing);
    }
}
