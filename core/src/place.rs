//! Where a step's files go. It is worked out as the user, and root only passes it on.

use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Names that begin with `SLURM` survive `--export=NONE`.
pub mod variable {
    /// The folder of the job's current attempt.
    pub const DIR: &str = "SLURM_MEMPROFILE_DIR";
    /// The directory that holds the job's folder, and the job's output file.
    pub const BASE: &str = "SLURM_MEMPROFILE_BASE";
    pub const OUTPUT: &str = "SLURM_MEMPROFILE_OUTPUT";
    /// The `--mem-profile-dir` from which `BASE` was made, as it was typed.
    pub const ASKED_DIR: &str = "SLURM_MEMPROFILE_ASKED_DIR";
    /// The id of the job whose profiled batch script speaks for all its steps.
    pub const SCRIPT: &str = "SLURM_MEMPROFILE_SCRIPT";
    /// Slurm's raw id of the batch job, and the name of its folder: `125:123_2`.
    pub const JOB: &str = "SLURM_MEMPROFILE_JOB";
    pub const STEP: &str = "SLURM_MEMPROFILE_STEP";
    /// srun's own memory option, as `SLURM_MEM_PER_CPU=3G`. Empty when its job asked for nothing.
    pub const SRUN_MEMORY: &str = "SLURM_MEMPROFILE_SRUN_MEMORY";
    /// Where the step's recorder listens.
    pub const SOCKET: &str = "SLURM_MEMPROFILE_SOCKET";

    /// The name of a spare copy. Snakemake removes every `SLURM_` variable before it calls srun.
    pub fn spare(name: &str) -> String {
        format!("_{name}")
    }

    pub const ALL: [&str; 8] = [DIR, BASE, OUTPUT, ASKED_DIR, SCRIPT, JOB, STEP, SOCKET];
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The job's folder. Paths are `OsString` because they need not be UTF-8.
    pub job_folder: OsString,
    /// Whether the user named the directory above it, which is then made if it is missing.
    pub was_asked_for: bool,
    pub attempt: u32,
    pub output_file: Option<OsString>,
    /// The file that this step's own output goes to, if that is another.
    pub step_output_file: Option<OsString>,
    pub is_under_profiled_script: bool,
}

impl Place {
    /// In `base`, and hidden when it lies beside a hidden output file.
    pub fn new(base: &Path, job: &str, attempt: u32, output_file: Option<PathBuf>) -> Self {
        let beside = output_file.as_deref().filter(|file| file.parent() == Some(base));
        let is_hidden =
            beside.and_then(Path::file_name).is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let job_folder = base.join(format!("{}memprofile-{job}", if is_hidden { "." } else { "" })).into();
        Self { job_folder, attempt, output_file: output_file.map(Into::into), ..Self::default() }
    }

    /// The folder of this attempt.
    pub fn folder(&self) -> PathBuf {
        match self.attempt {
            0 | 1 => self.job_folder.clone().into(),
            later => Path::new(&self.job_folder).join(format!("attempt-{later}")),
        }
    }
}

/// The file that this process's stdout is. It asks nothing of the file's own filesystem, which may be hung.
pub fn own_output_file() -> Option<PathBuf> {
    let path = std::fs::read_link("/proc/self/fd/1").ok()?;
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    let is_deleted = path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
    (path.is_absolute() && !is_device && !is_deleted).then_some(path)
}

pub fn attempt(restart_count: Option<String>) -> u32 {
    restart_count.and_then(|count| count.parse::<u16>().ok()).map_or(1, |count| u32::from(count) + 1)
}
