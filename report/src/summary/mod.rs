//! Records fold into a [`NodeSummary`], summaries merge into a [`JobReport`], and jobs into a [`Comparison`].
//! All of it is pure.

mod code;
mod compare;
mod curves;
mod figures;
mod fold;
mod job;
pub mod overlay;
mod overview;
mod ranks;
mod running;
mod suggestion;

pub use code::CodeView;
pub use compare::{Comparison, Spread};
pub use curves::Curve;
pub use figures::{EndReason, Figures};
pub use fold::{Fold, NodeSummary, Phase};
pub use job::{Attempt, JobReport, NOISE, NodeReport, NodeTotal, RowSource, StepReport};
pub use overview::Overview;
pub use ranks::Ranks;
