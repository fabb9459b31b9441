//! The lines that the lifecycle puts on the job's stderr. None may say "Killed": Cromwell retries on that word.

use memprofile_core::records::{Header, Retry, Warning};
use memprofile_core::units::Bytes;

pub fn near_limit(bytes: Bytes, limit: Bytes, header: &Header) -> String {
    format!(
        "warning: job {} holds {bytes} on {} that cannot be reclaimed, and its limit is {limit}",
        header.job, header.node
    )
}

pub fn warning(warning: &Warning) -> String {
    format!("sent {}, as the job holds {} of its {}", warning.signal, warning.bytes, warning.limit_bytes)
}

pub fn no_step_to_warn(signal: &str) -> String {
    format!(
        "memory is running out, but no srun step is there to get {signal}; \
         to signal the script, use --mem-profile-signal=B:{signal}"
    )
}

pub fn retry(retry: &Retry) -> String {
    let reason = retry.reason.as_deref().unwrap_or_default();
    let how = match (&retry.option, retry.requeued) {
        _ if retry.is_in_doubt => return format!("the retry is in doubt: {reason}"),
        (Some(option), _) => option.clone(),
        (None, true) => format!("the same memory, as {reason}"),
        (None, false) => return format!("no retry, as {reason}"),
    };
    format!(
        "requeued with {how}. The script will start again from its top, and its output will replace this file's \
         unless the job has --open-mode=append"
    )
}

/// The line that told of the retry is probably gone with the earlier attempt's output.
pub fn later_attempt(header: &Header) -> String {
    let memory = header.job_request.map(|request| format!(", with {}", request.total())).unwrap_or_default();
    format!(
        "attempt {} of job {job}{memory}: the script starts again from its top; `memprofile report {job}` lists the attempts",
        header.attempt,
        job = header.job
    )
}
