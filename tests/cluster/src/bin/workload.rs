//! Uses memory in known ways. Its arguments are actions, done in turn; sizes are MiB, but KiB for `top-up`.
//!
//! `workload take=300 sleep=2 free`

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

const MIB: usize = 1 << 20;
const WRITABLE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

struct Mapping(*mut u8, usize);

impl Mapping {
    fn new(mib: usize, protection: i32, flags: i32, fd: i32) -> Self {
        // SAFETY: the kernel chooses the address.
        let address = unsafe { libc::mmap(null_mut(), mib * MIB, protection, flags, fd, 0) };
        assert_ne!(address, libc::MAP_FAILED, "mmap: {}", std::io::Error::last_os_error());
        Self(address.cast(), mib * MIB)
    }

    fn writable(mib: usize, flags: i32) -> Self {
        Self::new(mib, WRITABLE, ANONYMOUS | flags, -1)
    }

    fn advise(&self, advice: i32) {
        // SAFETY: the range is the mapping's, whose content nobody reads.
        assert_eq!(unsafe { libc::madvise(self.0.cast(), self.1, advice) }, 0);
    }

    fn touch(&self, should_write: bool) {
        for offset in (0..self.1).step_by(4096) {
            // SAFETY: the offset is inside the mapping, which is written only when it was made writable.
            unsafe {
                if should_write {
                    self.0.add(offset).write_volatile(1)
                } else {
                    _ = self.0.add(offset).read_volatile()
                }
            }
        }
    }
}

fn fork() -> bool {
    // SAFETY: there is one thread.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "fork: {}", std::io::Error::last_os_error());
    pid == 0
}

fn wait_for_children() {
    // SAFETY: the status is not asked for.
    while unsafe { libc::wait(null_mut()) } > 0 {}
}

fn until(is_true: impl Fn() -> bool) {
    while !is_true() {
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn main() {
    let mut held: Vec<Mapping> = Vec::new();
    for argument in std::env::args().skip(1) {
        let (action, value) = argument.split_once('=').unwrap_or((&argument, ""));
        let (first, path) = value.split_once(':').unwrap_or((value, ""));
        let count = || first.parse::<usize>().expect("a whole number");
        match action {
            "take" | "huge" => {
                held.push(Mapping::writable(count(), if action == "huge" { libc::MAP_HUGETLB } else { 0 }));
                held.last().unwrap().touch(true);
            }
            "rewrite" => held.last().unwrap().touch(true),
            "top-up" => {
                held.push(Mapping::writable(count().div_ceil(1024), 0));
                Mapping(held.last().unwrap().0, count() << 10).touch(true);
            }
            "share" => held.push(Mapping::new(count(), WRITABLE, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1)),
            "fill" => {
                let file = File::options().read(true).write(true).create_new(true).open(path).unwrap();
                file.set_len((count() * MIB) as u64).unwrap();
                held.push(Mapping::new(count(), WRITABLE, libc::MAP_SHARED, file.as_raw_fd()));
                held.last().unwrap().touch(true);
            }
            "lazy" => held.last().unwrap().advise(libc::MADV_FREE),
            // One page in each 2 MiB, which takes a page table each.
            "sparse" => {
                let mapping = Mapping::writable(count(), libc::MAP_NORESERVE);
                mapping.advise(libc::MADV_NOHUGEPAGE);
                (0..count() / 2)
                    .for_each(|number| Mapping(mapping.0.wrapping_add(number * 2 * MIB), 1).touch(true));
            }
            // A SysV segment, which outlives the process.
            "segment" => {
                // SAFETY: the kernel chooses the address.
                let address = unsafe {
                    libc::shmat(libc::shmget(libc::IPC_PRIVATE, count() * MIB, 0o600), null_mut(), 0)
                };
                Mapping(address.cast(), count() * MIB).touch(true);
            }
            "bind" => {
                let mask = 1u64 << count();
                // SAFETY: the mask outlives the call.
                let failed = unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &mask, 64) };
                assert_eq!(failed, 0);
            }
            // One of so many that share a quarter of a core. Each runs between any two samples, as if it had a core of its own.
            "compute" => loop {
                let began = Instant::now();
                while began.elapsed() < Duration::from_millis(50) / count() as u32 {}
                std::thread::sleep(Duration::from_millis(200).saturating_sub(began.elapsed()));
            },
            "reserve" => held.push(Mapping::writable(count(), libc::MAP_NORESERVE)),
            "free" => {
                let Mapping(address, length) = held.pop().unwrap();
                // SAFETY: nothing else points into it.
                unsafe { libc::munmap(address.cast(), length) };
            }
            "sleep" => std::thread::sleep(Duration::from_secs_f64(value.parse().unwrap())),
            "remove" => fs::remove_file(value).unwrap(),
            "write" | "append" => {
                let mut file = File::options()
                    .append(action == "append")
                    .write(true)
                    .create(true)
                    .truncate(action == "write")
                    .open(path)
                    .unwrap();
                let block = vec![1; MIB / 4];
                (0..count() * 4).for_each(|_| file.write_all(&block).unwrap());
            }
            "map" => Mapping::new(
                count(),
                libc::PROT_READ,
                libc::MAP_SHARED,
                File::open(path).unwrap().as_raw_fd(),
            )
            .touch(false),
            "files" => {
                for name in (0..count()).map(|number| format!("{path}/{number}")) {
                    File::create(&name).unwrap();
                    fs::metadata(name).unwrap();
                }
            }
            // All that follows is done by this process and by so many children.
            "fork" => _ = (0..count()).any(|_| fork()),
            "fleeting" => {
                for _ in 0..count() {
                    if fork() {
                        // SAFETY: it only ends the process.
                        unsafe { libc::_exit(0) };
                    }
                    wait_for_children();
                }
            }
            // Goes on once so many processes have come to this directory.
            "meet" => {
                fs::create_dir_all(path).unwrap();
                File::create(format!("{path}/{}", std::process::id())).unwrap();
                until(|| fs::read_dir(path).unwrap().count() >= count());
            }
            "touch" => drop(File::create(value).unwrap()),
            "await" => until(|| fs::exists(value).unwrap()),
            "name" => fs::write("/proc/self/comm", fs::read(value).unwrap()).unwrap(),
            "say" => println!("{value}"),
            "label" => {}
            other => panic!("no action {other}"),
        }
    }
    wait_for_children();
}
