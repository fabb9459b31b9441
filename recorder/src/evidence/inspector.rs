//! Reads the processes' command lines. They are in their own memory, which can block during an OOM, so a worker does it.

use crate::processes::{ProcessId, Processes};
use crate::worker::{Promise, Worker};
use memprofile_core::kernel::process;
use memprofile_core::records::Holder;
use std::time::{Duration, Instant};

const MOST_BACKLOG: usize = 4096;

pub struct Inspector {
    worker: Worker<Processes>,
}

impl Inspector {
    pub fn new(processes: Processes) -> Self {
        Self { worker: Worker::isolated(|| processes) }
    }

    pub fn read_command(&mut self, id: ProcessId) {
        if self.worker.backlog() >= MOST_BACKLOG {
            return;
        }
        self.worker.post(move |processes| {
            let Some(command) = process::command_line(id.pid, id.start_ticks) else { return };
            if let Some(entry) = processes.lock().entry(id) {
                entry.process.command = Some(command);
            }
        });
    }

    /// Once all commands that were asked for before have been read.
    pub fn name_holders(&mut self, mut holders: Vec<Holder>) -> Promise<Vec<Holder>> {
        self.worker.ask(move |processes| {
            processes.lock().name_holders(&mut holders);
            holders
        })
    }

    pub fn catch_up(&mut self, patience: Duration) {
        self.worker.is_idle_by(Instant::now() + patience);
    }
}
