//! All that attribution is told. A tape is a list of these, one JSON line each.

use super::census::Probes;
use super::stack_id::StackId;
use super::sweeps::Fault;
use memprofile_core::units::Pid;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Observation {
    /// A process has become large enough to matter.
    Started {
        pid: Pid,
        start_ticks: u64,
        resident: u64,
        is_fork: bool,
    },
    Fault {
        pid: Pid,
        tid: i32,
        fault: Fault,
        source: StackSource,
    },
    /// A thread's stack, read from outside some time after its latest fault.
    Stack {
        pid: Pid,
        tid: i32,
        time: u64,
        stack: StackId,
    },
    /// `None` for a process that has let go of its memory.
    Sizes {
        time: u64,
        sizes: Vec<(Pid, Option<Size>)>,
    },
    /// A thread and its stack, read while the process grew without samples.
    Polled {
        pid: Pid,
        time: u64,
        read: Option<(i32, StackId)>,
    },
    /// The oldest process comes first. `cell` is the size that each probe stands for.
    Census {
        time: u64,
        cell: u64,
        probes: Vec<(Pid, Probes)>,
    },
    Ended {
        pid: Pid,
        time: u64,
    },
    /// Time has passed. In a hurry, touches get their likeliest stack without waiting for a better one.
    Tick {
        time: u64,
        is_hurried: bool,
    },
    /// A phase begins.
    Mark {
        time: u64,
    },
    /// Only for a tape's reader: the files and lines of a stack, the innermost first.
    Named {
        stack: StackId,
        lines: Vec<(String, u32)>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum StackSource {
    /// The sample had it.
    Sample(StackId),
    /// The same, in a thread that may run interpreted code next.
    SampleForNow(StackId),
    /// It is to be read from outside. If that comes too late, this one stands.
    Reading(StackId),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    /// Anonymous, shared and swapped bytes.
    pub resident: u64,
    /// Of that, shared memory.
    pub shared: u64,
}
