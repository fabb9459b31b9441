//! What the sampler and the recorder are told of a step before it begins.

use crate::gpu_grant::GpuGrant;
use crate::input::Stated;
use crate::records::{Header, Per, Request};
use crate::settings::{Oom, Settings};
use crate::units::{Bytes, StepId};
use crate::warning_signal::WarningSignal;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepInfo {
    pub header: Header,
    pub settings: Settings,
    /// Slurm's raw id, which no user can forge. `None` for `memprofile run`, which leaves Slurm alone.
    pub job_id: Option<u32>,
    pub uid: u32,
    pub is_first_node: bool,
    pub partition: Option<String>,
    /// `Retry` only in a batch script that can be retried, and in its steps.
    pub after_kill: Oom,
    pub warning: Option<WarningSignal>,
    /// Where the recorder of the job's script listens, if that is on this node.
    pub script_socket: Option<String>,
    /// Whether the script was given the same `warning`.
    pub script_has_warning: bool,
    /// `--mem-profile-max`.
    pub retry_max: Option<Bytes>,
    pub input: Option<Stated>,
    pub code: CodeSampling,
    pub gpus: GpuGrant,
}

impl StepInfo {
    /// Whether it is this step's recorder that retries the job.
    pub fn retries(&self) -> bool {
        self.after_kill == Oom::Retry && self.header.step == StepId::Batch
    }
}

/// How memory is attributed to code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CodeSampling {
    Off,
    /// Python's stacks are read while it grows.
    #[default]
    Polled,
    /// Page faults are sampled, where the kernel allows it.
    Faults,
}

/// The form in which `allocated` was asked for, from Slurm's variables. One that does not fit it is left over from elsewhere.
pub fn request(allocated: Bytes, variable: impl Fn(&str) -> Option<String>) -> Request {
    let in_form = |(per, name): (Per, &str)| {
        let each_bytes = Bytes::from_slurm_size(&variable(name)?).filter(|each| *each > Bytes::ZERO)?;
        let count = u32::try_from(allocated.0 / each_bytes.0).ok()?;
        allocated.0.is_multiple_of(each_bytes.0).then_some(Request {
            per,
            each_bytes,
            count,
            site_default: false,
        })
    };
    let forms = [(Per::Gpu, "SLURM_MEM_PER_GPU"), (Per::Cpu, "SLURM_MEM_PER_CPU")];
    let per_node = Request { per: Per::Node, each_bytes: allocated, count: 1, site_default: false };
    forms.into_iter().find_map(in_form).unwrap_or(per_node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_keeps_its_form_only_if_that_explains_the_allocation() {
        let per_cpu = |name: &str| (name == "SLURM_MEM_PER_CPU").then(|| "3072".to_owned());
        let form = |mib| (request(Bytes::mib(mib), per_cpu).per, request(Bytes::mib(mib), per_cpu).count);
        assert_eq!((form(12_288), form(500)), ((Per::Cpu, 4), (Per::Node, 1)));
    }
}
