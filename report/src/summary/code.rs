//! The job's lines of code: those of the step and node that its story is told by.

use super::{JobReport, NodeReport};
use memprofile_core::records::{CodeLine, CodeProfile};
use memprofile_core::units::Bytes;

/// A profile, and the memory that it is to explain.
#[derive(Clone, Copy)]
pub struct CodeView<'a> {
    pub part: &'a NodeReport,
    pub profile: &'a CodeProfile,
    pub total: Bytes,
    /// False if the peak was at another time, as when files in tmpfs made it.
    pub is_at_peak: bool,
}

impl<'a> CodeView<'a> {
    pub fn of(job: &'a JobReport) -> Option<Self> {
        let part = job.main_part()?;
        let (profile, peak) = (part.details.code.as_ref()?, part.details.totals.peak);
        let is_near = (profile.t - peak.t).abs() <= 1.0;
        let is_at_peak = is_near || profile.bytes >= peak.bytes.times(0.8);
        let total = if is_at_peak && (is_near || !profile.at_kill) { peak.bytes } else { profile.bytes };
        let attributed = profile.lines.iter().map(|line| line.held_bytes).sum();
        Some(Self { part, profile, total: total.max(attributed), is_at_peak })
    }

    pub fn unattributed(&self) -> Bytes {
        self.total - self.profile.lines.iter().map(|line| line.held_bytes).sum()
    }

    /// With one for what is not attributed, the largest first.
    pub fn rows(&self) -> Vec<CodeLine> {
        let mut rows = self.profile.lines.clone();
        rows.push(CodeLine { held_bytes: self.unattributed(), ..CodeLine::default() });
        rows.sort_by_key(|row| std::cmp::Reverse(row.held_bytes));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::summary::NodeSummary;

    fn held(peak_t: f64) -> Vec<(Option<u32>, u64)> {
        let line = CodeLine {
            file: Some("a.c".into()),
            line: Some(3),
            held_bytes: Bytes(100),
            ..CodeLine::default()
        };
        let code = CodeProfile { t: 5.0, bytes: Bytes(110), lines: vec![line], ..CodeProfile::default() };
        let mut summary = NodeSummary { code: Some(code), ..NodeSummary::default() };
        (summary.totals.peak.t, summary.totals.peak.bytes) = (peak_t, Bytes(400));
        JobReport::new(vec![summary], &|_| None).code.iter().map(|row| (row.line, row.held_bytes.0)).collect()
    }

    #[test]
    fn the_rest_of_the_peak_is_a_row_of_its_own() {
        assert_eq!(held(5.2), [(None, 300), (Some(3), 100)]);
    }

    #[test]
    fn a_peak_at_another_time_is_not_added_to_the_lines() {
        assert_eq!(held(60.0), [(Some(3), 100), (None, 10)]);
    }
}
