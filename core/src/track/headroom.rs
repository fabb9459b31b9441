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

/// With less room a kill may be under way, and on a busy node its victim can wait long for a turn in which to let go.
const BRINK: Bytes = Bytes::mib(1);
const SECONDS_AT_THE_BRINK: f64 = 3.0;

pub struct Headroom {
    /// The least room with which it permits.
    pub enough: Bytes,
    refused_since: Option<f64>,
    at_the_brink_since: Option<f64>,
    had_kill: bool,
}

impl Default for Headroom {
    fn default() -> Self {
        Self { enough: MARGIN, refused_since: None, at_the_brink_since: None, had_kill: false }
    }
}

impl Headroom {
    /// `room` is what is free or can be reclaimed under the nearest limit. `has_kill` holds until a sample takes the kill.
    pub fn permits(&mut self, t: f64, room: Option<Bytes>, has_kill: bool) -> bool {
        let room = room.unwrap_or(MARGIN);
        let is_new_kill = !std::mem::replace(&mut self.had_kill, has_kill) && has_kill;
        self.at_the_brink_since =
            (room < BRINK).then(|| self.at_the_brink_since.filter(|_| !is_new_kill).unwrap_or(t));
        if room >= MARGIN {
            self.enough = MARGIN;
        } else if self.refused_since.is_some_and(|since| t - since > SECONDS_OF_PATIENCE) {
            self.enough = room - FURTHER;
        }
        let stays_full = self.at_the_brink_since.is_some_and(|since| t - since > SECONDS_AT_THE_BRINK);
        self.enough = if stays_full { Bytes::ZERO } else { self.enough.max(BRINK) };
        self.refused_since = (room < self.enough).then(|| self.refused_since.unwrap_or(t));
        self.refused_since.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permitted<const N: usize>(moments: [(f64, u64); N]) -> [bool; N] {
        let mut headroom = Headroom::default();
        moments.map(|(t, mib)| headroom.permits(t, Some(Bytes::mib(mib)), false))
    }

    #[test]
    fn nothing_is_permitted_through_a_kill() {
        assert_eq!(permitted([(0.0, 40), (0.1, 9), (0.2, 0), (0.3, 16)]), [true, false, false, true]);
    }

    #[test]
    fn a_victim_that_is_slow_to_die_is_waited_for() {
        let moments = [(0.0, 9), (0.6, 9), (0.7, 0), (1.5, 0), (3.5, 0), (3.6, 70)];
        assert_eq!(permitted(moments), [false, true, false, false, false, true]);
    }

    #[test]
    fn a_job_that_stays_full_is_sampled_but_not_just_after_a_kill() {
        let mut headroom = Headroom::default();
        let moments = [(0.0, false), (3.1, false), (8.0, true), (10.0, true), (11.1, true), (12.0, false)];
        let permitted = moments.map(|(t, has_kill)| headroom.permits(t, Some(Bytes::ZERO), has_kill));
        assert_eq!(permitted, [false, true, false, false, true, true]);
    }

    #[test]
    fn a_job_that_lives_near_its_limit_is_refused_again_only_when_it_grows() {
        assert_eq!(
            permitted([(0.0, 8), (0.6, 8), (9.0, 8), (9.1, 4), (9.2, 16)]),
            [false, true, true, false, true]
        );
    }
}
