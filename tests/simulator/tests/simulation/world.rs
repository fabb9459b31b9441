//! The clock, which jumps from one event to the next, and all that the events act on.

use crate::job::Attempt;
use crate::scenario::{STEP_SECONDS, Scenario, seconds};
use crate::stepd::Stepd;
use fastrand::Rng;
use memprofile_core::time::Time;
use memprofile_simulator::{Controller, Order, Submission};
use memprofile_slurm::conf::Conf;
use memprofile_slurm::{Slurm, State};
use std::collections::BTreeMap;

type Action = Box<dyn FnOnce(&mut World)>;

/// No scenario has a reason to go on for longer.
const HORIZON_SECONDS: f64 = 20_000.0;

pub struct World {
    pub scenario: Scenario,
    pub conf: Conf,
    pub rng: Rng,
    pub now: Time,
    events: BTreeMap<(Time, u64), Action>,
    events_so_far: u64,
    pub effects_so_far: u32,
    pub controller: Controller,
    next_scheduling: Option<Time>,
    /// For the rate limit: when the user's bucket will be full again.
    pub bucket_is_full_at: Time,
    pub attempts: Vec<Attempt>,
    pub stepds: Vec<Stepd>,
    pub dependant: usize,
    pub has_dependant_run: bool,
    pub has_user_cancelled: bool,
    /// What went against an invariant as it happened.
    pub violations: Vec<String>,
    pub trace: Option<Vec<String>>,
}

impl World {
    pub fn play(scenario: Scenario, is_traced: bool) -> Self {
        let mut controller = Controller::new(scenario.site.clone());
        for index in 0..scenario.elements {
            let place =
                controller.submit(&scenario.submission, (scenario.elements > 1).then_some((900, index)));
            controller.jobs[place].not_before =
                Time(seconds(if index < 3 { 0.0 } else { 4.0 * STEP_SECONDS }));
        }
        let after = Some(if scenario.elements > 1 { "900" } else { "1" }.to_owned());
        let mut world = Self {
            dependant: controller.submit(&Submission { mib: 1, after, ..Submission::default() }, None),
            conf: scenario.site.conf(),
            rng: Rng::with_seed(!scenario.seed),
            scenario,
            now: Time::default(),
            events: BTreeMap::new(),
            events_so_far: 0,
            effects_so_far: 0,
            controller,
            next_scheduling: None,
            bucket_is_full_at: Time::default(),
            attempts: Vec::new(),
            stepds: Vec::new(),
            has_dependant_run: false,
            has_user_cancelled: false,
            violations: Vec::new(),
            trace: is_traced.then(Vec::new),
        };
        world.plan_the_users_acts();
        world.at_the_controller(|_| {});
        while let Some(((time, _), action)) = world.events.pop_first() {
            if time.0 > seconds(HORIZON_SECONDS) {
                world.violations.push("something never ends".into());
                break;
            }
            world.now = time;
            action(&mut world);
        }
        world
    }

    fn plan_the_users_acts(&mut self) {
        if let Some(moment) = self.scenario.faults.user_cancels {
            self.at(self.moment(moment), |world| {
                world.at_the_controller(|world| {
                    world.has_user_cancelled = !world.controller.jobs[0].has_ended();
                    world.controller.cancel("1").unwrap();
                    world.controller.orders.retain(|order| !matches!(order, Order::NoteOfCancellation(..)));
                    world.note(|| "the user cancels the job".into());
                });
            });
        }
        if let Some(moment) = self.scenario.faults.time_limit {
            self.at(self.moment(moment), |world| {
                world.at_the_controller(|world| {
                    if world.controller.jobs[0].record.state == State::Running {
                        world.controller.take_off_its_nodes(0, State::TimedOut);
                    }
                });
            });
        }
    }

    /// Of a fault.
    pub fn moment(&self, from_the_crisis: f64) -> Time {
        Time(seconds(self.scenario.crisis() + from_the_crisis))
    }

    pub fn at(&mut self, time: Time, action: impl FnOnce(&mut Self) + 'static) {
        self.events_so_far += 1;
        self.events.insert((time.max(self.now), self.events_so_far), Box::new(action));
    }

    pub fn after(&mut self, delay: f64, action: impl FnOnce(&mut Self) + 'static) {
        self.at(self.now + seconds(delay), action);
    }

    /// What even a healthy node or network takes.
    pub fn jitter(&mut self) -> f64 {
        0.001 + self.rng.f64() * 0.01
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:9.3} {}", self.now.0.as_secs_f64(), line()));
        }
    }

    pub fn at_the_controller(&mut self, action: impl FnOnce(&mut Self) + 'static) {
        self.reach_the_controller(Box::new(action));
    }

    /// A controller that is stopped takes what has come in any order when it goes on.
    fn reach_the_controller(&mut self, action: Action) {
        if let Some((from, length)) = self.scenario.faults.outage
            && (self.moment(from)..self.moment(from + length)).contains(&self.now)
        {
            let time = self.moment(from + length) + seconds(self.jitter());
            return self.at(time, |world| world.reach_the_controller(action));
        }
        self.controller.now = self.now;
        action(self);
        self.controller.schedule();
        for order in std::mem::take(&mut self.controller.orders) {
            self.note(|| format!("slurmctld: {order:?}"));
            self.obey(order);
        }
        let next = self.controller.next_change();
        if let Some(time) = next.filter(|_| next != self.next_scheduling) {
            self.next_scheduling = next;
            self.at(time, |world| world.at_the_controller(|_| {}));
        }
    }
}
