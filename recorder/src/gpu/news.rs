//! What the GPUs' thread leaves for the recording. It is never locked across a call of a driver's.

use memprofile_core::records::{GpuRow, Gpus};
use memprofile_core::text::shorten;
use memprofile_core::units::unix_now;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

const MOST_SAMPLES: usize = 512;
const MOST_NOTES: usize = 3;

/// A sample says nothing of a time that is later by more than this.
const SECONDS_OF_VALIDITY: f64 = 2.0;

/// The step's time, as its rows count it.
#[derive(Clone, Copy)]
pub struct Clock(Instant, f64);

impl Clock {
    /// `started` is Unix time.
    pub fn since(started: f64) -> Self {
        Self(Instant::now(), unix_now() - started)
    }

    pub fn now(self) -> f64 {
        self.1 + self.0.elapsed().as_secs_f64()
    }
}

#[derive(Clone, Default)]
pub struct News(Arc<Mutex<Latest>>);

#[derive(Default)]
pub struct Latest {
    pub gpus: Gpus,
    /// When the thread began with the drivers or last came back from them. `None` while it has no business with them.
    pub asked_t: Option<f64>,
    pub has_crashed: bool,
    /// What went wrong.
    pub notes: Vec<String>,
    samples: VecDeque<(f64, GpuRow)>,
    last_taken: Option<(f64, GpuRow)>,
}

impl News {
    pub fn lock(&self) -> MutexGuard<'_, Latest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, problem: String) {
        let (notes, problem) = (&mut self.lock().notes, shorten(&problem, 240));
        if notes.len() < MOST_NOTES && !notes.contains(&problem) {
            notes.push(problem);
        }
    }
}

impl Latest {
    pub fn add_sample(&mut self, t: f64, sample: GpuRow) {
        let is_full = self.samples.len() >= MOST_SAMPLES;
        match self.samples.back_mut() {
            Some((_, last)) if is_full => last.absorb(&sample),
            _ => self.samples.push_back((t, sample)),
        }
    }

    /// The most that was held since the last call and until `t`.
    pub fn take_until(&mut self, t: f64) -> Option<GpuRow> {
        let mut row: Option<GpuRow> = None;
        while let Some(sample) = self.samples.pop_front_if(|(taken, _)| *taken <= t) {
            row.get_or_insert_default().absorb(&sample.1);
            self.last_taken = Some(sample);
        }
        let last = self.last_taken.as_ref().filter(|(taken, _)| t - taken <= SECONDS_OF_VALIDITY);
        row.or_else(|| Some(last?.1.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use memprofile_core::units::Bytes;

    #[test]
    fn a_row_has_the_most_of_its_time_and_nothing_once_the_driver_is_silent() {
        let mut latest = Latest::default();
        for (t, bytes) in [(1.2, 9), (1.7, 4), (2.2, 5)] {
            latest.add_sample(t, GpuRow { bytes: vec![Some(Bytes(bytes))], top: Vec::new() });
        }
        let rows = [1.0, 2.0, 2.1, 3.0, 5.0].map(|t| Some(latest.take_until(t)?.sum()?.0));
        assert_eq!(rows, [None, Some(9), Some(4), Some(5), None]);
    }
}
