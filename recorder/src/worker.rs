//! A thread for work that can hang, such as anything on the user's filesystem. Nobody waits for it without a deadline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

type Task<State> = Box<dyn FnOnce(&mut State) + Send>;

pub struct Worker<State> {
    tasks: Sender<Task<State>>,
    /// Until the first task.
    unstarted: Option<Box<dyn FnOnce() + Send>>,
    backlog: Arc<AtomicUsize>,
}

/// A result that may never come.
pub struct Promise<T>(Receiver<T>);

impl<T> Promise<T> {
    pub fn by(self, deadline: Instant) -> Option<T> {
        self.0.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
    }

    /// Leaves the promise in place while it is not kept.
    pub fn take_by(promise: &mut Option<Self>, deadline: Instant) -> Option<T> {
        let result =
            promise.as_ref()?.0.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?;
        *promise = None;
        Some(result)
    }
}

impl<State: 'static> Worker<State> {
    /// Its thread has no descriptor but those it opens, so tasks may pass none in or out.
    pub fn isolated(state: impl FnOnce() -> State + Send + 'static) -> Self {
        Self::isolated_but(Vec::new(), state)
    }

    /// Those that are kept must never be closed.
    pub fn isolated_but(kept: Vec<i32>, state: impl FnOnce() -> State + Send + 'static) -> Self {
        Self::sharing(move || {
            // SAFETY: the state is made after this, on this thread, and tasks exchange only plain data.
            unsafe { crate::descriptors::isolate_thread_but(&kept) };
            state()
        })
    }

    pub fn sharing(state: impl FnOnce() -> State + Send + 'static) -> Self {
        let (tasks, queue) = mpsc::channel::<Task<State>>();
        let backlog = Arc::new(AtomicUsize::new(0));
        let counter = backlog.clone();
        let work = move || {
            let mut state = state();
            for task in queue {
                let _ = catch_unwind(AssertUnwindSafe(|| task(&mut state)));
                counter.fetch_sub(1, Ordering::Relaxed);
            }
        };
        Self { tasks, unstarted: Some(Box::new(work)), backlog }
    }

    pub fn ask<T: Send + 'static>(
        &mut self,
        task: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Promise<T> {
        let (answer, promise) = mpsc::sync_channel(1);
        self.post(move |state| drop(answer.send(task(state))));
        Promise(promise)
    }

    pub fn post(&mut self, task: impl FnOnce(&mut State) + Send + 'static) {
        self.backlog.fetch_add(1, Ordering::Relaxed);
        let _ = self.tasks.send(Box::new(task));
        if let Some(work) = self.unstarted.take() {
            // Without a thread the queue closes, and every promise is broken at once.
            let _ = std::thread::Builder::new().spawn(work);
        }
    }

    pub fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }

    /// Whether all that was posted is done by then.
    pub fn is_idle_by(&mut self, deadline: Instant) -> bool {
        self.backlog() == 0 || self.ask(|_| ()).by(deadline).is_some()
    }
}
