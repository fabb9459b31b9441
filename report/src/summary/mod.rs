//! Records fold into a [`NodeSummary`], summaries merge into a [`JobReport`], and jobs into a [`Comparison`].
//! All of it is pure.

mod code;
mod compare;
mod figures;
mod fold;
mod job;
pub mod overlay;
mod overview;
mod running;

pub use code::CodeView;
pub use compare::{Comparison, Spread};
pub use figures::{EndReason, Figures};
pub use fold::{Fold, NodeSummary, Phase};
pub use job::{Attempt, JobReport, NodeReport, NodeTotal, RowSource, StepReport};
pub use overview::Overview;
