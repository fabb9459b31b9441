//! How the recorder comes by events and by a process's memory: by its own rights, or from root.

use memprofile_core::faults::events::{EVENTS_FOR_A_CPU, Events, Ring, Start, cpus_of};
use memprofile_core::faults::link::{Grant, Request};
use memprofile_core::kernel::process::threads;
use memprofile_core::records::CodeMethod;
use memprofile_core::units::Pid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

const MOST_EVENTS: usize = 16_384 * EVENTS_FOR_A_CPU;
const PATIENCE_WITH_ROOT: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

#[derive(Default)]
pub struct Access {
    rings: Vec<Arc<Ring>>,
    /// The CPU of each ring.
    cpus: Vec<usize>,
    events: Vec<OwnedFd>,
    root: Option<OwnedFd>,
    method: CodeMethod,
    refusal: Option<String>,
}

impl Access {
    /// To all that the calling thread goes on to start.
    pub fn to_children() -> Self {
        let mut access = Self::default();
        match access.open_rings().and_then(|()| access.open_events(0, Start::AtExec)) {
            Ok(()) => access,
            Err(error) => Self { refusal: Some(why_refused(&error)), ..Self::default() },
        }
    }

    pub fn through_root(link: OwnedFd) -> Self {
        Self { root: Some(link), ..Self::default() }
    }

    pub(in crate::code) fn rings(&self) -> &[Arc<Ring>] {
        &self.rings
    }

    pub(in crate::code) fn root(&self) -> Option<BorrowedFd<'_>> {
        self.root.as_ref().map(AsFd::as_fd)
    }

    pub(in crate::code) fn method(&self) -> CodeMethod {
        self.method
    }

    /// Why faults are not sampled, although that was asked for.
    pub(in crate::code) fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    pub(in crate::code) fn descriptors(&self) -> Vec<RawFd> {
        let others = self.events.iter().chain(&self.root).map(AsRawFd::as_raw_fd);
        self.rings
            .iter()
            .flat_map(|ring| ring.descriptors())
            .map(|owner| owner.as_raw_fd())
            .chain(others)
            .collect()
    }

    /// Takes what root has sent, and gives its answer if that is about a process's memory.
    pub(in crate::code) fn receive(&mut self) -> Option<(Pid, Option<File>)> {
        loop {
            match Grant::receive(self.root.as_ref()?) {
                Ok((Grant::Ring { cpu, bytes }, owners)) => {
                    if let Ok(Ok(ring)) = owners.try_into().map(|owners| Ring::map(owners, bytes)) {
                        self.cpus.push(cpu);
                        self.rings.push(Arc::new(ring));
                    }
                }
                Ok((Grant::Events, events)) => {
                    self.events.extend(events);
                    self.method = CodeMethod::Faults;
                }
                Ok((Grant::Memory(pid), mut memory)) => return Some((pid, memory.pop().map(File::from))),
                Ok((Grant::NoEvents(why), _)) => self.refusal = Some(why),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
                Err(_) => self.root = None,
            }
        }
    }

    /// Begins to sample a process that no event covers.
    pub(in crate::code) fn cover(&mut self, pid: Pid) {
        if self.ask_root(Request::Faults(pid)) || self.rings.is_empty() {
            return;
        }
        for tid in threads(pid).map(|thread| thread.0) {
            let _ = self.open_events(tid, Start::OnRequest);
        }
    }

    pub(in crate::code) fn memory_of(&mut self, pid: Pid) -> io::Result<File> {
        let refusal = match File::open(format!("/proc/{pid}/mem")) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => error,
            outcome => return outcome,
        };
        if self.ask_root(Request::Memory(pid)) {
            while let Some(root) = &self.root
                && poll(&mut [PollFd::new(root, PollFlags::IN)], Some(&PATIENCE_WITH_ROOT)) == Ok(1)
            {
                if let Some((_, memory)) = self.receive().filter(|(of, _)| *of == pid) {
                    return memory.ok_or(refusal);
                }
            }
        }
        Err(refusal)
    }

    fn ask_root(&self, request: Request) -> bool {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        self.root.as_ref().is_some_and(|root| rustix::net::send(root, &request.to_bytes(), flags).is_ok())
    }

    fn open_rings(&mut self) -> io::Result<()> {
        let cpus = cpus_of(0)?;
        // The limit on locked memory is for all rings together, so the first must not take too much of it.
        for shares in (0..10).map(|halvings| cpus.len() << halvings) {
            match cpus
                .iter()
                .map(|cpu| Ring::open(*cpu, shares).map(Arc::new))
                .collect::<io::Result<Vec<_>>>()
            {
                Ok(rings) => {
                    (self.rings, self.cpus) = (rings, cpus);
                    return Ok(());
                }
                Err(error) if error.raw_os_error() == Some(libc::EPERM) => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::from_raw_os_error(libc::EPERM))
    }

    fn open_events(&mut self, tid: i32, start: Start) -> io::Result<()> {
        for (cpu, ring) in
            self.cpus.iter().zip(&self.rings).take(MOST_EVENTS.saturating_sub(self.events.len()))
        {
            let events = Events::open(tid, *cpu, ring, start)?;
            if start == Start::OnRequest {
                events.enable()?;
            }
            self.method = if events.sees_system_calls { CodeMethod::Faults } else { CodeMethod::UserFaults };
            self.events.extend(events.descriptors);
        }
        Ok(())
    }
}

fn why_refused(error: &io::Error) -> String {
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    match level.trim().parse::<i32>() {
        Ok(level @ 3..) if error.kind() == io::ErrorKind::PermissionDenied => {
            format!("kernel.perf_event_paranoid is {level}; 2 allows it, and the plugin needs neither")
        }
        _ => format!("perf events: {error}"),
    }
}
