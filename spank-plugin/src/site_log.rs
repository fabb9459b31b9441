//! `log=FILE`.

use memprofile_core::records::site_log::LogLine;
use memprofile_core::records::{Conclusion, End, FORMAT, json_line};
use memprofile_core::step_info::StepInfo;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// What the job's environment gives.
pub struct Names {
    pub user: Option<String>,
    pub account: Option<String>,
    pub attempt: Option<u32>,
}

/// Opened for each line, so that rotation needs no signal.
pub fn append(
    path: &Path,
    info: &StepInfo,
    names: &Names,
    end: &End,
    told: Option<Conclusion>,
) -> io::Result<()> {
    let (header, totals) = (&info.header, &end.totals);
    let line = LogLine {
        format: FORMAT,
        cluster: header.cluster.clone(),
        job_id: info.job_id.unwrap_or_default(),
        step: header.step,
        node: header.node.clone(),
        uid: info.uid,
        user: names.user.clone(),
        account: names.account.clone(),
        job_name: header.job_name.clone(),
        started: header.started,
        elapsed_seconds: totals.t,
        exit_code: end.exit_code,
        peak_bytes: Some(totals.peak.bytes),
        job_peak_bytes: totals.job_peak.map(|peak| peak.bytes),
        limit_bytes: totals.limits.tightest(),
        requested_bytes: header.job_request.map(|request| request.total()),
        oom_kills: totals.oom_kills,
        partition: info.partition.clone(),
        cpus: header.cpus,
        attempt: names.attempt,
        end_reason: told.map(|told| told.end_reason),
        cause: told.and_then(|told| told.cause),
        input_bytes: told.and_then(|told| told.input),
        suggested_bytes: told.and_then(|told| told.suggestion),
    };
    let mut file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)?;
    if !file.metadata().is_ok_and(|about| about.is_file() && about.nlink() == 1) {
        return Err(io::Error::other("it is not a regular file with one name"));
    }
    file.write_all(&json_line(&line))
}
