//! The environment variables by which a job's steps tell each other where its files go.
//!
//! Names that begin with `SLURM` survive `--export=NONE`.

/// The folder of the job's current attempt.
pub const DIR: &str = "SLURM_MEMPROFILE_DIR";
/// The directory that holds the job's folder, and the job's output file.
pub const BASE: &str = "SLURM_MEMPROFILE_BASE";
pub const OUTPUT: &str = "SLURM_MEMPROFILE_OUTPUT";
/// How many bytes that file held before the job.
pub const OUTPUT_START: &str = "SLURM_MEMPROFILE_OUTPUT_START";
/// The `--mem-profile-dir` from which `BASE` was made, as it was typed.
pub const ASKED_DIR: &str = "SLURM_MEMPROFILE_ASKED_DIR";
/// The id of the job whose profiled batch script writes the report of all its steps.
pub const SCRIPT: &str = "SLURM_MEMPROFILE_SCRIPT";
/// Slurm's raw id of the batch job, and the name of its folder: `125:123_2`.
pub const JOB: &str = "SLURM_MEMPROFILE_JOB";
pub const STEP: &str = "SLURM_MEMPROFILE_STEP";
/// srun's own memory option, as `SLURM_MEM_PER_CPU=3G`. Empty when its job asked for nothing.
pub const SRUN_MEMORY: &str = "SLURM_MEMPROFILE_SRUN_MEMORY";
/// Set where srun's step would not get more CPUs if the job did.
pub const SRUN_KEEPS_ITS_CPUS: &str = "SLURM_MEMPROFILE_SRUN_KEEPS_ITS_CPUS";
/// Where the step's recorder listens.
pub const SOCKET: &str = "SLURM_MEMPROFILE_SOCKET";

/// The node of a profiled batch script, and where its recorder listens: `n1:memprofile-7-8`.
pub const SCRIPT_SOCKET: &str = "SLURM_MEMPROFILE_SCRIPT_SOCKET";
/// Set where a kill ends the job's attempt for a retry.
pub const RETRY: &str = "SLURM_MEMPROFILE_RETRY";
/// What the job's options said that Slurm does not pass on, as JSON.
pub const TYPED: &str = "SLURM_MEMPROFILE_TYPED";

/// The name of a spare copy. Snakemake removes every `SLURM_` variable before it calls srun.
pub fn spare(name: &str) -> String {
    format!("_{name}")
}

pub const ALL: [&str; 12] =
    [DIR, BASE, OUTPUT, OUTPUT_START, ASKED_DIR, SCRIPT, JOB, STEP, SOCKET, SCRIPT_SOCKET, RETRY, TYPED];

/// Julia lists its compiled code, with lines, only where this is set.
pub const JULIA_LISTS_CODE: &str = "ENABLE_GDBLISTENER";
