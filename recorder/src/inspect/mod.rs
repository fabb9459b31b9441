//! Reads the processes' own memory, for commands and stacks. That can block during an OOM, so a worker does it.

pub mod output_tail;

use crate::code::process_details::{Activity, ProcessDetails};
use crate::code::python::{Interpreter, is_python};
use crate::worker::{Promise, Worker};
use memprofile_core::kernel::process;
use memprofile_core::records::{Frame, Holder, own_frame};
use memprofile_core::sampler::Growth;
use memprofile_core::sampler::budget::{Budget, thread_time};
use memprofile_core::units::{Bytes, Pid};
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MOST_BACKLOG: usize = 4096;
const MOST_INTERPRETERS: usize = 32;

/// An interpreter that is still starting cannot be read yet.
const MOST_ATTEMPTS: u32 = 3;

/// A stack taken later than this would be another line's.
const LONGEST_WAIT: Duration = Duration::from_millis(700);

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<ProcessDetails>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, ProcessDetails> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Inspector {
    worker: Worker<Spy>,
    details: Shared,
}

/// The holders of a peak with their commands, and the stack of the one that made it.
pub type Scene = (Vec<Holder>, Option<(Pid, Vec<Frame>)>);

impl Inspector {
    pub fn new() -> Self {
        let details = Shared::default();
        let shared = details.clone();
        Self { worker: Worker::isolated(|| Spy::new(shared)), details }
    }

    pub fn details(&self) -> MutexGuard<'_, ProcessDetails> {
        self.details.lock()
    }

    pub fn read_command(&mut self, pid: Pid, start_ticks: u64) {
        self.post(move |spy| {
            let command = process::command_line(pid, start_ticks);
            spy.details.lock().set_command(pid, start_ticks, command);
            spy.failures.remove(&pid);
        });
    }

    pub fn note_end(&mut self, pid: Pid, start_ticks: u64) {
        self.post(move |spy| {
            spy.interpreters.remove(&pid);
            spy.failures.remove(&pid);
            spy.details.lock().note_end(pid, start_ticks);
        });
    }

    pub fn look_at(&mut self, growth: Growth) {
        let asked = Instant::now();
        self.post(move |spy| {
            let looked = catch_unwind(AssertUnwindSafe(|| {
                (asked.elapsed() < LONGEST_WAIT).then(|| spy.activity(growth))?
            }));
            let mut details = spy.details.lock();
            match looked {
                Ok(activity) => details.blame(growth, activity.unwrap_or(Activity::Unknown)),
                Err(_) if details.notes.is_empty() => {
                    details.notes.push("Some Python stacks could not be read.".into())
                }
                Err(_) => {}
            }
        });
    }

    /// As of when all growth that was reported before has been looked at.
    pub fn scene(&mut self, mut holders: Vec<Holder>) -> Promise<Scene> {
        self.worker.ask(move |spy| {
            let details = spy.details.lock();
            details.name_holders(&mut holders);
            let stack = details.stack_at_peak(&holders);
            (holders, stack)
        })
    }

    pub fn catch_up(&mut self, patience: Duration) {
        self.worker.settles_by(Instant::now() + patience);
    }

    fn post(&mut self, task: impl FnOnce(&mut Spy) + Send + 'static) {
        if self.worker.backlog() < MOST_BACKLOG {
            self.worker.post(task);
        }
    }
}

struct Spy {
    details: Shared,
    interpreters: HashMap<Pid, (Interpreter, Bytes)>,
    failures: HashMap<Pid, u32>,
    for_attaching: Budget,
    for_stacks: Budget,
}

impl Spy {
    fn new(details: Shared) -> Self {
        Self {
            details,
            interpreters: HashMap::new(),
            failures: HashMap::new(),
            for_attaching: Budget::new(0.001, Duration::from_millis(40), 8),
            for_stacks: Budget::new(0.002, Duration::from_millis(20), 200),
        }
    }

    fn activity(&mut self, growth: Growth) -> Option<Activity> {
        if !self.interpreters.contains_key(&growth.pid) {
            self.attach(growth);
        }
        let (interpreter, size) = self.interpreters.get_mut(&growth.pid)?;
        *size = growth.size;
        self.for_stacks.take_turn().then_some(())?;
        let start = thread_time();
        let before = process::resident(growth.pid);
        let stack = interpreter.stack();
        let has_grown = || process::resident(growth.pid) > before;
        let is_growing = has_grown() || {
            std::thread::sleep(Duration::from_millis(4));
            has_grown()
        };
        self.for_stacks.charge_since(start);

        let mut stack = stack.filter(|stack| is_growing || stack.is_running)?.frames;
        let own = own_frame(&stack)?.clone();
        let known = self.details.lock().source_of(&own);
        stack.iter_mut().find(|frame| **frame == own)?.source =
            known.unwrap_or_else(|| interpreter.source_line(&own));
        Some(if is_growing { Activity::Growing(stack) } else { Activity::Running(stack) })
    }

    fn attach(&mut self, growth: Growth) {
        let pid = growth.pid;
        let smallest = self.interpreters.iter().map(|(pid, (_, size))| (*size, *pid)).min();
        let evicted = smallest.filter(|_| self.interpreters.len() >= MOST_INTERPRETERS);
        let failures = self.failures.entry(pid).or_default();
        // Among many processes, the budget is kept for those that stand out.
        let is_outsized = smallest.is_some_and(|(size, _)| growth.size > size.times(2.0));
        if *failures >= MOST_ATTEMPTS || evicted.is_some() && !is_outsized {
            return;
        }
        let start = thread_time();
        if !is_python(pid) {
            *failures = MOST_ATTEMPTS;
        } else if self.for_attaching.take_turn() {
            match Interpreter::find(pid) {
                Ok(interpreter) => {
                    evicted.map(|(_, pid)| self.interpreters.remove(&pid));
                    self.interpreters.insert(pid, (interpreter, growth.size));
                }
                Err(why) => {
                    *failures += 1;
                    let is_alive = process::resident(pid) > Some(Bytes::ZERO);
                    let notes = &mut self.details.lock().notes;
                    if is_alive
                        && notes.is_empty()
                        && (*failures == MOST_ATTEMPTS || growth.size >= Bytes::mib(24))
                    {
                        notes.push(why);
                    }
                }
            }
        }
        self.for_attaching.charge_since(start);
    }
}
