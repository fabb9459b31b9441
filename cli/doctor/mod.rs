//! Checks a node's installation. It reads, and changes nothing.

mod library;
mod node;
mod plugin;

use crate::slurm::conf::Conf;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grade {
    Good,
    /// It works, with less than it could.
    Limited,
    Broken,
}

pub struct Finding {
    pub grade: Grade,
    pub text: String,
    pub fix: String,
}

fn good(text: impl Into<String>) -> Finding {
    Finding { grade: Grade::Good, text: text.into(), fix: String::new() }
}

fn limited(text: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { grade: Grade::Limited, text: text.into(), fix: fix.into() }
}

fn broken(text: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { grade: Grade::Broken, ..limited(text, fix) }
}

pub fn examine() -> Vec<Finding> {
    let mut findings = match Conf::find() {
        Some(conf) => plugin::examine(&conf).into_iter().chain(node::of_slurm(&conf)).collect(),
        None => vec![broken(
            "There is no slurm.conf here.",
            "run this on a compute node, or set SLURM_CONF. `memprofile run` needs no Slurm",
        )],
    };
    findings.extend(node::of_kernel());
    findings
}
