//! What a reader must know before trusting the peak or pasting the option.

use crate::summary::{JobReport, NodeReport};
use crate::views::words::duration;
use memprofile_core::units::Bytes;

pub fn of_job(job: &JobReport) -> Vec<String> {
    let over_memory = job.figures.over_memory_kill.then(|| {
        "This was Slurm's own OverMemoryKill, which polls the job's size, and not the kernel's OOM killer.".to_owned()
    });
    let cautions = [
        incomplete(job),
        over_memory,
        host_memory(job),
        beyond_the_node(job),
        swapping(job),
        throttled(job).or_else(|| short_of_cache(job)),
    ];
    cautions.into_iter().flatten().collect()
}

fn incomplete(job: &JobReport) -> Option<String> {
    if job.figures.running {
        return Some("The job is still running: these are its figures so far.".to_owned());
    }
    let why = match job.parts().all(|part| part.figures.complete) {
        true => "some of its files are missing or damaged",
        false if job.nodes_seen() < job.nodes.len() as u32 => {
            "the recording of a node was lost before its end"
        }
        false => "its end was not recorded",
    };
    (!job.figures.complete).then(|| format!("This report is incomplete: {why}."))
}

fn host_memory(job: &JobReport) -> Option<String> {
    let on_gpus = job.parts().any(|part| part.figures.ran_out() && part.details.header.gpus > 0);
    on_gpus.then(|| "It was host memory that ran out, not the GPU's: a bigger GPU will not help.".to_owned())
}

fn beyond_the_node(job: &JobReport) -> Option<String> {
    let (need, node) =
        job.figures.suggested_mem_bytes.zip(job.main_part()?.details.header.node_memory_bytes)?;
    (need > node)
        .then(|| format!("{need} is more than the node has ({node}): use a larger node, or split the work."))
}

fn swapping(job: &JobReport) -> Option<String> {
    let swap = job.parts().filter_map(|part| part.details.most_swap_bytes).max()?;
    (swap >= Bytes::mib(1))
        .then(|| format!("It was swapping, which is slow: up to {swap} went to swap. The peak counts that."))
}

fn throttled(job: &JobReport) -> Option<String> {
    job.parts().find_map(|part| {
        let totals = &part.details.totals;
        let held = totals.job_peak.unwrap_or_default().bytes.max(totals.peak.bytes);
        let throttle = totals.limits.throttle_bytes.filter(|throttle| held > *throttle)?;
        let waited =
            totals.stalled_seconds.map(|seconds| format!(", and waited {} for memory", duration(seconds)));
        Some(format!("It was throttled above {throttle}{}.", waited.unwrap_or_default()))
    })
}

fn short_of_cache(job: &JobReport) -> Option<String> {
    // Every kill is preceded by a struggle for memory, which would say nothing new.
    let calm = job.parts().filter(|part| !part.figures.ran_out());
    let signs = calm.filter_map(signs_of_shortage).next()?;
    Some(format!("It was short of cache: {signs}. It needs more than its peak to run fast."))
}

fn signs_of_shortage(part: &NodeReport) -> Option<String> {
    let totals = &part.details.totals;
    let reread =
        totals.refault_bytes.filter(|bytes| *bytes > Bytes::mib(64).max(totals.peak.bytes.times(0.25)));
    let stalled = totals.stalled_seconds.filter(|seconds| *seconds > (totals.t * 0.05).max(1.0));
    let signs = [
        reread.map(|bytes| format!("{bytes} had to be read again")),
        stalled.map(|seconds| format!("it waited {} for memory", duration(seconds))),
    ];
    signs.into_iter().flatten().reduce(|a, b| format!("{a}, and {b}"))
}
