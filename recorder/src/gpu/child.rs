//! NVIDIA's library runs in a process of its own, so that its crash costs only the GPUs' figures.
//!
//! Each call is one JSON line over a socket. So is its answer, which also tells the CPU time that it took.

use super::driver::{Device, Found, Identity, Listing};
use super::nvidia;
use memprofile_core::gpu_grant::{DRIVER_PROCESS, GpuGrant};
use memprofile_core::records::json_line;
use memprofile_core::sampler::budget::thread_time;
use memprofile_core::units::{Bytes, Pid};
use rustix::process::{DumpableBehavior, Signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::cell::{Cell, RefCell};
use std::ffi::CString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::Duration;
use std::{mem, ptr};

const CRASHED: &str = "it crashed";

/// A number is a device's place among all that the process has found.
#[derive(Serialize, Deserialize)]
enum Call {
    Find { grant: GpuGrant, wants_all: bool },
    InUse(usize),
    Processes(usize),
    RarerProcesses(usize),
    MostHeldBy(usize, Pid),
}

type Findings = (Vec<(usize, Identity)>, Option<String>);

/// The process ends with the thread that started it, even if it hangs.
pub struct DriverProcess {
    child: Child,
    link: RefCell<BufReader<UnixStream>>,
    has_crashed: Cell<bool>,
    cpu_time: Cell<Duration>,
}

impl DriverProcess {
    pub fn start() -> io::Result<Rc<Self>> {
        let (link, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(DRIVER_PROCESS).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: the set is plain data, and these are system calls, which are allowed after a fork.
        unsafe {
            command.pre_exec(|| {
                // Signals for the job reach it too under `run`. A fault ends it all the same.
                let mut all = mem::zeroed();
                libc::sigfillset(&mut all);
                libc::sigprocmask(libc::SIG_SETMASK, &all, ptr::null_mut());
                Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        Ok(Rc::new(Self {
            child: command.spawn()?,
            link: RefCell::new(BufReader::new(link)),
            has_crashed: Cell::default(),
            cpu_time: Cell::default(),
        }))
    }

    /// As [`nvidia::find`].
    pub fn find(self: &Rc<Self>, grant: &GpuGrant, wants_all: bool) -> Found {
        let findings: Option<Findings> = self.call(&Call::Find { grant: grant.clone(), wants_all });
        let (identities, problem) = findings.unwrap_or_else(|| (Vec::new(), Some(CRASHED.into())));
        let mut found = Found { devices: Vec::new(), problem };
        for (number, identity) in identities {
            found.devices.push((identity, Box::new(RemoteDevice { process: self.clone(), number })));
        }
        found
    }

    pub fn has_crashed(&self) -> bool {
        self.has_crashed.get()
    }

    /// Of all calls so far.
    pub fn cpu_time(&self) -> Duration {
        self.cpu_time.get()
    }

    fn call<T: DeserializeOwned>(&self, call: &Call) -> Option<T> {
        let mut link = self.link.borrow_mut();
        let mut line = String::new();
        let _ = link.get_mut().write_all(&json_line(call)).and_then(|()| link.read_line(&mut line));
        let Ok((answer, cpu_time)) = serde_json::from_str(&line) else {
            self.has_crashed.set(true);
            return None;
        };
        self.cpu_time.set(cpu_time);
        Some(answer)
    }
}

impl Drop for DriverProcess {
    /// If it outlived this thread, `run` would take it for a process of the command's.
    fn drop(&mut self) {
        let _ = self.link.get_mut().get_ref().shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}

struct RemoteDevice {
    process: Rc<DriverProcess>,
    number: usize,
}

impl Device for RemoteDevice {
    fn in_use(&mut self) -> Option<Bytes> {
        self.process.call(&Call::InUse(self.number))?
    }

    fn processes(&mut self) -> Result<Listing, String> {
        self.process.call(&Call::Processes(self.number)).unwrap_or_else(|| Err(CRASHED.into()))
    }

    fn rarer_processes(&mut self) -> Listing {
        self.process.call(&Call::RarerProcesses(self.number)).unwrap_or_default()
    }

    fn most_held_by(&mut self, pid: Pid) -> Option<Bytes> {
        self.process.call(&Call::MostHeldBy(self.number, pid))?
    }
}

/// The process's own life. Its stdin is the socket.
pub fn serve() -> ! {
    // A core would land in the user's directory.
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let _ = rustix::thread::set_name(&CString::new(DRIVER_PROCESS).unwrap_or_default());
    let _ = answer_calls();
    // SAFETY: it only ends the process, and so skips the library's destructors, which can hang.
    unsafe { libc::_exit(0) }
}

fn answer_calls() -> io::Result<()> {
    let mut link = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut devices: Vec<Box<dyn Device>> = Vec::new();
    for line in io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Call::Find { grant, wants_all } => {
                let found = nvidia::find(&grant, wants_all);
                let mut findings: Findings = (Vec::new(), found.problem);
                for (identity, device) in found.devices {
                    findings.0.push((devices.len(), identity));
                    devices.push(device);
                }
                json!(findings)
            }
            Call::InUse(number) => json!(devices[number].in_use()),
            Call::Processes(number) => json!(devices[number].processes()),
            Call::RarerProcesses(number) => json!(devices[number].rarer_processes()),
            Call::MostHeldBy(number, pid) => json!(devices[number].most_held_by(pid)),
        };
        link.write_all(&json_line(&(answer, thread_time())))?;
    }
    Ok(())
}
