//! The options of srun, sbatch or salloc. SPANK does not tell them, so they are read from the command line.

use std::env;

pub struct CommandLine(pub Vec<String>);

impl CommandLine {
    /// The last `command_length` arguments are the job's own.
    pub fn read(command_length: usize) -> Self {
        let line =
            String::from_utf8_lossy(&std::fs::read("/proc/self/cmdline").unwrap_or_default()).into_owned();
        let mut arguments: Vec<String> = line.split_terminator('\0').skip(1).map(str::to_owned).collect();
        arguments.truncate(arguments.len().saturating_sub(command_length));
        Self(arguments)
    }

    /// Of the last option with one of these names, which have their dashes.
    pub fn value(&self, names: &[&str]) -> Option<&str> {
        let value_at = |place: usize, name: &str| match self.0[place].strip_prefix(name)? {
            "" => self.0.get(place + 1).map(String::as_str),
            rest if name.starts_with("--") => rest.strip_prefix('='),
            rest => Some(rest),
        };
        (0..self.0.len()).rev().find_map(|place| names.iter().find_map(|name| value_at(place, name)))
    }

    /// `None` when the output goes to no file.
    pub fn output_pattern(&self) -> Option<String> {
        let pattern =
            self.value(&["--output", "-o"]).map(str::to_owned).or_else(|| env::var("SRUN_OUTPUT").ok())?;
        let is_no_file = ["all", "none"].contains(&pattern.as_str()) || pattern.parse::<u32>().is_ok();
        Some(pattern).filter(|pattern| {
            !is_no_file && !pattern.starts_with("/dev/null") && !pattern.starts_with("/dev/std")
        })
    }
}

/// Fills in what is the same for all of the job's tasks.
pub fn expand(pattern: &str, job: u32, variable: impl Fn(&str) -> Option<String>) -> String {
    let known = [
        ("%j", Some(job.to_string())),
        ("%J", Some(format!("{job}.0"))),
        ("%s", Some("0".to_owned())),
        ("%u", variable("USER")),
        ("%x", variable("SLURM_JOB_NAME")),
    ];
    known
        .into_iter()
        .fold(pattern.to_owned(), |text, (key, value)| text.replace(key, value.as_deref().unwrap_or(key)))
}
