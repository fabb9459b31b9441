//! The sbatch command for a job that ran out, or for those elements of an array that did.

use crate::advice::Suggestion;
use crate::slurm::accounting;
use crate::store::as_ranges;
use crate::summary::JobReport;
use memprofile_core::text::shell_word;
use std::path::{Path, PathBuf};

/// What stands for the script where nothing tells its name.
const PLACEHOLDER: &str = "SCRIPT";

/// sbatch's options that take no value, or take one only after `=`.
const FLAGS: &str = "-H -k -O -Q -s -v -W --contiguous --exclusive --get-user-env --hold --ignore-pbs --nice --no-kill \
    --no-requeue --oom-kill-step --overcommit --oversubscribe --parsable --propagate --quiet --reboot --requeue \
    --spread-job --use-min-nodes --verbose --wait";

/// Those that are given anew, or held for the first submission only.
const DROPPED: &str =
    "-a --array --mem --mem-per-cpu --mem-per-gpu -d --dependency -b --begin -H --hold --parsable -W --wait";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rerun {
    /// Each is quoted for a shell.
    pub words: Vec<String>,
    /// Whether it has the options of the first submission.
    pub is_whole: bool,
}

/// It asks accounting how the array was submitted.
pub fn of_array(jobs: &[JobReport]) -> Option<Rerun> {
    let failed: Vec<&JobReport> =
        jobs.iter().filter(|job| job.figures.ran_out() && !job.runs_again()).collect();
    let array = failed.first()?.array()?;
    if !jobs.iter().all(|job| job.array() == Some(array)) {
        return None;
    }
    let memory = Suggestion::covering(failed.iter().filter_map(|job| job.figures.suggestion))?;
    with_memory(failed, memory)
}

/// `jobs` are one job, or elements of one array.
pub fn with_memory(mut jobs: Vec<&JobReport>, memory: Suggestion) -> Option<Rerun> {
    jobs.sort_by_key(|job| (job.job.len(), &job.job));
    let first = *jobs.first()?;
    let ids = as_ranges(jobs.iter().map(|job| job.job.as_str())).pop()?;
    let here = std::env::current_dir().unwrap_or_default();
    let submitted = accounting::submission(&first.job, first.job_name.as_deref())
        .and_then(|[line, directory]| Submission::read(&line, directory.into(), &|path| path.is_file()));
    let is_whole = submitted.is_some();
    let mut submission = submitted.unwrap_or_else(|| Submission::guessed(first));
    if memory.cpus_per_task.is_some() {
        submission
            .options
            .retain(|option| !option.starts_with("-c") && !option.starts_with("--cpus-per-task"));
    }
    let mut words = vec!["sbatch".to_owned()];
    if let Some((_, indexes)) = ids.split_once('_') {
        let throttle = submission.throttle.as_deref().unwrap_or_default();
        words.push(shell_word(&format!("--array={}{throttle}", indexes.trim_matches(['[', ']']))));
    }
    words.extend(memory.option().split(' ').map(str::to_owned));
    words.extend(submission.words(first, &here));
    Some(Rerun { words, is_whole })
}

#[derive(Debug, Default, PartialEq)]
struct Submission {
    options: Vec<String>,
    /// The `%4` of its `--array`.
    throttle: Option<String>,
    /// `None` with `--wrap`.
    script: Option<String>,
    arguments: Vec<String>,
    directory: Option<PathBuf>,
}

impl Submission {
    /// Slurm has dropped the quotes, so a reading counts only if it ends at `--wrap` or at a script that exists.
    fn read(line: &str, directory: PathBuf, exists: &dyn Fn(&Path) -> bool) -> Option<Self> {
        let mut words = line.split(' ').peekable();
        words.next().filter(|program| program.ends_with("sbatch"))?;
        let mut submission = Self { directory: Some(directory.clone()), ..Self::default() };
        let mut is_wrapped = false;
        while let Some(word) = words.next_if(|word| word.starts_with('-')) {
            let (name, attached) = match word.split_once('=').filter(|_| word.starts_with("--")) {
                Some((name, value)) => (name, Some(value)),
                None if !word.starts_with("--") && word.len() > 2 => {
                    word.split_at_checked(2).map(|it| (it.0, Some(it.1)))?
                }
                None => (word, None),
            };
            let takes_next = attached.is_none() && !FLAGS.split(' ').any(|flag| flag == name);
            let mut value = attached.or_else(|| words.next_if(|_| takes_next)).map(str::to_owned);
            if name == "--wrap" {
                is_wrapped = true;
                while let Some(word) = words.next_if(|word| !is_sbatchs(word)) {
                    value = Some(format!("{} {word}", value?));
                }
            }
            if ["-a", "--array"].contains(&name) {
                submission.throttle = value.as_ref().and_then(|it| Some(it[it.find('%')?..].to_owned()));
            }
            if !DROPPED.split(' ').any(|dropped| dropped == name) {
                let joint = if name.starts_with("--") { "=" } else { "" };
                submission
                    .options
                    .push(value.map_or(name.to_owned(), |it| format!("{name}{joint}{}", shell_word(&it))));
            }
        }
        submission.script = words.next().map(str::to_owned);
        submission.arguments = words.map(shell_word).collect();
        let is_understood = match &submission.script {
            Some(script) => !is_wrapped && exists(&directory.join(script)),
            None => is_wrapped,
        };
        let are_plain = submission.options.iter().all(|option| {
            let name = option.split(['=', '\'']).next().unwrap_or_default();
            shell_word(name) == name
        });
        (is_understood && are_plain).then_some(submission)
    }

    /// A job is named after its script unless it says otherwise.
    fn guessed(job: &JobReport) -> Self {
        let is_asked_for = job.parts().any(|part| !part.details.header.by_default);
        let script =
            job.job_name.as_deref().filter(|name| !name.starts_with('-') && Path::new(name).is_file());
        Self {
            options: Vec::from_iter(is_asked_for.then(|| "--mem-profile=on".to_owned())),
            script: Some(script.unwrap_or(PLACEHOLDER).to_owned()),
            ..Self::default()
        }
    }

    fn words(self, job: &JobReport, here: &Path) -> Vec<String> {
        let mut words = self.options;
        let elsewhere = self.directory.filter(|directory| directory != here);
        words.extend(
            elsewhere.iter().map(|directory| shell_word(&format!("--chdir={}", directory.display()))),
        );
        if let Some(script) = self.script {
            words.push(shell_word(&elsewhere.unwrap_or_default().join(script).to_string_lossy()));
            // Unlike Slurm's, the command line that was recorded has its quotes.
            let mut commands =
                job.parts().flat_map(|part| &part.details.processes).flat_map(|it| &it.command);
            let recorded =
                commands.find_map(|command| command.split_once("/slurm_script ")).map(|(_, rest)| rest);
            let unquoted = |text: &str| text.replace(['\'', '\\'], "");
            match recorded
                .and_then(shlex::split)
                .filter(|it| unquoted(&it.join(" ")) == unquoted(&self.arguments.join(" ")))
            {
                Some(arguments) => words.extend(arguments.iter().map(|word| shell_word(word))),
                None => words.extend(self.arguments),
            }
        }
        words
    }
}

/// Whether a word after `--wrap` is more likely sbatch's than the command's.
fn is_sbatchs(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or_default();
    let usual =
        ["--array", "--mem", "--mem-per-cpu", "--partition", "--job-name", "--cpus-per-task", "--gres"];
    usual.contains(&name) || name.starts_with("--mem-profile")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn again(line: &str, here: &str) -> Option<String> {
        let submission = Submission::read(line, "/work".into(), &|path| path == Path::new("/work/job.sh"))?;
        let throttle = submission.throttle.clone().unwrap_or_default();
        Some(throttle + &submission.words(&JobReport::default(), Path::new(here)).join(" "))
    }

    #[test]
    fn the_first_submissions_options_stay_except_its_elements_and_its_memory() {
        let line = "/usr/bin/sbatch -a 1-8%2 --mem 100M -p long --exclusive -c4 --time 9 -dafterok:3 job.sh --mem=1 $x";
        assert_eq!(again(line, "/work").unwrap(), "%2-plong --exclusive -c4 --time=9 job.sh --mem=1 '$x'");
        assert_eq!(again("sbatch job.sh", "/home").unwrap(), "--chdir=/work /work/job.sh");
    }

    #[test]
    fn a_wrapped_command_gets_its_quotes_back() {
        let line = "sbatch --wrap fit -n $SLURM_ARRAY_TASK_ID; ls --array=1-8 --mem-profile=1s";
        assert_eq!(
            again(line, "/work").unwrap(),
            "--wrap='fit -n $SLURM_ARRAY_TASK_ID; ls' --mem-profile=1s"
        );
    }

    #[test]
    fn a_line_that_cannot_be_read_back_for_sure_is_not_used() {
        for line in [
            "sbatch -J my job job.sh",
            "sbatch -a 1-8",
            "srun job.sh",
            "sbatch --a;id=1 job.sh",
            "sbatch -é job.sh",
            "",
        ] {
            assert_eq!(again(line, "/work"), None, "{line}");
        }
    }
}
