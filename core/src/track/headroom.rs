//! Whether there is room for the sampler to open a file or send a message now.
//!
//! Both allocate in the job's cgroup. An allocation that meets the limit while a victim is still letting go of its memory
//! makes the kernel kill a second process, such as the job's shell.

use crate::units::Bytes;

/// More than a job takes during one sample.
pub const MARGIN: Bytes = Bytes::mib(16);

/// A job that stays within the margin for this long lives there, and is sampled until it grows further.
const SECONDS_OF_PATIENCE: f64 = 0.5;
const FURTHER: Bytes = Bytes::kib(512);

pub struct Headroom {
    /// The least room with which it permits.
    pub enough: Bytes,
    refused_since: Option<f64>,
}

impl Default for Headroom {
    fn default() -> Self {
        Self { enough: MARGIN, refused_since: None }
    }
}

impl Headroom {
    /// `room` is what is free or can be reclaimed under the nearest limit.
    pub fn permits(&mut self, t: f64, room: Option<Bytes>) -> bool {
        let room = room.unwrap_or(MARGIN);
        if room >= MARGIN {
            self.enough = MARGIN;
        } else if self.refused_since.is_some_and(|since| t - since > SECONDS_OF_PATIENCE) {
            self.enough = room - FURTHER;
        }
        self.refused_since = (room < self.enough).then(|| self.refused_since.unwrap_or(t));
        self.refused_since.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permitted<const N: usize>(moments: [(f64, u64); N]) -> [bool; N] {
        let mut headroom = Headroom::default();
        moments.map(|(t, mib)| headroom.permits(t, Some(Bytes::mib(mib))))
    }

    #[test]
    fn nothing_is_permitted_through_a_kill() {
        assert_eq!(permitted([(0.0, 40), (0.1, 9), (0.2, 0), (0.3, 16)]), [true, false, false, true]);
    }

    #[test]
    fn a_job_that_lives_near_its_limit_is_refused_again_only_when_it_grows() {
        assert_eq!(
            permitted([(0.0, 8), (0.6, 8), (9.0, 8), (9.1, 4), (9.2, 16)]),
            [false, true, true, false, true]
        );
    }
}
