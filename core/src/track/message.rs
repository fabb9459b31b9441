//! What the sampler tells the recorder, one JSON line each. Both are always of one release.

use crate::destination::Destination;
use crate::records::{End, LimitChange, OomEvent, PeakDetail, Process, Row, Spike, Totals, Warning};
use crate::step_info::StepInfo;
use crate::time::Time;
use crate::units::{Bytes, Pid};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Start(Box<StepInfo>),
    Destination(Destination),
    Row(Box<Row>),
    Spike(Spike),
    /// Without its command, which is the recorder's to read when `is_new_program`.
    Process {
        process: Process,
        start_ticks: u64,
        is_new_program: bool,
    },
    Growth(Growth),
    /// The peak has risen.
    Peak(Box<PeakDetail>),
    /// The same peak as before, with the samples around it.
    FinalPeak(Box<PeakDetail>),
    Kill(Box<OomEvent>),
    NearLimit {
        bytes: Bytes,
        limit: Bytes,
    },
    /// The job's signal is due. The recorder sends it, and names it.
    Warning(Warning),
    Limits(LimitChange),
    Totals(Box<Totals>),
    /// Answers [`Signal::SampleNow`].
    Fresh(Box<Totals>),
    /// Root lets the step go at the deadline, unless it holds it for a retry.
    End {
        end: Box<End>,
        deadline: Time,
    },
}

/// A process has grown enough for its stack to be worth a look.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Growth {
    pub t: f64,
    pub pid: Pid,
    pub start_ticks: u64,
    pub size: Bytes,
    pub grown: Bytes,
}

/// All that the recorder can say to the sampler. Root takes no text from it, only these single bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    SampleNow,
    /// These three ask for a signal to the step's own processes on this node.
    Warn,
    Terminate,
    Kill,
    Done,
    /// The attempt may be ending for a retry, so the step is to wait for `Done` for up to `LongestHold`.
    Hold,
    LongestHold(Duration),
    /// It goes on with a retry after the step's end.
    Lingers,
    /// Problems that it could not tell the user of.
    FilesFailed,
    SlurmFailed,
    OtherVersion,
    /// Of a [`Conclusion`](crate::records::Conclusion).
    Digit(u8),
}

impl Signal {
    pub fn to_byte(self) -> u8 {
        match self {
            Self::SampleNow => b'S',
            Self::Warn => b'W',
            Self::Terminate => b'T',
            Self::Kill => b'K',
            Self::Done => b'D',
            Self::Hold => b'H',
            // Below the letters.
            Self::LongestHold(length) => length.as_secs().min(63) as u8,
            Self::Lingers => b'L',
            Self::FilesFailed => b'F',
            Self::SlurmFailed => b'C',
            Self::OtherVersion => b'V',
            Self::Digit(digit) => digit | 128,
        }
    }

    pub fn from_byte(byte: u8) -> Option<Self> {
        let all = [
            Self::SampleNow,
            Self::Warn,
            Self::Terminate,
            Self::Kill,
            Self::Done,
            Self::Hold,
            Self::LongestHold(Duration::from_secs(byte.into())),
            Self::Lingers,
            Self::FilesFailed,
            Self::SlurmFailed,
            Self::OtherVersion,
            Self::Digit(byte & 127),
        ];
        all.into_iter().find(|signal| signal.to_byte() == byte)
    }
}
