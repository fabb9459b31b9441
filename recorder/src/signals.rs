//! Signals across a job's steps: `--mem-profile-signal`, and the end of an attempt that is to be retried.
//!
//! An attempt ends from the inside out, and each process gets one SIGTERM. The step that had the kill goes first, then
//! the script, and then the other steps. After Slurm's `KillWait`, whatever is left is killed.

use crate::controller::signal_step;
use crate::finish::election::Progress;
use crate::recording::{Recording, after};
use crate::wording;
use memprofile_core::records::layout::Marker;
use memprofile_core::records::{Record, Warning};
use memprofile_core::requests::Request;
use memprofile_core::sampler::Signal;
use memprofile_core::settings::Oom;
use memprofile_core::step_info::StepInfo;
use memprofile_core::units::StepId;
use memprofile_slurm::conf::Conf;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const USUAL_KILL_WAIT: Duration = Duration::from_secs(30);

/// A script that its SIGTERM ends takes its steps with it. If it lives longer than this, it is waiting for them.
const BEFORE_THE_OTHER_STEPS: Duration = Duration::from_secs(1);

/// A step on another node can tell the script's recorder of its kill only through the folder.
const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

/// Milliseconds.
const FOR_THE_FOLDER: u64 = 300;
const FOR_SCANCEL: u64 = 20_000;

pub struct Signals {
    /// What the sampler is to do with the step's own processes.
    pub to_sampler: Vec<Signal>,
    pub is_ending: bool,
    kill_wait: Duration,
    timers: Vec<(Instant, Timer)>,
}

enum Timer {
    LookForEnding,
    Terminate(BTreeSet<StepId>),
    Kill,
}

impl Signals {
    pub fn new(info: &StepInfo, conf: &Conf) -> Self {
        let looks = info.retries() && info.header.job_nodes > 1;
        Self {
            to_sampler: Vec::new(),
            is_ending: false,
            kill_wait: conf.seconds("killwait", "").unwrap_or(USUAL_KILL_WAIT),
            timers: Vec::from_iter(looks.then(|| (Instant::now() + BETWEEN_LOOKS, Timer::LookForEnding))),
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.iter().map(|(due, _)| *due).min()
    }

    fn set(&mut self, delay: Duration, timer: Timer) {
        self.timers.push((Instant::now() + delay, timer));
    }
}

impl Recording {
    pub fn run_due_timers(&mut self) {
        let due: Vec<_> = self.signals.timers.extract_if(.., |(due, _)| *due <= Instant::now()).collect();
        for (_, timer) in due {
            match timer {
                Timer::LookForEnding if self.sees_the_ending() => self.begin_ending(),
                Timer::LookForEnding => self.signals.set(BETWEEN_LOOKS, Timer::LookForEnding),
                Timer::Terminate(steps) => self.signal_through_slurm(steps, libc::SIGTERM),
                Timer::Kill => self.signals.to_sampler.push(Signal::Kill),
            }
        }
    }

    /// The sampler has already dealt with the processes of a step on one node.
    pub fn act_on_first_kill(&mut self) {
        let (step, is_on_one_node) = (self.info.header.step, self.info.header.step_nodes <= 1);
        match self.info.after_kill {
            Oom::Abort if !is_on_one_node => self.signal_through_slurm([step].into(), libc::SIGKILL),
            Oom::Retry if step == StepId::Batch => {
                self.win(Marker::Ending);
                self.begin_ending();
            }
            Oom::Retry if is_on_one_node => self.signals.set(self.signals.kill_wait, Timer::Kill),
            Oom::Retry => self.end_the_script(),
            Oom::Abort | Oom::Report => {}
        }
    }

    /// From a step that ran out. It must be heard before srun returns, or the script would go on to its next line.
    pub fn end_the_script(&mut self) {
        if !std::mem::replace(&mut self.signals.is_ending, true) && self.win(Marker::Ending) != Some(false) {
            self.tell_the_script(Request::Terminate, libc::SIGTERM, true);
        }
    }

    /// What a step's recorder asks of its script's.
    pub fn obey(&mut self, request: &Request) {
        match request {
            Request::Warn => self.signals.to_sampler.push(Signal::Warn),
            Request::Terminate if self.info.retries() => {
                self.signals.to_sampler.push(Signal::Terminate);
                self.begin_ending();
            }
            _ => {}
        }
    }

    /// Whether a step on another node has ended the attempt.
    pub fn sees_the_ending(&mut self) -> bool {
        let Some(disk) = self.disk.as_mut().filter(|disk| disk.backlog() < 8) else { return false };
        let seen = disk.ask(|files| files.folder().is_some_and(|folder| folder.has(Marker::Ending)));
        seen.by(after(FOR_THE_FOLDER)) == Some(true)
    }

    fn begin_ending(&mut self) {
        if !std::mem::replace(&mut self.signals.is_ending, true) {
            // Steps that start later are the script's cleaning up.
            let steps = self.running_steps();
            self.signals.set(BEFORE_THE_OTHER_STEPS, Timer::Terminate(steps));
            self.signals.set(BEFORE_THE_OTHER_STEPS + self.signals.kill_wait, Timer::Kill);
        }
    }

    /// Once in an attempt, whichever step comes near the limit first.
    pub fn send_warning(&mut self, warning: Warning) {
        let Some(signal) = self.info.warning else { return };
        if self.timeline.summary().warning.is_some() {
            return;
        }
        let own = self.info.header.step;
        let mut steps = if signal.is_for_script { BTreeSet::new() } else { self.running_steps() };
        steps.extend(Some(own).filter(|own| *own != StepId::Batch));
        if steps.is_empty() && !signal.is_for_script {
            // The warning is kept for a step that starts later.
            return self.stderr.say(wording::no_step_to_warn(&signal.name()));
        }
        if self.win(Marker::Signalled) == Some(false) {
            return;
        }
        if signal.is_for_script && own == StepId::Batch {
            self.signals.to_sampler.push(Signal::Warn);
        } else if signal.is_for_script {
            self.tell_the_script(Request::Warn, signal.number, self.info.script_has_warning);
        } else {
            if self.info.header.step_nodes <= 1 && steps.remove(&own) {
                self.signals.to_sampler.push(Signal::Warn);
            }
            self.signal_through_slurm(steps, signal.number);
        }
        let warning = Warning { signal: signal.name(), ..warning };
        self.stderr.say(wording::warning(&warning));
        self.timeline.add(Record::Warning(warning));
    }

    /// The socket is quicker than Slurm, and needs no controller.
    fn tell_the_script(&mut self, request: Request, signal: i32, may_use_socket: bool) {
        let socket = self.info.script_socket.clone().filter(|_| may_use_socket);
        let job = self.info.header.job.clone();
        self.slurm.post(move |()| {
            if socket.is_none_or(|name| request.send_to(&name).is_err()) {
                let _ = signal_step(&job, StepId::Batch, signal, after(FOR_SCANCEL));
            }
        });
    }

    fn signal_through_slurm(&mut self, steps: BTreeSet<StepId>, signal: i32) {
        for step in steps {
            let job = self.info.header.job.clone();
            self.slurm.post(move |()| drop(signal_step(&job, step, signal, after(FOR_SCANCEL))));
        }
    }

    /// srun's, as far as they have files.
    fn running_steps(&mut self) -> BTreeSet<StepId> {
        let progress =
            self.disk.as_mut().map(|disk| disk.ask(|files| Some(Progress::of(files.folder()?, None))));
        let parts = progress.and_then(|progress| progress.by(after(FOR_THE_FOLDER))?).map(|it| it.unfinished);
        parts
            .into_iter()
            .flatten()
            .map(|part| part.step)
            .filter(|step| matches!(step, StepId::Srun(_)))
            .collect()
    }

    /// `None` where the folder cannot decide.
    pub fn win(&mut self, marker: Marker) -> Option<bool> {
        self.disk.as_mut()?.ask(move |files| files.folder()?.win(marker).ok()).by(after(FOR_THE_FOLDER))?
    }
}
