//! Reads the processes' command lines. They are in their own memory, which can block during an OOM, so a worker does it.

use super::commands::Commands;
use crate::worker::{Promise, Worker};
use memprofile_core::kernel::process;
use memprofile_core::records::Holder;
use memprofile_core::units::Pid;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MOST_BACKLOG: usize = 4096;

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Commands>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Commands> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Inspector {
    worker: Worker<Shared>,
    commands: Shared,
}

impl Inspector {
    pub fn new() -> Self {
        let commands = Shared::default();
        let shared = commands.clone();
        Self { worker: Worker::isolated(|| shared), commands }
    }

    pub fn commands(&self) -> MutexGuard<'_, Commands> {
        self.commands.lock()
    }

    pub fn read_command(&mut self, pid: Pid, start_ticks: u64) {
        self.post(move |commands| {
            let command = process::command_line(pid, start_ticks);
            commands.lock().set(pid, start_ticks, command);
        });
    }

    pub fn note_end(&mut self, pid: Pid, start_ticks: u64) {
        self.post(move |commands| commands.lock().note_end(pid, start_ticks));
    }

    /// Once all commands that were asked for before have been read.
    pub fn name_holders(&mut self, mut holders: Vec<Holder>) -> Promise<Vec<Holder>> {
        self.worker.ask(move |commands| {
            commands.lock().name_holders(&mut holders);
            holders
        })
    }

    pub fn catch_up(&mut self, patience: Duration) {
        self.worker.is_idle_by(Instant::now() + patience);
    }

    fn post(&mut self, task: impl FnOnce(&mut Shared) + Send + 'static) {
        if self.worker.backlog() < MOST_BACKLOG {
            self.worker.post(task);
        }
    }
}
