//! The limits of a QOS, an account or a node: what Slurm would accept for a job, and then never give it.

use crate::conf::Conf;
use memprofile_core::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub resource: Resource,
    /// Memory is in MiB.
    pub most: u64,
    /// Otherwise it is for the whole job, or for several jobs together.
    pub is_for_a_node: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Memory,
    Cpus,
    Billing,
}

/// What a job asks for on all its nodes together.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub nodes: u32,
    pub cpus: u32,
    pub memory: Bytes,
}

impl Limit {
    /// Whether a job could start under it if nothing else ran.
    pub fn admits(&self, demand: Demand, conf: &Conf, partition: &str) -> bool {
        let amount = match self.resource {
            Resource::Memory => demand.memory.whole_mib(),
            Resource::Cpus => demand.cpus.into(),
            Resource::Billing => billing(demand, conf, partition),
        };
        amount / u64::from(if self.is_for_a_node { demand.nodes.max(1) } else { 1 }) <= self.most
    }
}

/// Without what GPUs and licences add, so it can be too low, but never too high.
fn billing(demand: Demand, conf: &Conf, partition: &str) -> u64 {
    let Some(weights) = conf.partition(partition).and_then(|it| it.get("tresbillingweights")) else {
        return demand.cpus.into();
    };
    let price = |weight: &str| {
        let (resource, weight) = weight.split_once('=')?;
        let number = weight.trim_end_matches(char::is_alphabetic);
        let amount = match resource.to_ascii_lowercase().as_str() {
            "cpu" => f64::from(demand.cpus),
            "node" => f64::from(demand.nodes),
            // `Mem=0.25G` is the price of a GiB.
            "mem" => {
                demand.memory.fraction_of(Bytes::from_slurm_size(&format!("1{}", &weight[number.len()..]))?)
            }
            _ => return None,
        };
        Some(amount * number.parse::<f64>().ok()?)
    };
    let prices = weights.split(',').filter_map(price);
    let takes_the_highest = ["MAX_TRES", "MAX_TRES_GRES"].iter().any(|it| conf.has_flag("priorityflags", it));
    (if takes_the_highest { prices.fold(0.0, f64::max) } else { prices.sum() }) as u64
}

/// From words such as `GrpTRES=cpu=N(2),mem=4096(100)` and `MaxTRESPJ=mem=500`.
pub(crate) fn parse(text: &str) -> Vec<Limit> {
    let mut limits = Vec::new();
    for (key, resources) in text.split_whitespace().filter_map(|word| word.split_once('=')) {
        if !["MaxTRESPN", "MaxTRESPJ", "MaxTRESPU", "MaxTRESPA", "GrpTRES"].contains(&key) {
            continue;
        }
        let limit = |pair: &str| {
            let (name, amount) = pair.split('(').next()?.split_once('=')?;
            let (resource, most) = match name {
                "mem" => (Resource::Memory, Bytes::from_slurm_size(amount)?.whole_mib()),
                "cpu" => (Resource::Cpus, amount.parse().ok()?),
                "billing" => (Resource::Billing, amount.parse().ok()?),
                _ => return None,
            };
            Some(Limit { resource, most, is_for_a_node: key == "MaxTRESPN" })
        };
        limits.extend(resources.split(',').filter_map(limit));
    }
    limits
}

/// From `scontrol show node`.
pub(crate) fn node_sizes(text: &str) -> Vec<Bytes> {
    let size = |node: &str| {
        let field =
            |key| node.split_whitespace().find_map(|word| Bytes::from_slurm_size(word.strip_prefix(key)?));
        Some(field("RealMemory=")? - field("MemSpecLimit=").unwrap_or_default())
    };
    text.split("\n\n").filter_map(size).collect()
}

/// Whether a job that waits for this reason will never start. Limits that jobs share, such as `QOSMaxMemoryPerUser`,
/// are not among these: a job also shows them while it only waits for its turn.
pub fn is_hopeless(reason: &str) -> bool {
    let is_of_one_job = ["PerJob", "PerNode"].iter().any(|words| reason.contains(words));
    ["BadConstraints", "PartitionConfig", "MaxMemPerLimit"].contains(&reason)
        || ["QOSMax", "AssocMax"].iter().any(|start| reason.starts_with(start)) && is_of_one_job
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(limits: &str, conf: &str, cpus: u32, mib: u64) -> bool {
        let demand = Demand { nodes: 2, cpus, memory: Bytes::mib(mib) };
        parse(limits).iter().all(|limit| limit.admits(demand, &Conf::parse(conf), "p"))
    }

    #[test]
    fn a_limit_is_for_the_whole_job_or_for_each_node() {
        let text = "GrpTRES=cpu=N(2),mem=4000(100),vmem=1(0)\n GrpTRESMins=mem=5(0)\n MaxTRESPJ=\n\
            MaxTRESPU=cpu=8(1),mem=N(100)";
        assert!(admits(text, "", 8, 4000) && !admits(text, "", 9, 4000) && !admits(text, "", 8, 4001));
        assert!(admits("MaxTRESPN=mem=500", "", 1, 1000) && !admits("MaxTRESPN=mem=500", "", 1, 1002));
    }

    #[test]
    fn billing_goes_by_the_partitions_weights_or_else_by_cpus() {
        let (limit, weights) =
            ("MaxTRESPJ=billing=4", "PartitionName=p TRESBillingWeights=\"CPU=1.0,Mem=0.5G\"");
        assert!(admits(limit, "", 4, 90_000) && !admits(limit, "", 5, 1));
        assert!(admits(limit, weights, 2, 4096) && !admits(limit, weights, 2, 6144));
        assert!(admits(limit, &format!("PriorityFlags=MAX_TRES\n{weights}"), 2, 8192));
    }

    #[test]
    fn only_a_limit_on_the_job_itself_is_hopeless() {
        assert!(
            ["QOSMaxCpuPerJobLimit", "AssocMaxMemPerNode", "QOSMaxBillingPerJob"]
                .into_iter()
                .all(is_hopeless)
        );
        assert!(
            !["QOSMaxMemoryPerUser", "AssocGrpMemLimit", "QOSMaxJobsPerUserLimit"]
                .into_iter()
                .any(is_hopeless)
        );
    }

    #[test]
    fn what_a_node_keeps_for_itself_is_not_on_offer() {
        let text =
            "NodeName=a\n RealMemory=900 AllocMem=0\n MemSpecLimit=100\n\nNodeName=b\n RealMemory=700\n\n";
        assert_eq!(node_sizes(text), [800, 700].map(Bytes::mib));
    }
}
