//! What a step's variables say of the GPUs that it was given.

use serde::{Deserialize, Serialize};

/// The name of the recorder's child that calls NVIDIA's library.
pub const DRIVER_PROCESS: &str = "(gpu driver)";

/// CUDA's, ROCm's and Level Zero's.
const VISIBLE: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"];

/// Slurm sets these for a shard and for a share of MPS.
const SHARES: [&str; 2] = ["SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuGrant {
    /// How many Slurm allocated on this node.
    pub count: u32,
    /// Slurm's numbers for them, which count all the node's GPUs.
    pub slurm_numbers: Vec<usize>,
    /// UUIDs, or numbers among the devices that the step can see. `None` where no variable narrows them.
    pub visible: Option<Vec<String>>,
    /// Outside Slurm, a command may use any GPU.
    pub is_in_job: bool,
    /// slurmd's own `LD_LIBRARY_PATH`, where a site may keep its driver. Never the job's.
    pub library_path: Option<String>,
}

impl GpuGrant {
    /// `numbered_by` are the variables that may hold Slurm's numbers, the most specific first.
    pub fn read(is_in_job: bool, numbered_by: &[&str], variable: impl Fn(&str) -> Option<String>) -> Self {
        let list = |name: &&str| Some(variable(name)?.split(',').map(|it| it.trim().to_owned()).collect());
        let numbers: Vec<String> = numbered_by.iter().find_map(list).unwrap_or_default();
        let slurm_numbers: Vec<usize> = numbers.iter().filter_map(|number| number.parse().ok()).collect();
        let count = variable("SLURM_GPUS_ON_NODE").and_then(|count| count.parse().ok());
        // CUDA stops at the first entry that names no device. Slurm's word for none is NoDevFiles.
        let names_device =
            |entry: &String| entry.parse::<f32>().map_or(is_uuid(entry), |number| number >= 0.0);
        let visible = VISIBLE.iter().filter_map(list);
        let visible = visible.map(|all: Vec<String>| all.into_iter().take_while(names_device).collect());
        let count = count.unwrap_or(slurm_numbers.len() as u32);
        // In a job that was given no GPU, the variables are left over from the shell that submitted it.
        let is_left_over = is_in_job && count == 0 && SHARES.iter().all(|name| variable(name).is_none());
        let visible =
            visible.reduce(|first: Vec<String>, other| if first.is_empty() { other } else { first });
        Self {
            count,
            slurm_numbers,
            visible: visible.filter(|_| !is_left_over),
            is_in_job,
            library_path: None,
        }
    }

    /// Shards and shares of MPS have no count, only visible devices.
    pub fn has_any(&self) -> bool {
        self.count > 0 || self.visible.as_ref().is_some_and(|visible| !visible.is_empty())
    }

    /// Whether the drivers are worth asking before any process has opened a GPU.
    pub fn may_use_any(&self) -> bool {
        self.has_any() || !self.is_in_job && self.visible.is_none()
    }
}

pub fn is_uuid(entry: &str) -> bool {
    entry.len() > 4 && (entry.starts_with("GPU-") || entry.starts_with("MIG-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(is_in_job: bool, variables: &str) -> GpuGrant {
        let value = |name: &str| variables.split(' ').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        GpuGrant::read(is_in_job, &["SLURM_JOB_GPUS"], |name| value(name).map(str::to_owned))
    }

    #[test]
    fn a_job_has_gpus_only_if_a_variable_says_so_and_a_command_unless_one_does() {
        assert_eq!(grant(true, "SLURM_JOB_GPUS=2,3").count, 2);
        for some in [
            "SLURM_GPUS_ON_NODE=1",
            "SLURM_SHARDS_ON_NODE=2 CUDA_VISIBLE_DEVICES=MIG-1f",
            "SLURM_SHARDS_ON_NODE=2 CUDA_VISIBLE_DEVICES= ZE_AFFINITY_MASK=0.1",
        ] {
            assert!(grant(true, some).may_use_any(), "{some}");
        }
        for none in ["CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES=-1,0", "CUDA_VISIBLE_DEVICES=NoDevFiles"]
        {
            assert!(!grant(true, none).may_use_any() && !grant(false, none).may_use_any(), "{none}");
        }
        assert!(!grant(true, "CUDA_VISIBLE_DEVICES=0,1").may_use_any(), "it is the login shell's");
        assert!(!grant(true, "").may_use_any() && grant(false, "").may_use_any());
    }
}
