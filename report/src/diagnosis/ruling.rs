//! What a rule returns.

use crate::advice::Need;
use crate::finding::{Finding, Kind};
use crate::summary::NodeReport;
use memprofile_core::units::StepId;

/// Something to say, a bound on the suggestion, or both.
pub struct Ruling {
    pub finding: Option<Finding>,
    pub need: Option<(Option<StepId>, Need)>,
}

impl Ruling {
    pub fn finding(kind: Kind, text: String, advice: String) -> Self {
        Self { finding: Some(Finding { kind, text, advice }), need: None }
    }

    /// The job is healthy, and is to stay so under the suggestion.
    pub fn need(part: &NodeReport, need: Need) -> Self {
        Self { finding: None, need: None }.needing(part, need)
    }

    pub fn needing(self, part: &NodeReport, need: Need) -> Self {
        Self { need: Some((Some(part.details.header.step), need)), ..self }
    }
}
