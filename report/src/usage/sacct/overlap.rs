//! Tells a job that an earlier export had too. It keeps only hashes, as there may be a million jobs.

use super::fields::Fields;
use super::header::{Column, Header};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

#[derive(Default)]
pub struct Overlap {
    hasher: RandomState,
    /// The hash of a job's figures by that of its identity. Halves pack into 12 bytes.
    jobs: HashMap<[u32; 2], u32>,
    has_raw_ids: bool,
    has_members_ids: bool,
    with_cluster: bool,
    without_cluster: bool,
}

pub enum Met {
    Never,
    Before,
    WithOtherFigures,
}

impl Overlap {
    pub fn note(&mut self, job: &Fields, header: &Header) -> Met {
        self.has_raw_ids |= header.has(Column::RawId);
        self.has_members_ids |= job.id.contains(['_', '+']);
        *(if job.cluster.is_empty() { &mut self.without_cluster } else { &mut self.with_cluster }) = true;

        // Job ids are used again, though seldom by the same user for the same name.
        let identity = self.hasher.hash_one((&job.cluster, &job.id, &job.user, &job.name));
        let measured = (job.token.peak, job.token.oom_kills);
        let figures = self.hasher.hash_one((job.seconds, job.nodes, job.end_reason as u8, measured)) as u32;
        let known = self.jobs.len();
        let first = *self.jobs.entry([(identity >> 32) as u32, identity as u32]).or_insert(figures);
        match self.jobs.len() > known {
            true => Met::Never,
            false if first == figures => Met::Before,
            false => Met::WithOtherFigures,
        }
    }

    /// The field that only some of the exports have, if that can hide that two records are one job.
    pub fn uneven_field(&self) -> Option<&'static str> {
        let of_ids = (self.has_raw_ids && self.has_members_ids).then_some("JobIDRaw");
        of_ids.or((self.with_cluster && self.without_cluster).then_some("Cluster"))
    }
}
