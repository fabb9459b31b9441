//! One line of the `log=FILE` that root keeps: a step on a node.

use super::Request;
use crate::units::{Bytes, StepId};
use serde::{Deserialize, Serialize};

/// The sizes, counts, ids and times are root's own. The names come from the job's environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogLine {
    pub format: u32,
    pub cluster: Option<String>,
    /// Slurm's raw id, which each array element and heterogeneous component has to itself.
    pub job_id: u32,
    pub step: StepId,
    pub node: String,
    pub uid: u32,
    pub user: Option<String>,
    pub account: Option<String>,
    pub job_name: Option<String>,
    /// Unix time.
    pub started: f64,
    pub elapsed_seconds: f64,
    pub exit_code: Option<i32>,
    pub peak_bytes: Option<Bytes>,
    /// The whole job on this node while the step ran.
    pub job_peak_bytes: Option<Bytes>,
    pub limit_bytes: Option<Bytes>,
    /// What Slurm allocated to the job on this node.
    pub requested_bytes: Option<Bytes>,
    pub oom_kills: Option<u64>,
    /// The rest is what else a suggestion goes by. Release 0.1 did not write it.
    pub request: Option<Request>,
    /// The job's, before any change.
    pub job_limit_bytes: Option<Bytes>,
    pub partition: Option<String>,
    pub overhead_bytes: Option<Bytes>,
    pub kill_growth_bytes_per_second: Option<Bytes>,
    /// The recorder's word that the peak understates the job's need.
    pub keeps_request: bool,
}
