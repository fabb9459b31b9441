//! Lets decisions be written as sequences. An `async fn` is a state machine, and this steps it by events alone.

use crate::effect::{Answer, Disk, Effect, Node, Ticket};
use crate::timer::Timer;
use memprofile_core::time::Time;
use memprofile_slurm::{Failure, Outcome, Refusal, Slurm};
use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

type Task = Pin<Box<dyn Future<Output = ()>>>;
type Keeper = Box<dyn FnOnce(Box<dyn Any + Send>)>;

#[derive(Default)]
pub struct Machine {
    pub world: World,
    tasks: Vec<Task>,
}

/// All that a task can do: make an effect, start another task, or wait.
#[derive(Clone, Default)]
pub struct World(Rc<RefCell<Shared>>);

#[derive(Default)]
struct Shared {
    now: Time,
    effects: Vec<Effect>,
    new_tasks: Vec<Task>,
    tickets: u64,
    /// Each puts an answer where its task will look.
    keepers: BTreeMap<u64, Keeper>,
    next_timeout: Option<Time>,
    has_moved: bool,
}

/// The outcome of a call that is under way, or of a task.
pub struct Promise<T>(Rc<RefCell<Option<T>>>);

impl<T> Promise<T> {
    pub fn take(&self) -> Option<T> {
        self.0.take()
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.0.borrow().is_some()
    }
}

impl Machine {
    /// With no answers, only time has passed.
    pub fn handle(&mut self, now: Time, answers: Vec<Answer>) -> Vec<Effect> {
        self.world.0.borrow_mut().now = now;
        for answer in answers {
            let keeper = self.world.0.borrow_mut().keepers.remove(&answer.ticket);
            if let Some(keep) = keeper {
                keep(answer.outcome);
            }
        }
        // One task may wait for what another does, so all get a turn until none moves.
        let mut context = Context::from_waker(Waker::noop());
        loop {
            let mut shared = self.world.0.borrow_mut();
            shared.next_timeout = None;
            shared.has_moved = !shared.new_tasks.is_empty();
            self.tasks.append(&mut shared.new_tasks);
            drop(shared);
            self.tasks.retain_mut(|task| task.as_mut().poll(&mut context).is_pending());
            let mut shared = self.world.0.borrow_mut();
            if !shared.has_moved {
                return std::mem::take(&mut shared.effects);
            }
        }
    }

    pub fn next_timeout(&self) -> Option<Time> {
        self.world.0.borrow().next_timeout
    }
}

impl World {
    pub fn spawn<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> Promise<T> {
        let slot = Rc::new(RefCell::new(None));
        let promise = Promise(slot.clone());
        let mut shared = self.0.borrow_mut();
        shared.has_moved = true;
        shared.new_tasks.push(Box::pin(async move { drop(slot.replace(Some(task.await))) }));
        promise
    }

    pub(crate) fn now(&self) -> Time {
        self.0.borrow().now
    }

    pub(crate) fn emit(&self, effect: Effect) {
        self.0.borrow_mut().effects.push(effect);
    }

    /// `None` if nothing is found by the deadline.
    pub(crate) async fn until<T>(&self, deadline: Time, mut find: impl FnMut() -> Option<T>) -> Option<T> {
        poll_fn(|_| {
            let found = find();
            let mut shared = self.0.borrow_mut();
            if found.is_some() || shared.now >= deadline {
                shared.has_moved = true;
                return Poll::Ready(found);
            }
            shared.next_timeout = Some(shared.next_timeout.map_or(deadline, |next| next.min(deadline)));
            Poll::Pending
        })
        .await
    }

    pub(crate) async fn sleep_until(&self, time: Time) {
        self.until(time, || None::<()>).await;
    }

    pub(crate) async fn sleep(&self, timer: Timer) {
        self.sleep_until(self.now() + timer).await;
    }

    /// Makes the effect at once. Its outcome is unknown if `who` has not answered by the deadline.
    pub(crate) fn ask<T: Send + 'static, F: FnOnce(Ticket<T>) -> Effect>(
        &self,
        who: &'static str,
        deadline: Time,
        effect: F,
    ) -> impl Future<Output = Outcome<T>> + use<T, F> {
        let slot = Rc::new(RefCell::new(None));
        let (world, promise) = (self.clone(), Promise(slot.clone()));
        let mut shared = self.0.borrow_mut();
        shared.tickets += 1;
        let number = shared.tickets;
        shared.keepers.insert(number, Box::new(move |outcome| drop(slot.replace(outcome.downcast().ok()))));
        shared.effects.push(effect(Ticket(number, PhantomData)));
        async move {
            match world.until(deadline, || promise.take()).await {
                Some(outcome) => *outcome,
                None => Err(Failure::Unknown(format!("{who} did not answer in time"))),
            }
        }
    }

    pub(crate) async fn slurm<T: Send + 'static>(
        &self,
        deadline: Time,
        call: impl Fn(&mut dyn Slurm) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let effect =
            |ticket: Ticket<T>| Effect::Slurm(Box::new(move |slurm| ticket.answer(call(slurm))), deadline);
        self.ask("Slurm", deadline, effect).await
    }

    /// For a call that can safely be made twice: it is made until it is done or refused, or `patience` is over.
    pub(crate) async fn insist<T: Send + 'static>(
        &self,
        patience: Time,
        call: impl Fn(&mut dyn Slurm) -> Outcome<T> + Clone + Send + 'static,
    ) -> Outcome<T> {
        let mut for_the_call = Timer::FirstCall.length();
        loop {
            match self.slurm(self.now() + for_the_call, call.clone()).await {
                Err(why) if why.may_pass() && self.now() < patience => self.pause_after(&why).await,
                outcome => return outcome,
            }
            for_the_call = (for_the_call * 2).min(Timer::Call.length());
        }
    }

    pub(crate) async fn pause_after(&self, failure: &Failure) {
        let is_limited = failure.is(Refusal::RateLimited);
        self.sleep(if is_limited { Timer::AfterRateLimit } else { Timer::AfterSilence }).await;
    }

    pub(crate) async fn node<T: Send + 'static>(
        &self,
        deadline: Time,
        call: impl Fn(&mut dyn Node) -> io::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let effect = |ticket: Ticket<T>| {
            Effect::Node(Box::new(move |node| ticket.answer(call(node).map_err(refused))))
        };
        self.ask("the node", deadline, effect).await
    }

    pub(crate) async fn disk<T: Send + 'static>(
        &self,
        deadline: Time,
        call: impl Fn(&mut dyn Disk) -> io::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let effect = |ticket: Ticket<T>| {
            Effect::Disk(Box::new(move |disk| ticket.answer(call(disk).map_err(refused))))
        };
        self.ask("the filesystem", deadline, effect).await
    }
}

fn refused(error: io::Error) -> Failure {
    Failure::refused(error.to_string())
}
