//! `--mem-profile-signal=[B:]SIG[@PERCENT]`.

use serde::{Deserialize, Serialize};
use std::str::FromStr;

const USUAL_PERCENT: f64 = 90.0;

const NAMES: [(&str, i32); 12] = [
    ("HUP", libc::SIGHUP),
    ("INT", libc::SIGINT),
    ("QUIT", libc::SIGQUIT),
    ("ABRT", libc::SIGABRT),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("ALRM", libc::SIGALRM),
    ("TERM", libc::SIGTERM),
    ("CONT", libc::SIGCONT),
    ("URG", libc::SIGURG),
    ("XCPU", libc::SIGXCPU),
    ("WINCH", libc::SIGWINCH),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WarningSignal {
    pub number: i32,
    /// Otherwise it is for the srun steps.
    pub is_for_script: bool,
    /// Of the limit.
    pub share: f64,
}

impl WarningSignal {
    /// `SIGUSR1`.
    pub fn name(&self) -> String {
        let known = NAMES.iter().find(|(_, number)| *number == self.number);
        known.map_or_else(|| format!("signal {}", self.number), |(name, _)| format!("SIG{name}"))
    }
}

impl FromStr for WarningSignal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let typed = text.to_ascii_uppercase().replace(' ', "");
        let rest = typed.strip_prefix("B:").unwrap_or(&typed);
        let (signal, percent) = rest.split_once('@').map_or((rest, None), |(name, at)| (name, Some(at)));
        let by_name = NAMES.iter().find(|(name, _)| *name == signal.trim_start_matches("SIG"));
        let can_be_caught = |number: &i32| {
            (1..=libc::SIGRTMAX()).contains(number) && ![libc::SIGKILL, libc::SIGSTOP].contains(number)
        };
        let Some(number) = by_name.map(|(_, number)| *number).or(signal.parse().ok()).filter(can_be_caught)
        else {
            return Err(format!(
                "{text:?} names no signal that a job can catch; try USR1, B:USR1 or TERM@80"
            ));
        };
        let percent = percent.map_or(Ok(USUAL_PERCENT), |percent| percent.trim_end_matches('%').parse());
        let Some(percent) = percent.ok().filter(|percent| (1.0..100.0).contains(percent)) else {
            return Err(format!(
                "{text:?} needs a percentage of the limit, from 1 to 99, after its @; try USR1@80"
            ));
        };
        Ok(Self { number, is_for_script: rest.len() < typed.len(), share: percent / 100.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_people_type_it_and_a_fault_is_named() {
        let plain = WarningSignal { number: libc::SIGUSR1, is_for_script: false, share: 0.9 };
        for text in ["USR1", "sigusr1", "10", " Usr1 @ 90% "] {
            assert_eq!(text.parse(), Ok(plain), "{text}");
        }
        assert_eq!("b:SIGUSR1@75".parse(), Ok(WarningSignal { is_for_script: true, share: 0.75, ..plain }));
        for (text, words) in [
            ("KILL", "catch"),
            ("9", "catch"),
            ("", "catch"),
            ("USR1@120", "percentage"),
            ("USR1@0.8", "percentage"),
        ] {
            assert!(text.parse::<WarningSignal>().unwrap_err().contains(words), "{text}");
        }
    }
}
