//! The other elements of a job's array, which tell what every element reads and what this one will need.

use super::directory::Directory;
use super::load_job;
use crate::history;
use crate::summary::{JobReport, shared_inputs};
use memprofile_core::records::layout::job_folder_of;
use memprofile_slurm::job_id::{JobId, Member};
use std::path::Path;
use std::time::Instant;

const MOST_FOR_A_FIT: usize = 64;

/// On each side. They are looked up by name, so that the elements of a large array do not each list its directory.
const NEIGHBOURS: u32 = 2;

/// Leaves out the inputs that the elements share, and sizes a job that ran out by theirs. Returns those that it read.
pub fn consult_siblings(job: &mut JobReport, deadline: Instant) -> Vec<JobReport> {
    let mut siblings = siblings(job, deadline).unwrap_or_default();
    let shared = shared_inputs(siblings.iter().chain([&*job]));
    siblings.iter_mut().chain([&mut *job]).for_each(|job| job.leave_out_shared(&shared));
    if job.figures.ran_out() {
        history::Elements::of(&siblings).predict(job);
    }
    siblings
}

fn siblings(job: &JobReport, deadline: Instant) -> Option<Vec<JobReport>> {
    let id = JobId::parse(&job.job)?;
    let Member::Element(index) = id.member else { return None };
    let own = job_folder_of(Path::new(job.folder.as_deref()?));
    let directory = Directory::new(own.parent()?);
    let folders = if job.figures.ran_out() {
        let all = directory.elements(id.whole());
        let step = all.len().div_ceil(MOST_FOR_A_FIT).max(1);
        all.into_iter().step_by(step).collect()
    } else if job.fingerprints.is_empty() {
        Vec::new()
    } else {
        let near = index.saturating_sub(NEIGHBOURS)..=index.saturating_add(NEIGHBOURS);
        near.filter_map(|index| directory.named(JobId { member: Member::Element(index), ..id })).collect()
    };
    let others = folders.iter().filter(|folder| *folder != own).take_while(|_| Instant::now() < deadline);
    Some(others.filter_map(|folder| load_job(folder, None).ok()).collect())
}
