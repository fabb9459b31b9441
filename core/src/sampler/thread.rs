//! The sampling thread, and the handle by which others steer it.
//!
//! Under `contain_spank`, hooks run in throwaway processes that share memory but not descriptors or threads.
//! So the handle only passes plain data, and wakes the thread through a descriptor that was made beforehand.

use super::outbox::Outbox;
use super::step::Step;
use super::{Message, Signal};
use crate::destination::Destination;
use crate::kernel::headroom;
use crate::kernel::hierarchy::StepCgroups;
use crate::records::{End, Usage};
use crate::step_info::StepInfo;
use crate::units::Pid;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::net::{RecvFlags, recv};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// `LaunchParameters=slurmstepd_memlock_all` locks a thread's whole stack.
const STACK_BYTES: usize = 256 << 10;

/// What is profiled.
pub enum Subject {
    /// The step of the tasks that slurmstepd names.
    SlurmStep,
    /// All that this process starts after the baseline.
    Children(Baseline),
}

/// The counters before the first child. The thread may get its first turn only after that child has been killed.
pub struct Baseline(Box<Step>);

impl Baseline {
    pub fn take(info: &mut StepInfo) -> Self {
        Self(Box::new(Step::of_children(info)))
    }
}

/// Why there is no recorder to talk to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    NotStarted,
    Died,
}

/// What differs between slurmstepd and `memprofile run`. It is called on the sampling thread.
pub trait Host: Send + 'static {
    /// A link to a new recorder, if there is to be one.
    fn recorder(&mut self, loss: Loss, cgroups: Option<&StepCgroups>) -> Option<UnixStream>;

    /// Readable when [`Host::destination`] has an answer.
    fn destination_is_ready(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn destination(&mut self) -> Option<Destination>;

    /// The step has ended, and the recorder is about to be waited for until the deadline.
    fn rouse_recorder(&mut self, _deadline: Instant) {}

    /// Called while the job is near its limit.
    fn make_room(&mut self) {}

    fn heard(&mut self, _signal: Signal) {}

    /// Called last. `is_done` says whether the recorder finished, and `end` is missing if sampling failed.
    fn finish(&mut self, _briefing: &StepInfo, _end: Option<&End>, _is_done: bool) {}
}

enum Command {
    Task(Pid, u32),
    Exit(i32),
    Finish { deadline: Instant, usage: Option<Usage> },
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Waiting,
    Sampling,
    Finished,
}

struct Shared {
    state: Mutex<(Stage, Vec<Command>)>,
    changed: Condvar,
    wake: OwnedFd,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, (Stage, Vec<Command>)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reach(&self, stage: Stage) {
        self.state().0 = stage;
        self.changed.notify_all();
    }
}

pub struct Sampling(Arc<Shared>);

impl Sampling {
    /// The thread does nothing until it is given a task.
    pub fn start(subject: Subject, info: StepInfo, host: impl Host) -> io::Result<Self> {
        let opened = match subject {
            Subject::SlurmStep => None,
            Subject::Children(baseline) => Some(*baseline.0),
        };
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let shared = Arc::new(Shared {
            state: Mutex::new((Stage::Waiting, Vec::new())),
            changed: Condvar::new(),
            wake,
        });
        let mut sampler = Sampler {
            shared: shared.clone(),
            opened,
            info,
            host,
            step: None,
            outbox: Outbox::default(),
            link: None,
            is_done: false,
            end: End::default(),
        };
        let builder = std::thread::Builder::new().name("memprofile".into()).stack_size(STACK_BYTES);
        with_signals_blocked(|| {
            builder.spawn(move || {
                let has_ended = catch_unwind(AssertUnwindSafe(|| sampler.run())).is_ok();
                let Sampler { host, info, end, is_done, .. } = &mut sampler;
                let _ = catch_unwind(AssertUnwindSafe(|| {
                    host.finish(info, Some(&*end).filter(|_| has_ended), *is_done)
                }));
                sampler.shared.reach(Stage::Finished);
            })
        })?;
        Ok(Self(shared))
    }

    /// Waits until the first task's cgroup has been read, so that nothing the task does is missed.
    pub fn add_task(&self, pid: Pid, task: u32, patience: Duration) {
        self.send(Command::Task(pid, task));
        self.wait_for(Stage::Sampling, patience);
    }

    pub fn task_exited(&self, wait_status: i32) {
        self.send(Command::Exit(wait_status));
    }

    /// The recorder has `patience`, and the thread `grace` more to clean up. Returns whether it did.
    pub fn finish(&self, usage: Option<Usage>, patience: Duration, grace: Duration) -> bool {
        self.send(Command::Finish { deadline: Instant::now() + patience, usage });
        self.wait_for(Stage::Finished, patience + grace)
    }

    fn send(&self, command: Command) {
        self.0.state().1.push(command);
        let _ = rustix::io::write(&self.0.wake, &1u64.to_ne_bytes());
    }

    fn wait_for(&self, stage: Stage, patience: Duration) -> bool {
        let waited = self.0.changed.wait_timeout_while(self.0.state(), patience, |state| state.0 < stage);
        waited.is_ok_and(|(state, _)| state.0 >= stage)
    }
}

/// A new thread inherits the mask, and so takes none of the signals that are meant for its process.
fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are plain data that outlive the calls.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

struct Sampler<H> {
    shared: Arc<Shared>,
    /// Becomes `step` with the first task.
    opened: Option<Step>,
    info: StepInfo,
    host: H,
    step: Option<Step>,
    outbox: Outbox,
    link: Option<UnixStream>,
    is_done: bool,
    end: End,
}

#[derive(Default)]
struct Ready {
    commands: bool,
    link: bool,
    log: bool,
    destination: bool,
}

impl<H: Host> Sampler<H> {
    fn run(&mut self) {
        loop {
            let ready = self.wait(self.step.as_ref().map(Step::until_due), true);
            if ready.destination {
                self.forward_destination();
            }
            if ready.commands {
                let _ = rustix::io::read(&self.shared.wake, &mut [0; 8]);
                let commands = std::mem::take(&mut self.shared.state().1);
                for command in commands {
                    match command {
                        Command::Task(pid, task) => self.add_task(pid, task),
                        Command::Exit(status) => self.note_exit(status),
                        Command::Finish { deadline, usage } => return self.finish(deadline, usage),
                    }
                }
            }
            if let Some(step) = &mut self.step {
                step.wake(ready.log, &mut self.outbox);
                if step.is_short_of_memory() {
                    self.host.make_room();
                }
            }
            if ready.link {
                self.listen(true);
            }
            self.send();
        }
    }

    fn add_task(&mut self, pid: Pid, task: u32) {
        if let Some(step) = &mut self.step {
            return step.processes.add_task(pid, task, step.now());
        }
        let step = self.opened.take().unwrap_or_else(|| Step::of_slurm(pid, &mut self.info));
        let step = self.step.insert(step);
        step.watch_limits();
        step.processes.add_task(pid, task, 0.0);
        self.outbox.push(Message::Start(Box::new(self.info.clone())));
        step.wake(false, &mut self.outbox);
        self.shared.reach(Stage::Sampling);
        if step.is_short_of_memory() {
            self.host.make_room();
        }
        self.link = self.host.recorder(Loss::NotStarted, step.cgroups.as_ref());
        self.forward_destination();
    }

    fn forward_destination(&mut self) {
        self.host
            .destination()
            .into_iter()
            .for_each(|destination| self.outbox.push(Message::Destination(destination)));
    }

    fn note_exit(&mut self, status: i32) {
        let signal = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status));
        let code = Some(signal.map_or(libc::WEXITSTATUS(status), |signal| 128 + signal));
        if code > self.end.exit_code {
            (self.end.exit_code, self.end.signal) = (code, signal);
        }
    }

    fn finish(&mut self, deadline: Instant, usage: Option<Usage>) {
        headroom::watch(Vec::new());
        self.step.iter_mut().for_each(|step| step.reserve = None);
        self.forward_destination();
        self.host.rouse_recorder(deadline);
        let Some(step) = &mut self.step else { return };
        step.sample_now(&mut self.outbox);
        step.processes.announce_all(false, &mut self.outbox);
        (self.end.totals, self.end.aborted, self.end.usage) =
            (step.totals(), step.aborted, usage.or(Some(step.usage())));
        step.final_peak().into_iter().for_each(|peak| self.outbox.push(peak));
        self.outbox.push(Message::End(Box::new(self.end.clone())));
        while self.link.is_some() && !self.is_done && Instant::now() < deadline {
            self.send();
            if self.wait(Some(deadline.saturating_duration_since(Instant::now())), false).link {
                self.listen(false);
            }
        }
    }

    fn send(&mut self) {
        if let Some(link) = self.link.as_ref().filter(|_| self.outbox.is_due()) {
            self.outbox.send_to(link);
        }
    }

    fn listen(&mut self, is_sampling: bool) {
        let Some(link) = &self.link else { return };
        let mut bytes = [0; 64];
        let length = match recv(link, &mut bytes, RecvFlags::DONTWAIT) {
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => return,
            Ok((0, _)) | Err(_) => return self.replace_recorder(),
            Ok((length, _)) => length,
        };
        let signals: Vec<Signal> = bytes[..length].iter().copied().filter_map(Signal::from_byte).collect();
        signals.iter().for_each(|signal| self.host.heard(*signal));
        self.is_done |= !is_sampling && signals.contains(&Signal::Done);
        if let Some(step) = self.step.as_mut().filter(|_| is_sampling && signals.contains(&Signal::SampleNow))
        {
            step.sample_now(&mut self.outbox);
            self.outbox.push(Message::Fresh(Box::new(step.totals())));
        }
    }

    fn replace_recorder(&mut self) {
        let Some(step) = &mut self.step else { return };
        self.link = self.host.recorder(Loss::Died, step.cgroups.as_ref());
        self.outbox.rewind();
        step.processes.announce_all(true, &mut self.outbox);
    }

    fn wait(&self, patience: Option<Duration>, is_sampling: bool) -> Ready {
        let step = self.step.as_ref().filter(|_| is_sampling);
        let sending = if self.outbox.is_due() { PollFlags::OUT } else { PollFlags::empty() };
        let sources = [
            is_sampling.then(|| (self.shared.wake.as_fd(), PollFlags::IN)),
            self.link.as_ref().map(|link| (link.as_fd(), PollFlags::IN | sending)),
            step.and_then(|step| step.kills.log.as_ref()).map(|log| (log.as_fd(), PollFlags::IN)),
            step.and_then(|_| self.host.destination_is_ready()).map(|fd| (fd, PollFlags::IN)),
        ];
        let mut waits: Vec<PollFd> =
            sources.iter().flatten().map(|(fd, flags)| PollFd::new(fd, *flags)).collect();
        if poll(&mut waits, patience.and_then(|patience| Timespec::try_from(patience).ok()).as_ref()).is_err()
        {
            return Ready::default();
        }
        let mut answers = waits.iter().map(|wait| !(wait.revents() - PollFlags::OUT).is_empty());
        let [commands, link, log, destination] =
            sources.map(|source| source.is_some() && answers.next() == Some(true));
        Ready { commands, link, log, destination }
    }
}
