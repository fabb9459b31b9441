use crate::units::{Bytes, StepId};
use crate::{stored, words};

stored! {
    /// What is known when a step starts on a node.
    pub struct Header {
        pub format: u32,
        pub cluster: Option<String>,
        /// As users write it: `123`, or `123_4` for an array element.
        pub job: String,
        /// `123+1`, for a component of a heterogeneous job.
        pub component: Option<String>,
        /// 1, and one more after each requeue.
        pub attempt: u32,
        pub job_name: Option<String>,
        pub step: StepId,
        pub node: String,
        /// Unix time.
        pub started: f64,
        pub interval_seconds: f64,
        /// Whether the site's `default=on` began the profiling, and not the user.
        pub by_default: bool,
        pub source: Source,
        /// What the kernel did not offer here, in words.
        pub unavailable: Vec<String>,
        pub command: Option<String>,
        pub output_file: Option<String>,
        pub step_nodes: u32,
        pub job_nodes: u32,
        /// The step's CPUs on this node.
        pub cpus: Option<u32>,
        pub gpus: u32,
        pub node_memory_bytes: Option<Bytes>,
        pub limits: Limits,
        pub job_request: Option<Request>,
        pub step_request: Option<Request>,
        /// The release of memprofile that wrote this.
        pub version: String,
    }

    /// The limits on one node.
    #[derive(Copy)]
    pub struct Limits {
        pub step_bytes: Option<Bytes>,
        pub job_bytes: Option<Bytes>,
        /// `memory.high`, where it is below both: above it the kernel slows the job down, but kills nothing.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub throttle_bytes: Option<Bytes>,
        /// False when these are only what Slurm allocated, and no cgroup holds the job to them.
        pub enforced: bool,
    }

    /// The limits from `t` on, when they were changed while the step ran.
    #[derive(Copy)]
    pub struct LimitChange {
        pub t: f64,
        pub limits: Limits,
    }

    /// The memory that Slurm allocated on one node, in the form it was asked for.
    #[derive(Copy)]
    pub struct Request {
        pub per: Per,
        pub each_bytes: Bytes,
        /// The CPUs or GPUs on this node, or 1.
        pub count: u32,
        /// Whether `each_bytes` is what slurm.conf gives a job that asks for nothing.
        pub site_default: bool,
    }
}

words! {
    /// Where the totals came from.
    #[derive(Default)]
    pub enum Source {
        CgroupV2,
        CgroupV1,
        #[default]
        Proc,
    }

    #[derive(Default)]
    pub enum Per {
        #[default]
        Node,
        Cpu,
        Gpu,
    }
}

impl Limits {
    /// The one that the step meets first.
    pub fn tightest(&self) -> Option<Bytes> {
        [self.step_bytes, self.job_bytes].into_iter().flatten().min()
    }
}

impl Request {
    pub fn total(&self) -> Bytes {
        self.each_bytes.times(self.count.into())
    }
}

impl Per {
    pub fn option(self) -> &'static str {
        match self {
            Self::Node => "--mem",
            Self::Cpu => "--mem-per-cpu",
            Self::Gpu => "--mem-per-gpu",
        }
    }
}
