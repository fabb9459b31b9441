//! The real lifecycle of a recorder, with an executor under which any effect can be slow, lost, repeated or fatal.

use crate::disk::Files;
use crate::scenario::{chance, pick, seconds};
use crate::world::World;
use memprofile_core::records::{Evidence, Record, Totals};
use memprofile_core::time::Time;
use memprofile_core::units::StepId;
use memprofile_lifecycle::supervision::{self, Role};
use memprofile_lifecycle::{Answer, Effect, Event, Place, SlurmCall, Step, Timer};
use memprofile_recorder::verdict;
use memprofile_report::summary::Fold;
use memprofile_simulator::Order;
use memprofile_slurm::{Failure, Refusal, site};
use std::time::Duration;

/// `rl_enable` lets so many calls through at once, and then two a second.
const BUCKET: f64 = 4.0;

pub struct Recorder {
    step: Step,
    role: Role,
    /// Among those of its step.
    pub number: u32,
    pub fold: Fold,
    pub files: Files,
    timeout: Option<Time>,
    has_heard_the_end: bool,
    /// What has come while it gets no CPU.
    missed: Option<Vec<Event>>,
}

impl World {
    pub fn start_recorder(&mut self, stepd: usize, role: Role) {
        let slow_conf = self.scenario.faults.slow_conf;
        let it = &self.stepds[stepd];
        let (header, is_replacement) = (&it.info.header, role != Role::First);
        let earlier = self.attempts[it.attempt].folder.timeline_of(stepd).filter(|_| is_replacement);
        let mut fold = earlier.unwrap_or_else(|| Fold::new(header.clone()));
        let site =
            if slow_conf > 0.0 { Default::default() } else { site::of_job(&self.conf, Some("all"), header) };
        fold.add(Record::Evidence(Box::new(Evidence { site, ..Evidence::default() })));
        let place = Place {
            folder: Some("folder".into()),
            is_under_profiled_script: self.scenario.has_script && header.step != StepId::Batch,
            is_replacement,
            has_warning: fold.summary().warning.is_some(),
            lacks_conf: slow_conf > 0.0,
        };
        let files = Files::new(Step::holds_its_files(&it.info) && !is_replacement);
        let (step, number) = (Step::new(it.info.clone(), place), it.recorders_so_far + 1);
        let it = &mut self.stepds[stepd];
        it.recorders_so_far = number;
        it.recorder = Some(Recorder {
            step,
            role,
            number,
            fold,
            files,
            timeout: None,
            has_heard_the_end: false,
            missed: None,
        });

        self.save_in_passing(stepd);
        let conf = self.conf.clone();
        self.later(stepd, slow_conf, move |world| world.decide(stepd, Event::Configured(Some(conf))));
        if role == Role::Closer {
            return self
                .later(stepd, 0.01, move |world| world.decide(stepd, Event::Abandoned { has_stderr: true }));
        }
        self.tell_of_the_kill(stepd);
        if self.stepds[stepd].ended.is_some() {
            self.tell_of_its_end(stepd, seconds(0.02));
        }
    }

    /// Only if the same recorder still lives then.
    pub fn later(&mut self, stepd: usize, delay: f64, action: impl FnOnce(&mut Self) + 'static) {
        let number = |world: &Self| world.stepds[stepd].recorder.as_ref().map(|recorder| recorder.number);
        let Some(now) = number(self) else { return };
        self.after(delay, move |world| {
            if world.stepds[stepd].recorder.as_ref().is_some_and(|recorder| recorder.number == now) {
                action(world);
            }
        });
    }

    pub fn tell_of_the_kill(&mut self, stepd: usize) {
        let it = &self.stepds[stepd];
        let Some(kill) =
            it.kill.clone().filter(|_| it.recorder.as_ref().is_some_and(|it| it.role != Role::Closer))
        else {
            return;
        };
        let totals = Totals { t: kill.t, ..it.end.totals.clone() };
        self.later(stepd, 0.0, move |world| {
            let fold = &mut world.stepds[stepd].recorder.as_mut().unwrap().fold;
            if fold.summary().oom_events.is_empty() {
                fold.add(Record::Oom(Box::new(kill)));
                fold.add(Record::Totals(Box::new(totals)));
            }
            world.later(stepd, 0.05, move |world| world.save_in_passing(stepd));
            world.decide(stepd, Event::FirstKill);
        });
    }

    pub fn tell_of_its_end(&mut self, stepd: usize, delay: Duration) {
        let it = &self.stepds[stepd];
        let (end, deadline) = (Box::new(it.end.clone()), it.ended.unwrap() + Timer::Release);
        self.later(stepd, delay.as_secs_f64() + 0.001, move |world| {
            let recorder = world.stepds[stepd].recorder.as_mut().unwrap();
            if recorder.role != Role::Closer && !std::mem::replace(&mut recorder.has_heard_the_end, true) {
                world.decide(stepd, Event::End { end, deadline });
            }
        });
    }

    pub fn decide(&mut self, stepd: usize, event: Event) {
        let Some(recorder) = &mut self.stepds[stepd].recorder else { return };
        if let Some(missed) = &mut recorder.missed {
            return missed.push(event);
        }
        let (effects, number) = (recorder.step.handle(self.now, event), recorder.number);
        for effect in effects {
            self.carry_out(stepd, effect);
            self.effects_so_far += 1;
            if self.stepds[stepd].recorder.as_ref().is_none_or(|recorder| recorder.number != number) {
                return;
            }
            if self.scenario.faults.fatal_effects.contains(&self.effects_so_far) {
                self.note(|| format!("{stepd}: the recorder is killed"));
                return self.end_recorder(stepd);
            }
            if let Some((_, length)) = self.scenario.faults.stall.filter(|(it, _)| *it == self.effects_so_far)
            {
                self.stall(stepd, length);
            }
        }
        let recorder = self.stepds[stepd].recorder.as_mut().unwrap();
        let timeout = recorder.step.next_timeout();
        if recorder.step.is_finished() {
            self.end_recorder(stepd);
        } else if let Some(time) =
            timeout.filter(|_| std::mem::replace(&mut recorder.timeout, timeout) != timeout)
        {
            self.at(time, move |world| {
                if world.stepds[stepd].recorder.as_ref().is_some_and(|recorder| recorder.timeout == timeout) {
                    world.decide(stepd, Event::Answers(Vec::new()));
                }
            });
        }
    }

    fn stall(&mut self, stepd: usize, length: f64) {
        self.note(|| format!("{stepd}: the recorder stalls"));
        self.stepds[stepd].recorder.as_mut().unwrap().missed = Some(Vec::new());
        self.later(stepd, length, move |world| {
            // As in the listener, the answers come first and together.
            let (mut answers, mut others) = (Vec::new(), Vec::new());
            for event in world.stepds[stepd].recorder.as_mut().unwrap().missed.take().unwrap() {
                match event {
                    Event::Answers(more) => answers.extend(more),
                    other => others.push(other),
                }
            }
            world.decide(stepd, Event::Answers(answers));
            others.into_iter().for_each(|event| world.decide(stepd, event));
        });
    }

    fn end_recorder(&mut self, stepd: usize) {
        self.stepds[stepd].recorder = None;
        self.supervise(stepd, supervision::Event::RecorderDied { has_met_its_cap: false });
    }

    pub fn answer(&mut self, stepd: usize, delay: f64, answer: Answer) {
        self.later(stepd, delay, move |world| world.decide(stepd, Event::Answers(vec![answer])));
    }

    fn carry_out(&mut self, stepd: usize, effect: Effect) {
        let attempt = &self.attempts[self.stepds[stepd].attempt];
        let sruns = if attempt.script == Some(stepd) { attempt.sruns_so_far } else { 0 };
        let fold = &mut self.stepds[stepd].recorder.as_mut().unwrap().fold;
        match effect {
            Effect::Slurm(call, deadline) => self.call_slurm(stepd, call, deadline),
            Effect::Disk(call) => self.call_disk(stepd, call),
            Effect::Node(call) => self.call_node(stepd, call),
            Effect::Root(signal) => self.hear(stepd, signal),
            Effect::Record(record) => {
                let should_save = matches!(*record, Record::Warning(_));
                fold.add(*record);
                if should_save {
                    self.save_in_passing(stepd);
                }
            }
            Effect::Close(end, _) => {
                let mut evidence = fold.summary().evidence.clone().unwrap();
                evidence.launchers.extend((sruns > 0).then(|| ("srun".to_owned(), sruns)));
                fold.add(Record::Evidence(Box::new(evidence)));
                fold.add(end.map_or(Record::Lost, Record::End));
            }
            Effect::JudgeAlone(ticket) => {
                let answer = ticket.answer(Ok(verdict::alone(fold.summary())));
                self.answer(stepd, 0.0, answer);
            }
            Effect::Say(line) => {
                self.note(|| format!("{stepd}: says: {line}"));
                self.check_line(stepd, &line);
                self.attempts[self.stepds[stepd].attempt].lines.push((stepd, line));
            }
            Effect::AwaitStderr(ticket) => self.answer(stepd, 0.0, ticket.answer(Ok(()))),
        }
    }

    fn call_slurm(&mut self, stepd: usize, call: SlurmCall, deadline: Time) {
        let faults = &self.scenario.faults;
        if chance(&mut self.rng, faults.hung_calls) {
            return self.note(|| format!("{stepd}: a call hangs"));
        }
        let trouble = chance(&mut self.rng, faults.troubled_calls)
            .then(|| pick(&mut self.rng, [Trouble::Slow, Trouble::Lost, Trouble::NoReply, Trouble::Twice]));
        let delay = if trouble == Some(Trouble::Slow) { self.rng.f64() * 8.0 } else { self.jitter() };
        let number = self.stepds[stepd].recorder.as_ref().unwrap().number;
        // Root kills a recorder's commands with it, and the executor kills each at its deadline.
        self.later(stepd, delay.min((deadline - self.now).as_secs_f64()), move |world| {
            world.at_the_controller(move |world| {
                let answer = world.let_slurm_work(stepd, &call, trouble);
                if let Some(answer) = answer
                    && world.stepds[stepd].recorder.as_ref().is_some_and(|recorder| recorder.number == number)
                {
                    let delay = world.jitter();
                    world.answer(stepd, delay, answer);
                }
            });
        });
    }

    fn let_slurm_work(&mut self, stepd: usize, call: &SlurmCall, trouble: Option<Trouble>) -> Option<Answer> {
        let silence = Failure::of_complaint("scontrol", "Unexpected message received");
        let is_limited =
            self.scenario.site.has_rate_limit && self.bucket_is_full_at - self.now > seconds(BUCKET / 2.0);
        if is_limited {
            return Some(self.fail(call, Failure::Refused(Refusal::RateLimited, "it was held back".into())));
        }
        self.bucket_is_full_at = self.bucket_is_full_at.max(self.now) + seconds(0.5);
        if trouble == Some(Trouble::Lost) {
            return Some(self.fail(call, silence));
        }

        let before = Vec::from_iter(self.controller.jobs.iter().map(|job| job.record.clone()));
        let answer = call(&mut self.controller);
        if self.scenario.faults.hangs_on_signals
            && self.controller.orders.iter().any(|it| matches!(it, Order::Signal(..)))
        {
            self.controller.orders.clear();
            return None;
        }
        if trouble == Some(Trouble::Twice) {
            call(&mut self.controller);
        }
        let changed = self.controller.jobs.iter().zip(before).find(|(job, before)| job.record != *before);
        let changed = changed.map(|(job, _)| job.record.clone());
        if let Some(it) = &changed {
            self.note(|| {
                format!(
                    "{stepd}: a call leaves {:?}, {} restarts, {:?}, {:.90}",
                    it.state, it.restarts, it.memory, it.comment
                )
            });
        }
        if trouble == Some(Trouble::NoReply)
            || self.scenario.faults.loses_replies_to_changes && changed.is_some()
        {
            return Some(self.fail(call, silence));
        }
        Some(answer)
    }

    fn fail(&mut self, call: &SlurmCall, failure: Failure) -> Answer {
        self.controller.failure = Some(failure);
        let answer = call(&mut self.controller);
        self.controller.failure = None;
        answer
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    Slow,
    Lost,
    NoReply,
    Twice,
}
