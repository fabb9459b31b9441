//! One step on one node as root has it: the sampler's part, with the real supervision.

use crate::recorder::Recorder;
use crate::scenario::seconds;
use crate::world::World;
use memprofile_core::records::{End, FORMAT, Header, LimitHit, Limits, OomEvent, Per, Request, Warning};
use memprofile_core::sampler::Signal;
use memprofile_core::settings::{Files, Oom, Settings};
use memprofile_core::step_info::StepInfo;
use memprofile_core::time::Time;
use memprofile_core::units::{Bytes, StepId};
use memprofile_core::warning_signal::WarningSignal;
use memprofile_lifecycle::supervision::{Effect, Event};
use memprofile_lifecycle::{Supervision, Timer};

pub struct Stepd {
    pub attempt: usize,
    pub node: usize,
    pub info: StepInfo,
    supervision: Supervision,
    pub recorder: Option<Recorder>,
    pub recorders_so_far: u32,
    /// What the sampler would tell a replacement again.
    pub kill: Option<OomEvent>,
    pub end: End,
    pub is_checkpointing: bool,
    pub exit_code: i32,
    pub ended: Option<Time>,
    pub released: Option<Time>,
    /// Whether root let it go because the recorder said so, and whether root is gone without a word.
    pub was_done: bool,
    pub is_lost: bool,
    has_reaper: bool,
}

impl Stepd {
    pub fn holds(&mut self, bytes: Bytes) {
        self.end.totals.peak.bytes = self.end.totals.peak.bytes.max(bytes);
    }
}

impl World {
    pub fn start_stepd(&mut self, attempt: usize, step: StepId, node: usize, nodes: &[usize]) -> usize {
        let info = self.step_info(attempt, step, node, nodes);
        let mut end = End::default();
        end.totals.limits = info.header.limits;
        end.totals.oom_kills = Some(0);
        end.totals.peak.bytes = Bytes::mib(5);
        let stepd = self.stepds.len();
        self.note(|| {
            format!(
                "{stepd}: step {}.{step} of attempt {} starts on node {node}",
                info.header.job, info.header.attempt
            )
        });
        self.stepds.push(Stepd {
            attempt,
            node,
            supervision: Supervision::new(&info),
            info,
            recorder: None,
            recorders_so_far: 0,
            kill: None,
            end,
            is_checkpointing: false,
            exit_code: 0,
            ended: None,
            released: None,
            was_done: false,
            is_lost: false,
            has_reaper: false,
        });
        self.supervise(stepd, Event::Began);
        stepd
    }

    fn step_info(&self, attempt: usize, step: StepId, node: usize, nodes: &[usize]) -> StepInfo {
        let (scenario, attempt) = (&self.scenario, &self.attempts[attempt]);
        let job = &self.controller.jobs[attempt.job];
        let cpus = job.record.cpus / job.nodes;
        let count = if job.per == Per::Cpu { cpus } else { 1 };
        let request =
            Request { per: job.per, each_bytes: job.record.memory.unwrap(), count, site_default: false };
        let mut header = Header {
            format: FORMAT,
            job: job.record.exact_id.clone(),
            attempt: attempt.number,
            step,
            node: format!("n{}", node + 1),
            started: self.now.0.as_secs_f64(),
            interval_seconds: 1.0,
            by_default: scenario.is_unasked,
            step_nodes: nodes.len() as u32,
            job_nodes: job.nodes,
            limits: Limits { job_bytes: Some(attempt.memory), enforced: true, ..Limits::default() },
            job_request: Some(request),
            ..Header::default()
        };
        header.asked.cpus_per_task = job.record.cpus_per_task;
        header.asked.per_cpu_bytes = job.record.memory.filter(|_| job.per == Per::Cpu && attempt.number == 1);
        let files = if scenario.is_unasked { Files::Oom } else { Files::Always };
        let warning = |is_for_script| WarningSignal { is_for_script, number: libc::SIGUSR1, share: 0.9 };
        StepInfo {
            header,
            settings: Settings { files, comment: scenario.sets_comment, ..Settings::default() },
            job_id: Some(job.record.raw_id),
            is_first_node: node == nodes[0],
            partition: Some("all".into()),
            after_kill: scenario.after_kill,
            warning: scenario.warns_the_script.map(warning),
            script_socket: attempt.script.filter(|_| node == 0).map(|script| script.to_string()),
            script_has_warning: true,
            ..StepInfo::default()
        }
    }

    pub fn supervise(&mut self, stepd: usize, event: Event) {
        if self.stepds[stepd].released.is_some() {
            return;
        }
        let before = self.stepds[stepd].supervision.next_timeout();
        for effect in self.stepds[stepd].supervision.handle(self.now, event) {
            self.note(|| format!("{stepd}: root: {effect:?}"));
            match effect {
                Effect::Start(role) => self.start_recorder(stepd, role),
                Effect::GiveUp(_) => {}
                Effect::CallReaper => self.stepds[stepd].has_reaper = true,
                Effect::Release { lingers } => self.release(stepd, lingers),
            }
        }
        let timeout = self.stepds[stepd].supervision.next_timeout();
        if let Some(time) = timeout.filter(|_| timeout != before) {
            self.at(time, move |world| world.supervise(stepd, Event::Timeout));
        }
    }

    fn release(&mut self, stepd: usize, lingers: bool) {
        let it = &mut self.stepds[stepd];
        it.released = Some(self.now);
        it.was_done = it.supervision.is_done();
        if !lingers {
            it.recorder = None;
        } else if it.has_reaper {
            self.at(self.now + Timer::Linger, move |world| {
                let is_slurm_gone = world.scenario.faults.outage.is_some_and(|(_, length)| length > 200.0);
                if world.stepds[stepd].recorder.take().is_some() && !is_slurm_gone {
                    world.violations.push("the reaper had to end a recorder".into());
                }
            });
        }
        self.step_is_released(stepd);
    }

    /// What the recorder says to root.
    pub fn hear(&mut self, stepd: usize, signal: Signal) {
        let runs = self.stepds[stepd].ended.is_none();
        match signal {
            Signal::Terminate if runs => self.terminate(stepd),
            Signal::Kill if runs => {
                self.stepds[stepd].end.terminated = true;
                self.signal(stepd, libc::SIGKILL);
            }
            Signal::Warn if runs => {
                self.supervise(stepd, Event::Heard(Signal::Hold));
                self.signal(stepd, libc::SIGUSR1);
            }
            _ => self.supervise(stepd, Event::Heard(signal)),
        }
    }

    pub fn terminate(&mut self, stepd: usize) {
        let it = &mut self.stepds[stepd];
        if it.info.after_kill == Oom::Retry && !std::mem::replace(&mut it.end.terminated, true) {
            self.attempts[it.attempt].our_sigterms_to_the_script +=
                u32::from(it.info.header.step == StepId::Batch);
            self.supervise(stepd, Event::Heard(Signal::Hold));
            self.signal(stepd, libc::SIGTERM);
        }
    }

    pub fn count_kill(&mut self, stepd: usize) {
        let it = &mut self.stepds[stepd];
        let (header, time) = (&it.info.header, self.now.0.as_secs_f64());
        it.end.totals.oom_kills = it.end.totals.oom_kills.map(|kills| kills + 1);
        it.end.aborted = it.info.after_kill == Oom::Abort;
        it.kill.get_or_insert(OomEvent {
            number: 1,
            time,
            t: time - header.started,
            step: header.step,
            node: header.node.clone(),
            limit_hit: Some(LimitHit::Job),
            limit_bytes: header.limits.job_bytes,
            ..OomEvent::default()
        });
        self.supervise(stepd, Event::Heard(Signal::Hold));
        self.tell_of_the_kill(stepd);
    }

    pub fn come_near_the_limit(&mut self, stepd: usize) {
        let header = &self.stepds[stepd].info.header;
        let (t, limit_bytes) = (self.now.0.as_secs_f64() - header.started, header.limits.job_bytes.unwrap());
        let warning = Warning { t, bytes: limit_bytes.times(0.9), limit_bytes, signal: String::new() };
        if self.stepds[stepd].ended.is_none() {
            self.decide(stepd, memprofile_lifecycle::Event::Warning(warning));
        }
    }

    pub fn end_tasks(&mut self, stepd: usize, exit_code: i32) {
        let it = &mut self.stepds[stepd];
        if it.ended.is_some() {
            return;
        }
        it.ended = Some(self.now);
        it.exit_code = exit_code;
        it.end.exit_code = Some(exit_code);
        it.end.signal = (exit_code > 128).then_some(exit_code - 128);
        it.end.totals.t = self.now.0.as_secs_f64() - it.info.header.started;
        self.note(|| format!("{stepd}: its tasks have ended with {exit_code}"));
        self.tell_of_its_end(stepd, seconds(self.scenario.faults.starvation));
        self.supervise(stepd, Event::Ended(self.now));
    }

    pub fn kill_stepd(&mut self, stepd: usize) {
        self.note(|| format!("{stepd}: slurmstepd is killed"));
        let it = &mut self.stepds[stepd];
        (it.ended, it.released, it.is_lost, it.exit_code) = (Some(self.now), Some(self.now), true, 137);
        self.decide(stepd, memprofile_lifecycle::Event::Abandoned { has_stderr: false });
        self.step_is_released(stepd);
    }
}
