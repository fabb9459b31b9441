//! Keeps the sampling thread from allocating while its job is at the limit.
//!
//! The thread is charged to the job, and opening a file allocates. An allocation that begins while the kernel is killing
//! a process can fail until that has let go of its memory, and the kernel then kills a second one, such as the job's shell.

use super::cgroup::RoomGauge;
use crate::units::Bytes;
use std::cell::RefCell;
use std::time::{Duration, Instant};

/// More than a job takes while the thread is preempted once.
const MARGIN: Bytes = Bytes::mib(16);

/// A job that stays within the margin for this long lives there, and is sampled until it grows further.
const PATIENCE: Duration = Duration::from_millis(500);
const FURTHER: Bytes = Bytes::kib(512);
const POLL: Duration = Duration::from_millis(5);

/// What many threads together may take in a second. Room is not read again before that could have used it up.
const FASTEST_GROWTH: Bytes = Bytes::mib(32 << 10);

type Room = Box<dyn Fn() -> Option<Bytes>>;

thread_local!(static WATCH: RefCell<Option<Watch>> = const { RefCell::new(None) });

struct Watch {
    room: Room,
    enough: Bytes,
    safe_until: Instant,
}

/// From now on, this thread's [`wait`] heeds these limits and no others.
pub fn watch(gauges: Vec<RoomGauge>) {
    let is_limited = !gauges.is_empty();
    let room = move || gauges.iter().filter_map(|gauge| gauge.room(MARGIN)).min();
    WATCH.set(is_limited.then(|| Watch::new(Box::new(room))));
}

/// To be called before anything that allocates in the kernel.
pub fn wait() {
    WATCH.with_borrow_mut(|watch| watch.iter_mut().for_each(Watch::wait));
}

impl Watch {
    fn new(room: Room) -> Self {
        Self { room, enough: MARGIN, safe_until: Instant::now() }
    }

    fn wait(&mut self) {
        let began = Instant::now();
        let mut now = began;
        while now >= self.safe_until
            && let Some(room) = (self.room)()
        {
            if room >= MARGIN {
                self.enough = MARGIN;
                self.safe_until = now + Duration::from_secs_f64((room - MARGIN).fraction_of(FASTEST_GROWTH));
            } else if now - began > PATIENCE {
                self.enough = room - FURTHER;
            }
            if room >= self.enough {
                return;
            }
            std::thread::sleep(POLL);
            now = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::rc::Rc;

    /// The last of the readings repeats.
    fn watch_of(mib: &[u64]) -> (Watch, Rc<RefCell<Vec<u64>>>) {
        let readings = Rc::new(RefCell::new(mib.to_vec()));
        let shared = readings.clone();
        let room = move || {
            let mut readings = shared.borrow_mut();
            Some(Bytes::mib(if readings.len() > 1 { readings.remove(0) } else { readings[0] }))
        };
        (Watch::new(Box::new(room)), readings)
    }

    #[test]
    fn it_waits_through_a_kill_until_there_is_room() {
        let (mut watch, left) = watch_of(&[9, 0, 16, 1, 2]);
        watch.wait();
        assert_eq!(*left.borrow(), [1, 2]);
    }

    #[test]
    fn a_job_that_lives_near_its_limit_is_waited_for_again_only_when_it_grows() {
        let (mut watch, left) = watch_of(&[8]);
        watch.wait();
        left.replace(vec![8, 4, 16, 1, 2]);
        watch.wait();
        assert_eq!(*left.borrow(), [4, 16, 1, 2]);
        watch.wait();
        assert_eq!(*left.borrow(), [1, 2]);
    }
}
