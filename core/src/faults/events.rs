//! Perf events that sample a process's page faults, and those of all that it starts.
//!
//! They ask for user registers and the user's stack only, so that a sample holds nothing of the kernel's.

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::thread::CpuSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;

/// One fault in so many is sampled, with the top of its stack. Primes do not beat with a program's loops.
pub const PERIOD: u64 = 13;
pub const SHALLOW_STACK: usize = 512;
const DEEP_PERIOD: u64 = 509;
const DEEP_STACK: usize = 12 << 10;

/// The kernel's numbers of the registers that unwinding starts from.
pub const REGISTERS: Option<u64> = if cfg!(target_arch = "x86_64") {
    Some(1 << 6 | 1 << 7 | 1 << 8) // bp, sp, ip
} else if cfg!(target_arch = "aarch64") {
    Some(1 << 29 | 1 << 30 | 1 << 31 | 1 << 32) // fp, lr, sp, pc
} else {
    None
};

const LARGEST_RING: usize = 2 << 20;
const SMALLEST_RING: usize = 64 << 10;
const ALL_RINGS: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    AtExec,
    /// By [`Events::enable`].
    OnRequest,
}

/// Where one CPU's samples arrive. It belongs to an event of our own process that never fires.
pub struct Ring {
    owner: OwnedFd,
    mapping: NonNull<u8>,
    bytes: usize,
}

// SAFETY: the mapping is the ring's alone, and belongs to no thread.
unsafe impl Send for Ring {}
// SAFETY: its methods change nothing.
unsafe impl Sync for Ring {}

impl Ring {
    /// As large as its share among `cpus` rings, or as the limit on locked memory allows.
    pub fn open(cpu: usize, cpus: usize) -> io::Result<Self> {
        let mut attr = common(perf::PERF_COUNT_SW_DUMMY);
        attr.set_exclude_kernel(1);
        let owner = open(&mut attr, std::process::id() as i32, cpu)?;
        let mut bytes = (ALL_RINGS / cpus.max(1).next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING);
        loop {
            match Self::map(owner.try_clone()?, bytes) {
                Err(_) if bytes > SMALLEST_RING => bytes /= 2,
                outcome => return outcome,
            }
        }
    }

    /// `bytes` leaves out the page of counters before the data.
    pub fn map(owner: OwnedFd, bytes: usize) -> io::Result<Self> {
        let (length, access) = (bytes + rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so nothing is overwritten.
        let start = unsafe { mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, &owner, 0) }?;
        Ok(Self { owner, mapping: NonNull::new(start.cast()).ok_or(io::ErrorKind::Other)?, bytes })
    }

    pub fn mapping(&self) -> NonNull<u8> {
        self.mapping
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` mapped, and nothing borrows from it beyond the ring's life.
        let _ = unsafe { munmap(self.mapping.as_ptr().cast(), self.bytes + rustix::param::page_size()) };
    }
}

/// Of one thread and its descendants, on one CPU. They end when the last copy is closed.
pub struct Events {
    pub shallow: OwnedFd,
    pub deep: OwnedFd,
    /// Whether faults inside system calls such as `read` are sampled too, which takes privilege.
    pub sees_system_calls: bool,
}

impl Events {
    /// A `tid` of 0 is the calling thread.
    pub fn open(tid: i32, cpu: usize, ring: &Ring, start: Start) -> io::Result<Self> {
        let mut attr = common(perf::PERF_COUNT_SW_PAGE_FAULTS_MIN);
        let fields = perf::PERF_SAMPLE_TID
            | perf::PERF_SAMPLE_TIME
            | perf::PERF_SAMPLE_ADDR
            | perf::PERF_SAMPLE_REGS_USER
            | perf::PERF_SAMPLE_STACK_USER;
        attr.sample_type = (fields | perf::PERF_SAMPLE_DATA_PAGE_SIZE) as u64;
        attr.sample_regs_user = REGISTERS.ok_or(io::ErrorKind::Unsupported)?;
        (attr.sample_period, attr.sample_stack_user) = (DEEP_PERIOD, DEEP_STACK as u32);
        attr.set_inherit(1);
        attr.set_sample_id_all(1);
        attr.set_enable_on_exec((start == Start::AtExec).into());
        let deep = loop {
            match open(&mut attr, tid, cpu).map_err(|error| (error.raw_os_error(), error)) {
                // Before Linux 5.11.
                Err((Some(libc::EINVAL), _)) if attr.sample_type != fields as u64 => {
                    attr.sample_type = fields as u64
                }
                Err((Some(libc::EACCES), _)) if attr.exclude_kernel() == 0 => attr.set_exclude_kernel(1),
                outcome => break outcome.map_err(|(_, error)| error)?,
            }
        };
        (attr.sample_period, attr.sample_stack_user, attr.wakeup_events) = (PERIOD, SHALLOW_STACK as u32, 1);
        // These add a record for each exec and exit.
        attr.set_comm(1);
        attr.set_comm_exec(1);
        let events =
            Self { shallow: open(&mut attr, tid, cpu)?, deep, sees_system_calls: attr.exclude_kernel() == 0 };
        // SAFETY: the call takes two descriptors, and both are open.
        events.each(|event| unsafe { ioctls::SET_OUTPUT(event, ring.owner.as_raw_fd()) })?;
        Ok(events)
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the call takes an open descriptor and a plain number.
        self.each(|event| unsafe { ioctls::ENABLE(event, 0) })
    }

    fn each(&self, call: impl Fn(i32) -> i32) -> io::Result<()> {
        let has_failed = [&self.shallow, &self.deep].iter().any(|event| call(event.as_raw_fd()) < 0);
        if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

/// Those that a thread may run on. A `tid` of 0 is the calling thread.
pub fn cpus_of(tid: i32) -> io::Result<Vec<usize>> {
    let set = rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(tid.max(0)))?;
    Ok((0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).collect())
}

fn common(event: u32) -> perf_event_attr {
    let mut attr = perf_event_attr::default();
    (attr.type_, attr.config) = (perf::PERF_TYPE_SOFTWARE, event.into());
    (attr.size, attr.clockid) = (size_of::<perf_event_attr>() as u32, libc::CLOCK_MONOTONIC);
    attr.set_use_clockid(1);
    attr.set_disabled(1);
    attr.set_exclude_hv(1);
    attr
}

fn open(attr: &mut perf_event_attr, tid: i32, cpu: usize) -> io::Result<OwnedFd> {
    // SAFETY: `attr` is as large as it says, and a descriptor that the call returns is new and ours.
    unsafe {
        match perf_event_open(attr, tid, cpu as i32, -1, perf::PERF_FLAG_FD_CLOEXEC.into()) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}
