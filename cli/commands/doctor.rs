use crate::doctor::{self, Grade};
use crate::output;
use anyhow::Result;
use memprofile_core::text::inert;
use std::process::ExitCode;

pub fn run() -> Result<ExitCode> {
    let findings = doctor::examine();
    for finding in &findings {
        let grade = match finding.grade {
            Grade::Good => "ok",
            Grade::Limited => "warning",
            Grade::Broken => "BROKEN",
        };
        output::print(&format!("{grade:8} {}\n", inert(&finding.text)))?;
        if finding.grade != Grade::Good {
            output::print(&format!("{:8} Fix: {}\n", "", inert(&finding.fix)))?;
        }
    }
    Ok(ExitCode::from(u8::from(findings.iter().any(|finding| finding.grade == Grade::Broken))))
}
