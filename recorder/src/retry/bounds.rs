//! What Slurm would accept for a job and then never give it.

use crate::controller::{self, JobRecord};
use memprofile_core::units::Bytes;
use memprofile_report::advice::{self};
use memprofile_report::retry::Bound;
use memprofile_report::summary::JobReport;
use memprofile_slurm::conf::Conf;
use memprofile_slurm::site;
use memprofile_slurm::{Failure, command};
use std::time::Instant;

const DEEPEST_ACCOUNT: usize = 10;

#[derive(Default)]
pub struct Bounds {
    pub all: Vec<Bound>,
    /// Whether the job may be left waiting all the same.
    pub are_in_doubt: bool,
    /// Whether the limits of its account's parents could be read.
    pub has_all_limits: bool,
}

/// The controller is asked only about bounds that may matter.
pub fn of_job(
    job: &JobReport,
    record: &JobRecord,
    wanted: Bytes,
    deadline: Instant,
) -> Result<Bounds, Failure> {
    let conf = controller::live_conf(deadline)?;
    let mut bounds = Bounds { has_all_limits: true, ..Bounds::default() };
    bounds.add_partitions(job, record, &conf);
    bounds.add_nodes(job, record, &conf, wanted, deadline)?;
    if ["limits", "safe", "all"].iter().any(|flag| conf.has_flag("accountingstorageenforce", flag)) {
        bounds.add_limits(job, record, &conf, deadline)?;
    }
    // A bound below what the job has just had is one that another overrides.
    let had = job.request.map_or(Bytes::ZERO, |request| request.total());
    bounds.all.retain(|bound| bound.bytes >= had);
    Ok(bounds)
}

impl Bounds {
    fn add_partitions(&mut self, job: &JobReport, record: &JobRecord, conf: &Conf) {
        let Some(mut header) = job.parts().next().map(|part| part.details.header.clone()) else { return };
        header.asked.partitions.extend(record.partitions.split(',').map(str::to_owned));
        let site = site::of_job(conf, record.partitions.split(',').next(), &header);
        self.all
            .extend(advice::ceiling(site).map(|(bytes, ceiling)| Bound { bytes, source: ceiling.source() }));
        // Memory that brings CPUs with it can meet limits on those.
        self.are_in_doubt |= site.max_per_cpu_bytes.is_some();
    }

    fn add_nodes(
        &mut self,
        job: &JobReport,
        record: &JobRecord,
        conf: &Conf,
        wanted: Bytes,
        deadline: Instant,
    ) -> Result<(), Failure> {
        // A job that waits has no nodes any more.
        let seen = job.nodes.iter().map(|node| node.node.as_str()).collect::<Vec<_>>().join(",");
        let nodes = if record.nodes.is_empty() { &seen } else { &record.nodes };
        // Nodes that register themselves are not in slurm.conf.
        let sizes = match site::sizes_of(conf, nodes) {
            Some(sizes) => sizes,
            None => node_sizes(&command::text("scontrol", &["--local", "show", "node", nodes], deadline)?),
        };
        let (least, most) = (sizes.iter().copied().min().unwrap_or_default(), sizes.into_iter().max());
        if wanted <= least {
            return Ok(());
        }
        self.are_in_doubt = true;
        let choice =
            ["--noheader", "--local", "--states=all", "--format=%n|%x|%v", "--jobs", &record.exact_id];
        let is_chosen = |list: &str| !["", "(null)"].contains(&list.trim());
        if job.site().node_bytes <= most
            || command::text("squeue", &choice, deadline)?.split('|').any(is_chosen)
        {
            self.all.push(Bound { bytes: least, source: "its nodes offer" });
        }
        Ok(())
    }

    fn add_limits(
        &mut self,
        job: &JobReport,
        record: &JobRecord,
        conf: &Conf,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let partitions = conf.entries("partitionname");
        let of_partitions = partitions
            .iter()
            .filter(|entry| entry.name == record.partitions)
            .filter_map(|entry| entry.get("qos"));
        let qos: Vec<&str> = of_partitions.filter(|qos| *qos != "N/A").chain([&*record.qos]).collect();
        let filters = [
            format!("users={}", record.user),
            format!("accounts={}", record.account),
            format!("qos={}", qos.join(",")),
        ];
        let question =
            ["--local", "show", "assoc_mgr", "flags=assoc,qos", &filters[0], &filters[1], &filters[2]];
        let own = command::text("scontrol", &question, deadline)?;
        let of_accounts =
            limits_of_accounts(&record.account, conf.get("clustername").unwrap_or_default(), deadline);
        if of_accounts.is_none() && Instant::now() >= deadline {
            return Err(Failure::Unknown("sacctmgr did not answer in time".into()));
        }
        self.are_in_doubt = true;
        self.has_all_limits = of_accounts.is_some();
        let all = limits(&format!("{own} {}", of_accounts.unwrap_or_default()), job.nodes_allocated);
        self.all.extend(all.into_iter().map(|bytes| Bound { bytes, source: "its QOS or account allows" }));
        Ok(())
    }
}

/// The controller shows no parent accounts, so this asks the database. `None` if that keeps them private.
fn limits_of_accounts(account: &str, cluster: &str, deadline: Instant) -> Option<String> {
    let (mut account, mut words) = (account.to_owned(), String::new());
    for _ in 0..DEEPEST_ACCOUNT {
        let filters = [format!("account={account}"), format!("cluster={cluster}")];
        let question =
            ["-nP", "show", "assoc", "where", &filters[0], &filters[1], "format=User,ParentName,GrpTRES"];
        let rows = command::text("sacctmgr", &question, deadline).ok()?;
        // The account's own row has no user.
        let (parent, limit) = rows.lines().find_map(|row| row.strip_prefix('|')?.split_once('|'))?;
        words += &format!(" GrpTRES={limit}");
        if parent.is_empty() {
            return Some(words);
        }
        account = parent.to_owned();
    }
    None
}

fn node_sizes(text: &str) -> Vec<Bytes> {
    let size = |node: &str| {
        let field =
            |key| node.split_whitespace().find_map(|word| Bytes::from_slurm_size(word.strip_prefix(key)?));
        Some(field("RealMemory=")? - field("MemSpecLimit=").unwrap_or_default())
    };
    text.split("\n\n").filter_map(size).collect()
}

/// For each node, from words such as `GrpTRES=cpu=N(2),mem=4096(100)` and `MaxTRESPJ=mem=500`.
fn limits(text: &str, nodes: u32) -> Vec<Bytes> {
    let limit = |word: &str| {
        let (key, resources) = word.split_once('=')?;
        let shared_by = match key {
            "MaxTRESPN" => 1,
            "MaxTRESPJ" | "MaxTRESPU" | "MaxTRESPA" | "GrpTRES" => nodes.max(1),
            _ => return None,
        };
        let size = resources.split(',').find_map(|resource| resource.strip_prefix("mem="))?;
        Some(Bytes::mib(Bytes::from_slurm_size(size.split('(').next()?)?.whole_mib() / u64::from(shared_by)))
    };
    text.split_whitespace().filter_map(limit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_for_the_whole_job_is_shared_by_its_nodes() {
        let text = "GrpTRES=cpu=N(2),mem=4000(100),vmem=1(0)\n GrpTRESMins=mem=5(0)\n MaxTRESPJ=\n MaxTRESPN=mem=500\n\
            MaxTRESPU=cpu=8(1),mem=N(100)";
        assert_eq!(limits(text, 2), [2000, 500].map(Bytes::mib));
    }

    #[test]
    fn what_a_node_keeps_for_itself_is_not_on_offer() {
        let text =
            "NodeName=a\n RealMemory=900 AllocMem=0\n MemSpecLimit=100\n\nNodeName=b\n RealMemory=700\n\n";
        assert_eq!(node_sizes(text), [800, 700].map(Bytes::mib));
    }
}
