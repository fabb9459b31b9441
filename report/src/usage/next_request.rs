//! One suggestion for all the runs of a name, which may come in any order.

use super::job::{Job, Mib};
use crate::advice;

#[derive(Default)]
pub struct NextRequest {
    of_the_rest: Option<Mib>,
    /// The most of each, among the runs that ran out.
    after_kills: Option<Mib>,
    too_little: Option<Mib>,
    last_kill: u32,
    /// Of the run that finished with the highest peak.
    peak: Option<Mib>,
    request: Option<Mib>,
    order: u32,
}

impl NextRequest {
    pub fn add(&mut self, job: &Job) {
        if job.ran_out() {
            self.after_kills = self.after_kills.max(job.suggestion);
            self.too_little = self.too_little.max(job.request);
            self.last_kill = self.last_kill.max(job.order);
            return;
        }
        self.of_the_rest = self.of_the_rest.max(job.suggestion);
        if job.has_finished && (job.peak, job.order) > (self.peak, self.order) {
            (self.peak, self.request, self.order) = (job.peak, job.request, job.order);
        }
    }

    pub fn size(&self) -> Option<Mib> {
        let is_settled = self.peak.zip(self.too_little).is_some_and(|(peak, too_little)| {
            self.order > self.last_kill
                && advice::settles(peak.bytes(), self.request.map(Mib::bytes), too_little.bytes())
        });
        self.of_the_rest.max(self.after_kills.filter(|_| !is_settled))
    }
}
