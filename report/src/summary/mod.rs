//! Records fold into a [`NodeSummary`], summaries merge into a [`JobReport`], and jobs into a [`Comparison`].
//! All of it is pure.

mod change;
mod code;
mod compare;
mod curves;
mod figures;
mod fold;
mod gpus;
mod input;
mod job;
pub mod overlay;
mod overview;
mod ranks;
mod running;
mod seen;
mod suggestion;
mod warned;

pub use change::{Change, LineChange, Measure};
pub use code::{CodeView, Focus};
pub use compare::{Comparison, Spread};
pub use curves::Curve;
pub use figures::Figures;
pub use fold::{Fold, NodeSummary, Phase};
pub use gpus::GpuTotal;
pub use input::{leave_out_shared_inputs, shared_inputs};
pub use job::{Attempt, JobReport, NOISE, NodeReport, NodeTotal, RowSource, Source, StepReport};
pub use memprofile_core::input::Fingerprint;
pub use memprofile_core::records::EndReason;
pub use overview::Overview;
pub use ranks::Ranks;
