//! What Slurm would accept for a job and then never give it. The advice knows only the partition's bounds.

use crate::controller::JobRecord;
use memprofile_core::step_info::StepInfo;
use memprofile_core::units::Bytes;
use memprofile_report::retry::Bound;
use memprofile_report::slurm::conf::Conf;
use memprofile_report::slurm::{command, site};
use memprofile_report::summary::JobReport;
use std::time::Instant;

/// The controller is asked only about bounds that may matter.
pub fn of_job(
    job: &JobReport,
    info: &StepInfo,
    record: &JobRecord,
    wanted: Bytes,
    deadline: Instant,
) -> Result<Vec<Bound>, String> {
    let conf = Conf::find().unwrap_or_default();
    let ask = |program, arguments: &[&str]| {
        command::output(program, arguments, deadline)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let mut bounds = Vec::new();

    // Nodes that register themselves are not in slurm.conf.
    let sizes = match site::sizes_of(&conf, &record.nodes) {
        Some(sizes) => sizes,
        None => node_sizes(&ask("scontrol", &["--local", "show", "node", &record.nodes])?),
    };
    let (least, most) =
        sizes.iter().min().zip(sizes.iter().max()).ok_or("the size of its nodes is not known")?;
    if wanted > *least {
        let choice = ["--noheader", "--local", "--format=%n|%x|%v", "--jobs", &record.exact_id];
        let is_chosen = |list: &str| !["", "(null)"].contains(&list.trim());
        if job.site().node_bytes <= Some(*most) || ask("squeue", &choice)?.split('|').any(is_chosen) {
            bounds.push(Bound { bytes: *least, source: "its nodes offer" });
        }
    }

    if ["limits", "safe", "all"].iter().any(|flag| conf.has_flag("accountingstorageenforce", flag)) {
        let partitions = conf.entries("partitionname");
        let partition = partitions.iter().find(|entry| Some(entry.name) == info.partition.as_deref());
        let qos: Vec<&str> =
            partition.and_then(|entry| entry.get("qos")).into_iter().chain([&*record.qos]).collect();
        let filters = [
            format!("users={}", record.user),
            format!("accounts={}", record.account),
            format!("qos={}", qos.join(",")),
        ];
        let question =
            ["--local", "show", "assoc_mgr", "flags=assoc,qos", &filters[0], &filters[1], &filters[2]];
        let had = job.request.map_or(Bytes::ZERO, |request| request.total());
        // A limit below what the job has just had is one that another overrides.
        let limits =
            limits(&ask("scontrol", &question)?, job.nodes_allocated).into_iter().filter(|it| *it >= had);
        bounds.extend(limits.map(|bytes| Bound { bytes, source: "its QOS or account allows" }));
    }
    Ok(bounds)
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
        Some(Bytes::mib(size.split('(').next()?.parse::<u64>().ok()? / u64::from(shared_by)))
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
