//! Slurm does not look again at a dependency that has failed, even when the job is requeued. This states it anew.

use memprofile_slurm::accounting;
use memprofile_slurm::{Failure, command};
use std::time::Instant;

/// `job` had ended, and waits again. Returns the user's jobs that now wait for it.
pub fn mend(job: &str, deadline: Instant) -> Result<Vec<String>, Failure> {
    let question =
        ["--noheader", "--local", "--me", "--states=pending", "--Format=JobArrayID:|,Dependency:|"];
    let mut mended = Vec::new();
    for line in command::text("squeue", &question, deadline)?.lines() {
        let Some((id, shown)) = line.trim_end_matches('|').split_once('|') else { continue };
        let Some(dependency) = restated(shown, job, &|array| unfinished_elements(array, deadline)) else {
            continue;
        };
        // The elements of an array that wait together are one record.
        let id = id.split("_[").next().unwrap_or(id);
        let update = ["--local", "update", &format!("JobId={id}"), &format!("Dependency={dependency}")];
        if command::output("scontrol", &update, deadline).is_ok() {
            mended.push(id.to_owned());
        }
    }
    Ok(mended)
}

/// `shown` is like `afterok:7_*(failed),afterany:9(unfulfilled)`. `None` if nothing in it is to change.
fn restated(shown: &str, job: &str, elements: &dyn Fn(&str) -> Option<Vec<String>>) -> Option<String> {
    let array = job.split_once('_').map(|(array, _)| array);
    let separator = if shown.contains('?') { "?" } else { "," };
    let mut has_changed = false;
    let mut terms = Vec::new();
    for term in shown.split(separator) {
        let (condition, state) = term.split_once('(').unwrap_or((term, ""));
        let (kind, target) = condition.split_once(':').unwrap_or((condition, ""));
        let is_whole_array = target.strip_suffix("_*").is_some_and(|its| Some(its) == array);
        if is_whole_array && kind == "afterok" {
            // An array keeps its worst exit status for good, so only its elements can still succeed.
            let elements = elements(array?).filter(|_| separator == ",")?;
            terms.push(format!("afterok:{}", elements.join(":")));
            has_changed = true;
        } else {
            has_changed |= state == "failed)" && (is_whole_array || target == job);
            terms.push(condition.replace("_*", ""));
        }
    }
    has_changed.then(|| terms.join(separator))
}

/// `None` if the controller has forgotten an element that failed, as a dependency on that one would pass.
fn unfinished_elements(array: &str, deadline: Instant) -> Option<Vec<String>> {
    let question = ["--noheader", "--local", "--states=all", "--array", "--format=%i %T", "--jobs", array];
    let listing = command::text("squeue", &question, deadline).ok()?;
    let known: Vec<(&str, &str)> = listing.lines().filter_map(|line| line.split_once(' ')).collect();
    let is_lost = |job: &accounting::Accounted| {
        accounting::has_ended(&job.state)
            && job.state != "COMPLETED"
            && known.iter().all(|(id, _)| *id != job.id)
    };
    if accounting::jobs(&["--jobs", array]).ok()?.iter().any(is_lost) {
        return None;
    }
    let unfinished = known.iter().filter(|(_, state)| *state != "COMPLETED").map(|(id, _)| (*id).to_owned());
    Some(unfinished.collect::<Vec<_>>()).filter(|ids| !ids.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn again(shown: &str, job: &str) -> Option<String> {
        restated(shown, job, &|array| Some(vec![format!("{array}_2"), format!("{array}_5")]))
    }

    #[test]
    fn a_failed_dependency_on_the_job_is_stated_anew_with_the_others() {
        assert_eq!(again("afterok:7(failed),afterany:9(unfulfilled)", "7").unwrap(), "afterok:7,afterany:9");
        assert_eq!(again("aftercorr:7_*(failed)", "7_2").unwrap(), "aftercorr:7");
        assert_eq!(
            again("afterok:7_*(unfulfilled),singleton(unfulfilled)", "7_2").unwrap(),
            "afterok:7_2:7_5,singleton"
        );
    }

    #[test]
    fn other_dependencies_are_left_alone() {
        for shown in ["afterok:77(failed)", "afterok:7(unfulfilled)", "(null)", "afterok:8_*(failed)"] {
            assert_eq!(again(shown, "7"), None, "{shown}");
        }
    }
}
