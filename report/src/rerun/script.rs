//! What a job's script says that bears on submitting it again.

use super::submission::Submission;
use memprofile_core::units::{Bytes, parse_size};
use std::fs::File;
use std::io::Read;

/// These are others in an array of fewer elements.
const ARRAY_EXTENT: [&str; 3] = ["SLURM_ARRAY_TASK_COUNT", "SLURM_ARRAY_TASK_MIN", "SLURM_ARRAY_TASK_MAX"];

const LONGEST_SCRIPT: u64 = 4 << 20;

/// The script's lines as they are now, and after them sbatch's options, which override its `#SBATCH` lines.
pub struct Script(String);

impl Script {
    pub fn of(submission: &Submission) -> Self {
        let mut bytes = Vec::new();
        if let Some(Ok(file)) = submission.script_path().map(File::open) {
            let _ = file.take(LONGEST_SCRIPT).read_to_end(&mut bytes);
        }
        Self::new(&String::from_utf8_lossy(&bytes), &submission.options)
    }

    fn new(text: &str, options: &[String]) -> Self {
        let is_comment = |line: &str| line.trim_start().starts_with('#') && !line.starts_with("#SBATCH");
        let mut lines: Vec<&str> = text.lines().filter(|line| !is_comment(line)).collect();
        lines.extend(options.iter().map(String::as_str));
        Self(lines.join("\n"))
    }

    pub fn goes_by_the_arrays_extent(&self) -> bool {
        ARRAY_EXTENT.iter().any(|variable| self.0.contains(variable))
    }

    /// The last `--mem-profile-max`.
    pub fn stated_maximum(&self) -> Option<Bytes> {
        let (_, rest) = self.0.rsplit_once("--mem-profile-max")?;
        parse_size(rest.trim_start_matches('=').split_whitespace().next()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_are_commented_out_do_not_count() {
        let text =
            "#SBATCH --mem-profile-max=2G\n##SBATCH --mem-profile-max=9G\n  # n=$SLURM_ARRAY_TASK_COUNT\nfit";
        let script = Script::new(text, &[]);
        assert_eq!(script.stated_maximum(), Some(Bytes::mib(2048)));
        assert!(!script.goes_by_the_arrays_extent());
    }

    #[test]
    fn commands_and_the_options_of_sbatch_do() {
        let text = "#SBATCH --mem-profile-max 2G\nfit ${#files[@]} $SLURM_ARRAY_TASK_COUNT";
        let script = Script::new(text, &["--mem-profile-max=3G".into()]);
        assert_eq!(script.stated_maximum(), Some(Bytes::mib(3072)));
        assert!(script.goes_by_the_arrays_extent());
    }
}
