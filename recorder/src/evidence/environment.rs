//! The few variables of a process that matter here. Nothing else of its environment is kept.

use super::proc;
use memprofile_core::units::Pid;

/// Open MPI's, PMIx's, MPICH's and Intel's, and MVAPICH's.
const RANKS: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK"];

/// Slurm gives a job without a time limit a year.
const UNLIMITED_SECONDS: f64 = 360.0 * 86_400.0;

pub struct Environment(Vec<u8>);

impl Environment {
    pub fn of(pid: Pid) -> Self {
        Self(proc::read(pid, "environ"))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let mut entries = self.0.split(|byte| *byte == 0);
        str::from_utf8(entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?)
            .ok()
    }

    pub fn rank(&self) -> Option<u32> {
        RANKS.iter().find_map(|name| self.get(name)?.parse().ok())
    }

    /// Slurm sets it since 23.02.
    pub fn deadline(&self, started: f64) -> Option<f64> {
        let end = self.get("SLURM_JOB_END_TIME")?.parse::<u64>().ok()? as f64;
        (started..started + UNLIMITED_SECONDS).contains(&end).then_some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_count_and_a_year_is_no_time_limit() {
        let environment =
            Environment(b"X=PMI_RANK=9\0PMI_RANKS=8\0PMI_RANK=3\0SLURM_JOB_END_TIME=40000000\0".into());
        assert_eq!(environment.rank(), Some(3));
        assert_eq!((environment.deadline(39_999_000.0), environment.deadline(1000.0)), (Some(4e7), None));
    }
}
