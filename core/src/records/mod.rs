//! The timeline file: one JSON record a line, the header first.
//!
//! Released files must open for ever, so a field is never renamed or removed and every field has a default.
//! `t` is always seconds since the header's `started`.

mod code;
mod conclusion;
mod events;
mod evidence;
mod gpu;
mod header;
pub mod layout;
pub mod reader;
mod row;
pub mod site_log;
mod totals;
mod tree;

pub use code::*;
pub use conclusion::*;
pub use events::*;
pub use evidence::*;
pub use gpu::*;
pub use header::*;
pub use row::*;
pub use totals::*;
pub use tree::*;

use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    Header(Box<Header>),
    Row(Row),
    Spike(Spike),
    /// A later record of the same process replaces the earlier.
    Process(Process),
    Oom(Box<OomEvent>),
    Mark(Mark),
    /// Replaces the earlier one.
    Peak(Box<PeakDetail>),
    /// Only earlier releases wrote it. The reader now derives the same from `Code`.
    Lines {
        lines: Vec<LineGrowth>,
    },
    /// Replaces the earlier one.
    Code(Box<CodeProfile>),
    /// Something that the reader of the report should know.
    Note {
        text: String,
    },
    /// Replaces the earlier one.
    Evidence(Box<Evidence>),
    /// Replaces the earlier one.
    Gpus(Box<Gpus>),
    /// The figures so far.
    Totals(Box<Totals>),
    End(Box<End>),
    Job(JobFacts),
    Warning(Warning),
    Retry(Retry),
    Limits(LimitChange),
    /// Nothing more will be recorded, although the step has not ended.
    Lost,
    /// Written by a later release.
    #[serde(other)]
    Unknown,
}

impl Record {
    pub fn to_line(&self) -> Vec<u8> {
        json_line(self)
    }
}

pub fn json_line(value: &impl Serialize) -> Vec<u8> {
    // Plain structs with string keys always serialise.
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

/// Declares stored structs: a missing field takes its default and an unknown one is ignored.
#[macro_export]
macro_rules! stored {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(default)]
        $item
    )*};
}

/// Declares stored enums of plain words.
#[macro_export]
macro_rules! words {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(rename_all = "snake_case")]
        $item
    )*};
}
