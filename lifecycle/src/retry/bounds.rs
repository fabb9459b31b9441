//! What Slurm would accept for a job and then never give it, and what the site would not let its user change.

use super::Requeue;
use memprofile_core::records::Per;
use memprofile_core::suggestion::{Suggestion, ceiling};
use memprofile_core::time::Time;
use memprofile_slurm::conf::Conf;
use memprofile_slurm::sizing::{Bound, Change, Plan};
use memprofile_slurm::{JobRecord, Outcome, Refusal, site};

impl Requeue {
    /// `next`, or as much of it as Slurm can give. If Slurm does not say by the deadline, `next` stands for now.
    pub(super) async fn lower(
        &mut self,
        plan: &Plan,
        next: Suggestion,
        deadline: Time,
    ) -> Result<Suggestion, String> {
        let bounds = self.ask_for_bounds(plan, next, deadline).await;
        self.has_bounds = bounds.is_ok();
        self.may_get_stuck |= bounds.is_err();
        let mut bounds = bounds.unwrap_or_default();
        // A bound below what the job has just had is one that another overrides.
        bounds.retain(|bound| bound.bytes >= plan.had());
        plan.within(next, &bounds)
    }

    /// A submit filter sees an update before Slurm finds that a running job cannot be changed. So this harmless call
    /// shows whether the real one would be refused, while the job can still be left as it is.
    pub(super) async fn check_the_sites_filter(
        &mut self,
        next: Suggestion,
        deadline: Time,
    ) -> Result<(), String> {
        let has_filter = self.conf.as_ref().is_some_and(|conf| conf.get("jobsubmitplugins").is_some());
        if !has_filter || !self.record.as_ref().is_some_and(|record| record.still_runs(self.attempt)) {
            return Ok(());
        }
        // By the node, since Slurm 26.05 would take a smaller figure for each CPU as a wish to shrink the job.
        let (id, probe) =
            (self.id.clone(), Change { per: Per::Node, each: next.per_node, ..Change::default() });
        match self.world.slurm(deadline, move |slurm| slurm.resize(&id, &probe)).await {
            Err(why) if why.is(Refusal::Denied) => {
                self.is_forbidden = true;
                Err(format!(
                    "this site forbids users to change a job's memory; submit it again with {}",
                    next.option()
                ))
            }
            _ => Ok(()),
        }
    }

    /// The controller is asked only about bounds that may matter.
    async fn ask_for_bounds(&mut self, plan: &Plan, next: Suggestion, deadline: Time) -> Outcome<Vec<Bound>> {
        let record = self.known_record(deadline).await?;
        let conf = self.world.slurm(deadline, |slurm| slurm.configuration()).await?;
        self.conf = Some(conf.clone());

        let mut header = plan.header.clone();
        header.asked.partitions.extend(record.partitions.split(',').map(str::to_owned));
        let site = site::of_job(&conf, record.partitions.split(',').next(), &header);
        let mut bounds =
            Vec::from_iter(ceiling(site).map(|(bytes, it)| Bound { bytes, source: it.source() }));
        // Memory that brings CPUs with it can meet limits on those.
        self.may_get_stuck = site.max_per_cpu_bytes.is_some();
        bounds.extend(self.bound_by_its_nodes(plan, next, &record, &conf, deadline).await?);

        if ["limits", "safe", "all"].iter().any(|flag| conf.has_flag("accountingstorageenforce", flag)) {
            let (its_record, its_conf) = (record.clone(), conf.clone());
            let limits =
                self.world.slurm(deadline, move |slurm| slurm.limits(&its_record, &its_conf)).await?;
            bounds.extend(limits.iter().filter_map(|limit| plan.bound_by(limit, next, &conf, &record)));
            // The site may keep some of them private.
            self.may_get_stuck = true;
        }
        Ok(bounds)
    }

    async fn bound_by_its_nodes(
        &mut self,
        plan: &Plan,
        next: Suggestion,
        record: &JobRecord,
        conf: &Conf,
        deadline: Time,
    ) -> Outcome<Option<Bound>> {
        // A job that waits has no nodes any more.
        let nodes = if record.nodes.is_empty() { plan.nodes.join(",") } else { record.nodes.clone() };
        // Nodes that register themselves are not in slurm.conf.
        let sizes = match site::sizes_of(conf, &nodes) {
            Some(sizes) => sizes,
            None => self.world.slurm(deadline, move |slurm| slurm.node_sizes(&nodes)).await?,
        };
        let least = sizes.iter().copied().min().unwrap_or_default();
        if next.per_node <= least {
            return Ok(None);
        }
        self.may_get_stuck = true;
        let id = record.exact_id.clone();
        let has_no_larger = plan.site.node_bytes <= sizes.into_iter().max();
        let stays =
            has_no_larger || self.world.slurm(deadline, move |slurm| slurm.has_chosen_nodes(&id)).await?;
        Ok(stays.then_some(Bound { bytes: least, source: "its nodes offer" }))
    }
}
