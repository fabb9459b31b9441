//! Stacks in the text form that flame graph tools read: frames joined by `;`, then the bytes.

use super::code::stacks;
use crate::summary::{CodeView, JobReport};
use memprofile_core::units::Bytes;
use std::collections::BTreeMap;

/// `None` if no memory was attributed to code.
pub fn folded(job: &JobReport) -> Option<String> {
    let view = CodeView::of(job).filter(|view| !view.profile.stacks.is_empty())?;
    let mut sums = BTreeMap::<String, Bytes>::new();
    for (levels, bytes) in stacks(&view) {
        let name = |level: &String| level.replace(';', r"\x3b");
        *sums.entry(levels.iter().map(name).collect::<Vec<_>>().join(";")).or_default() += bytes;
    }
    Some(sums.iter().map(|(stack, bytes)| format!("{stack} {}\n", bytes.0)).collect())
}
