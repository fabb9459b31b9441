//! Slurm does not look again at a dependency that has failed, even when the job is requeued. This states it anew.

use super::Requeue;
use crate::timer::Timer;
use memprofile_slurm::State;

impl Requeue {
    /// For a job that had ended, and waits again. Returns the user's jobs that now wait for it.
    pub(crate) async fn mend_dependants(&self) -> Vec<String> {
        let (patience, mut mended) = (self.world.now() + Timer::Call, Vec::new());
        if !self.was_revived {
            return mended;
        }
        let waiting = self.world.insist(patience, |slurm| slurm.dependencies()).await.unwrap_or_default();
        let whole_array = self.id.split_once('_').map(|(array, _)| format!("afterok:{array}_*"));
        let elements =
            match whole_array.is_some_and(|term| waiting.iter().any(|(_, shown)| shown.contains(&term))) {
                true => self.unfinished_elements().await,
                false => None,
            };
        for (id, shown) in waiting {
            let Some(dependency) = restated(&shown, &self.id, elements.as_deref()) else { continue };
            let dependant = id.clone();
            if self
                .world
                .insist(patience, move |slurm| slurm.set_dependency(&dependant, &dependency))
                .await
                .is_ok()
            {
                mended.push(id);
            }
        }
        mended
    }

    /// `None` if the controller has forgotten an element that failed, as a dependency on that one would pass.
    async fn unfinished_elements(&self) -> Option<Vec<String>> {
        let (array, patience) = (self.id.split_once('_')?.0.to_owned(), self.world.now() + Timer::Call);
        let same = array.clone();
        let known = self.world.insist(patience, move |slurm| slurm.elements(&same)).await.ok()?;
        let failed = self.world.insist(patience, move |slurm| slurm.failed_elements(&array)).await.ok()?;
        if failed.iter().any(|id| known.iter().all(|element| element.id != *id)) {
            return None;
        }
        let unfinished = known.into_iter().filter(|element| element.state != State::Completed);
        Some(Vec::from_iter(unfinished.map(|element| element.id))).filter(|ids| !ids.is_empty())
    }
}

/// `shown` is like `afterok:7_*(failed),afterany:9(unfulfilled)`. `None` if nothing in it is to change.
fn restated(shown: &str, job: &str, elements: Option<&[String]>) -> Option<String> {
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
            terms.push(format!("afterok:{}", elements.filter(|_| separator == ",")?.join(":")));
            has_changed = true;
        } else {
            has_changed |= state == "failed)" && (is_whole_array || target == job);
            terms.push(condition.replace("_*", ""));
        }
    }
    has_changed.then(|| terms.join(separator))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn again(shown: &str, job: &str) -> Option<String> {
        restated(shown, job, Some(&["7_2".into(), "7_5".into()]))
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
