//! Checks a node's installation. It reads, and changes nothing.

mod finding;
mod library;
mod node;
mod plugin;

use anyhow::Result;
use finding::{Finding, Grade, broken};
use memprofile_core::text::inert;
use memprofile_report::output;
use memprofile_slurm::{conf::Conf, plugstack};
use std::process::ExitCode;

pub fn run() -> Result<ExitCode> {
    let findings = examine();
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

fn examine() -> Vec<Finding> {
    let conf = Conf::find();
    let mut findings = match &conf {
        Some(conf) => plugin::examine(conf).into_iter().chain(node::of_slurm(conf)).collect(),
        None => vec![broken(
            "There is no slurm.conf here.",
            "run this on a compute node, or set SLURM_CONF. `memprofile run` needs no Slurm",
        )],
    };
    findings.extend(node::of_kernel(
        conf.as_ref().and_then(plugstack::settings).is_some_and(|settings| settings.bypass_yama),
    ));
    findings
}
