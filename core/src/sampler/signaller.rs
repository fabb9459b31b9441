//! Sends signals to the step's own processes on this node, for `--mem-profile-oom` and `--mem-profile-signal`.

use super::source::Source;
use crate::kernel::process::{self, Stat, ticks_since_boot};
use crate::settings::Oom;
use crate::step_info::StepInfo;
use crate::track::Signal as Asked;
use crate::units::{Pid, StepId};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use std::os::fd::OwnedFd;

/// The oldest processes are the shells and wrappers, which are the ones that would go on after a kill.
const MOST_PINNED: usize = 64;

/// It answers SIGTERM by having its step killed outright. Steps get their own signal.
const SPARED: &str = "srun";

#[derive(Default)]
pub struct Signaller {
    after_kill: Oom,
    /// A step on several nodes is ended through Slurm, so that each task has one SIGTERM.
    is_on_one_node: bool,
    is_script: bool,
    /// Until it has been sent.
    warning: Option<Signal>,
    first_task: Option<Pid>,
    /// Oldest first. Signalling these allocates nothing, so it can be done while a victim still dies.
    pinned: Vec<(Pid, OwnedFd)>,
    /// When the pinned ones had their SIGTERM. What starts later is their cleaning up.
    terminated_ticks: Option<u64>,
    has_warned: bool,
    pub has_terminated: bool,
    pub has_aborted: bool,
}

impl Signaller {
    pub fn new(info: &StepInfo) -> Self {
        // SAFETY: the number was checked to be a signal's, and is only sent to other processes.
        let warning = info.warning.map(|warning| unsafe { Signal::from_raw_unchecked(warning.number) });
        Self {
            after_kill: info.after_kill,
            is_on_one_node: info.header.step_nodes <= 1,
            is_script: info.header.step == StepId::Batch,
            warning,
            ..Self::default()
        }
    }

    pub fn has_signalled(&self) -> bool {
        self.terminated_ticks.is_some() || self.has_warned
    }

    /// After each census.
    pub fn follow(&mut self, source: &Source, born: &[(Pid, Option<u32>)]) {
        self.first_task = self.first_task.or(born.first().map(|(pid, _)| *pid));
        if self.after_kill != Oom::Retry || self.terminated_ticks.is_some() {
            return;
        }
        self.pinned.retain(|(pid, _)| source.processes.name_of(*pid).is_some());
        for (pid, _) in born.iter().take(MOST_PINNED - self.pinned.len()) {
            let target = rustix::process::Pid::from_raw(pid.0);
            let pidfd = target.and_then(|target| pidfd_open(target, PidfdFlags::empty()).ok());
            // The pid may have gone to a stranger before it was pinned.
            self.pinned
                .extend(pidfd.filter(|_| source.processes.is_still_itself(*pid)).map(|pidfd| (*pid, pidfd)));
        }
    }

    /// The kernel's log has just named one of the step's processes. The script must hear before it sees the death.
    pub fn take_logged_kill(&mut self, source: &Source) {
        if self.after_kill == Oom::Retry && self.is_on_one_node {
            self.terminate_pinned(source);
        }
    }

    /// A sample has counted a kill.
    pub fn take_counted_kill(&mut self, source: &Source) {
        match self.after_kill {
            Oom::Abort if !self.has_aborted => {
                self.has_aborted = true;
                if !source.cgroups().is_some_and(|cgroups| cgroups.tasks.kills_as_a_group()) {
                    kill_all(source);
                }
            }
            Oom::Retry if self.is_on_one_node => self.terminate(source),
            _ => {}
        }
    }

    /// Does what the recorder asks, as far as the job's options call for it.
    pub fn obey(&mut self, asked: Asked, source: &Source) {
        match (asked, self.after_kill) {
            (Asked::Warn, _) => self.warn(source),
            (Asked::Terminate, Oom::Retry) => self.terminate(source),
            (Asked::Kill, Oom::Retry) => {
                self.has_terminated = true;
                kill_all(source);
            }
            _ => {}
        }
    }

    /// As with Slurm's `--signal`, a script's children do not get it, and a task's do.
    fn warn(&mut self, source: &Source) {
        let Some(signal) = self.warning.take() else { return };
        self.has_warned = true;
        send(source, signal, |pid, _| !self.is_script || Some(pid) == self.first_task);
    }

    fn terminate_pinned(&mut self, source: &Source) {
        if self.terminated_ticks.is_some() {
            return;
        }
        self.terminated_ticks = Some(ticks_since_boot());
        for (pid, pidfd) in &self.pinned {
            if source.processes.name_of(*pid) != Some(SPARED) {
                let _ = pidfd_send_signal(pidfd, Signal::TERM);
            }
        }
    }

    fn terminate(&mut self, source: &Source) {
        if std::mem::replace(&mut self.has_terminated, true) {
            return;
        }
        self.terminate_pinned(source);
        send(source, Signal::TERM, |pid, stat| {
            let has_had_it = self.pinned.iter().any(|(pinned, _)| *pinned == pid);
            !has_had_it && stat.name != SPARED && Some(stat.start_ticks) < self.terminated_ticks
        });
    }
}

fn kill_all(source: &Source) {
    // The second round takes what was forked during the first.
    for _ in 0..2 {
        send(source, Signal::KILL, |_, _| true);
    }
}

fn send(source: &Source, signal: Signal, is_meant: impl Fn(Pid, &Stat) -> bool) {
    for (pid, stat) in source.processes.all_now() {
        if is_meant(pid, &stat) {
            process::signal(pid, stat.start_ticks, signal);
        }
    }
}
