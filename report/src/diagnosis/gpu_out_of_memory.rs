//! The program ended on its GPU runtime's error. A full device alone is no shortage: frameworks set it all aside.

use super::output::{self, is_an_error, is_of_a_gpu, size};
use super::phrases;
use super::ruling::Ruling;
use crate::finding::Kind;
use crate::summary::{GpuTotal, JobReport};
use memprofile_core::text::shorten;
use memprofile_core::units::Bytes;

/// What says so without the words "out of memory". All these are in lower case.
const CODES: [&str; 6] = [
    "cudaerrormemoryallocation",
    "cuda_error_out_of_memory",
    "hiperroroutofmemory",
    "cublas_status_alloc_failed",
    "out_of_device_memory",
    "oom when allocating tensor",
];
const FAILURES: [&str; 8] = ["error", "fail", "fatal", "exception", "what()", "assert", "abort", "unable"];

/// Advice and warnings mention the error too, and pinned memory is the host's.
const NOT_A_FAILURE: [&str; 11] = [
    "if you",
    "in case",
    "warn",
    "retry",
    "caught cuda",
    "skipping",
    "mallochost",
    "hostalloc",
    "hostmalloc",
    "pinned",
    "device:cpu",
];

/// Errors that only say that another process failed.
const ECHOES: [&str; 5] = [
    "ChildFailedError",
    "CalledProcessError",
    "ProcessExitedException",
    "DistBackendError",
    "DistNetworkError",
];

/// torchrun's account of its workers' ends is longer than the last lines.
const LAUNCHERS_ACCOUNT: [&str; 2] = ["Root Cause (first observed failure)", "To enable traceback see"];

pub fn rule(job: &JobReport) -> Option<Ruling> {
    let has_failed = job.has_failed_without_a_kill();
    let has_used_one = job.gpus.iter().any(|gpu| gpu.was_used);
    let line =
        output::outputs(job).filter(|_| has_failed).find_map(|lines| last_error(&lines, has_used_one))?;
    let after = |words: &[&str]| words.iter().find_map(|words| size(line.split_once(words)?.1));
    let asked = after(&["Tried to allocate ", "trying to allocate ", "memory allocating "]);
    let mut text = match asked {
        Some(asked) => format!("The GPU's memory ran out when the program asked for {asked} more."),
        None => "The GPU's memory ran out.".to_owned(),
    };
    // The message numbers its GPU in its own way, so the one that had least room left stands for it.
    let room = |gpu: &&GpuTotal| gpu.peak_bytes.zip(gpu.total_bytes).map(|(peak, total)| total - peak);
    let used = job.gpus.iter().filter(|gpu| gpu.was_used || !has_used_one && job.gpus.len() == 1);
    let gpu = used.clone().min_by_key(|gpu| room(gpu).unwrap_or(Bytes(u64::MAX)));
    let total =
        gpu.and_then(|gpu| gpu.total_bytes).or_else(|| after(&["total capacity of ", "total capacty of "]));
    let held = gpu.and_then(|gpu| gpu.peak_bytes).filter(|peak| *peak > Bytes::ZERO);
    let which = gpu.map_or("device".to_owned(), |gpu| {
        let part = job.parts().find(|part| part.node == gpu.node);
        let place = part.map_or_else(String::new, |part| phrases::on_node(job, part));
        format!("{}{}{place}", if used.count() > 1 { "fullest " } else { "" }, shorten(&gpu.name, 40))
    });
    text += &match (held, total) {
        (Some(held), Some(total)) => {
            format!(" The job was seen to hold {held} of the {total} of its {which}.")
        }
        (Some(held), None) => format!(" The job was seen to hold {held} on its {which}."),
        (None, Some(total)) => format!(" Its {which} has {total}; what the job held was not measured."),
        (None, None) => String::new(),
    };
    let is_shared = gpu.is_some_and(|gpu| is_shared(job, gpu));
    if is_shared {
        text += " Other processes were using it too.";
    }
    let or = if is_shared { "to itself or with more memory" } else { "with more memory" };
    let advice = format!(
        "Use smaller batches or a smaller model, or a GPU {or}. --mem is the host's memory, and raising it does not help."
    );
    Some(Ruling::finding(Kind::GpuOutOfMemory, text, advice))
}

fn is_shared(job: &JobReport, gpu: &GpuTotal) -> bool {
    let views = job.parts().filter(|part| part.node == gpu.node).flat_map(|part| part.details.gpu_devices());
    views.filter(|view| view.uuid == gpu.uuid && view.was_used == gpu.was_used).any(|view| view.was_shared)
}

/// Only where no other error came after it: the program may have caught it and gone on.
fn last_error<'a>(lines: &[&'a str], has_used_a_gpu: bool) -> Option<&'a str> {
    let last = &lines[lines.len().saturating_sub(output::LAST_LINES)..];
    let has_account = last.iter().any(|line| LAUNCHERS_ACCOUNT.iter().any(|words| line.contains(words)));
    let without_rank = |line: &&'a str| {
        line.strip_prefix("[rank")
            .and_then(|rest| rest.split_once("]:"))
            .map_or(*line, |(_, rest)| rest.trim())
    };
    let is_another = |line: &str| is_an_error(line) && !ECHOES.iter().any(|echo| line.contains(echo));
    let mut candidates = if has_account { lines } else { last }.iter().rev().map(without_rank);
    let line = candidates.find(|line| is_shortage(line, has_used_a_gpu) || is_another(line))?;
    is_shortage(line, has_used_a_gpu).then_some(line)
}

fn is_shortage(line: &str, has_used_a_gpu: bool) -> bool {
    let line = line.to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|words| line.contains(words));
    let is_out = has(&["out of memory"]);
    // XLA has the same words for the host's memory.
    let is_xlas = is_out && has_used_a_gpu && has(&["resource_exhausted"]);
    let is_bare = ["cuda out of memory", "hip out of memory"].iter().any(|words| line.starts_with(words));
    let is_failure = is_bare || has(&FAILURES) || has(&CODES);
    let is_quoted_source =
        line.starts_with("raise ") || line.starts_with("except ") || line.starts_with("if ");
    let is_host_path = line.contains("_host_") || line.contains("host memory");
    (has(&CODES) || is_out && is_of_a_gpu(&line) || is_xlas)
        && is_failure
        && !(is_quoted_source || is_host_path || has(&NOT_A_FAILURE))
}

#[cfg(test)]
mod tests {
    use super::super::case::Case;
    use super::*;

    const TORCH: &str = "Traceback (most recent call last):\ntorch.OutOfMemoryError: CUDA out of memory. \
        Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 15.50 GiB of which 1.06 GiB is free.";

    fn on_a_gpu() -> Case {
        Case::holding(200, 600).on_gpus(&[Some(15_000)])
    }

    #[test]
    fn the_devices_size_and_what_the_job_held_are_told_and_the_request_is_kept() {
        let case = on_a_gpu().printing(TORCH).exiting(1);
        case.assert_finds(
            Kind::GpuOutOfMemory,
            &["2 GiB more", "14.6 GiB of the 16 GiB of its T4", "does not help"],
        );
        assert_eq!((case.option().as_str(), case.kinds().len()), ("--mem=600M", 1));
        let shared = case.with(|it| it.gpus.as_mut().unwrap().devices[0].was_shared = true);
        shared.assert_finds(Kind::GpuOutOfMemory, &["Other processes", "to itself"]);
    }

    #[test]
    fn without_a_driver_the_message_gives_the_size() {
        let case = Case::holding(200, 600).printing(TORCH).exiting(1);
        case.assert_finds(Kind::GpuOutOfMemory, &["has 15.5 GiB", "not measured"]);
    }

    #[test]
    fn each_runtimes_error_is_read_and_is_no_refusal_by_the_host() {
        let account = format!(
            "{}Root Cause (first observed failure):\n{}",
            "frame\n".repeat(12),
            "rank : 0\n".repeat(8)
        );
        for output in [
            "RuntimeError: HIP out of memory. Tried to allocate 20.00 MiB (GPU 0; 63.98 GiB total capacity)",
            "RuntimeError: CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
            "Traceback (most recent call last):\ncupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,000 bytes",
            "Traceback (most recent call last):\nMemoryError: std::bad_alloc: out_of_memory: CUDA error: cudaErrorMemoryAllocation",
            "jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.",
            "ResourceExhaustedError: Graph execution error:\nOOM when allocating tensor with shape[9] on /device:GPU:0",
            "terminate called\n  what():  std::bad_alloc: cudaErrorMemoryAllocation: out of memory\nAborted",
            "cudaMalloc failed: out of memory",
            "GPUassert: out of memory solve.cu 41",
            "hipMalloc returned hipErrorOutOfMemory",
            "3: CUDA out of memory",
            &format!("[rank1]: {}\n{account}", TORCH.lines().last().unwrap()),
            &format!(
                "{TORCH}\nsubprocess.CalledProcessError: Command 'train' returned non-zero exit status 1."
            ),
        ] {
            assert_eq!(on_a_gpu().printing(output).exiting(1).kinds(), [Kind::GpuOutOfMemory], "{output}");
        }
    }

    #[test]
    fn a_full_device_a_mention_or_an_error_that_was_survived_is_no_shortage() {
        Case::holding(200, 600).on_gpus(&[Some(16_380)]).exiting(1).assert_finds_nothing();
        on_a_gpu().printing(TORCH).assert_finds_nothing();
        for output in [
            &format!("{TORCH}\nTraceback (most recent call last):\nKeyError: 'x'"),
            &format!("{TORCH}\n{}", "epoch\n".repeat(12)),
            "If you see the error CUDA out of memory, lower the batch size",
            "WARNING: failed to allocate 15G from device: CUDA_ERROR_OUT_OF_MEMORY: out of memory",
            "CUDA out of memory, retrying with a batch of 16",
            "cudaMallocHost failed: out of memory",
            "shipping failed: out of memory",
            "we never saw CUDA out of memory",
        ] {
            on_a_gpu().printing(output).exiting(1).assert_finds_nothing();
        }
        let on_the_host = "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.";
        Case::holding(200, 600).printing(on_the_host).exiting(1).assert_finds_nothing();
    }
}
