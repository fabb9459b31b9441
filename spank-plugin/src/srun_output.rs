//! The file that srun's `--output` names. SPANK does not tell it, so it is read from the command line.

use std::env;

/// `None` when the output goes to no file. The last `command_length` arguments are the job's own.
pub fn pattern(command_length: usize) -> Option<String> {
    let line = String::from_utf8(std::fs::read("/proc/self/cmdline").ok()?).ok()?;
    let arguments: Vec<&str> = line.strip_suffix('\0')?.split('\0').collect();
    let options = arguments.get(1..arguments.len().checked_sub(command_length)?)?;
    let value = |(i, option): (usize, &&str)| match *option {
        "-o" | "--output" => options.get(i + 1).map(|next| next.to_string()),
        _ => option.strip_prefix("--output=").or(option.strip_prefix("-o")).map(str::to_owned),
    };
    let pattern =
        options.iter().enumerate().rev().find_map(value).or_else(|| env::var("SRUN_OUTPUT").ok())?;
    let is_no_file = ["all", "none"].contains(&pattern.as_str()) || pattern.parse::<u32>().is_ok();
    Some(pattern).filter(|pattern| {
        !is_no_file && !pattern.starts_with("/dev/null") && !pattern.starts_with("/dev/std")
    })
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
