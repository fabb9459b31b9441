//! What the lifecycle asks of the step's node: the script's recorder, and slurmstepd's own messages.

use memprofile_core::requests::{self, Request};
use memprofile_core::step_info::StepInfo;
use memprofile_core::units::Bytes;
use memprofile_lifecycle::Node;
use memprofile_report::store::open_regular;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const BYTES_READ: u64 = 64 << 10;

pub struct ThisNode {
    /// As Slurm writes it: `123.batch`.
    step: String,
    messages: Option<PathBuf>,
}

impl ThisNode {
    /// It must be made on the main thread, as a worker has no stderr.
    pub fn of(info: &StepInfo) -> Self {
        Self {
            step: format!("{}.{}", info.job_id.unwrap_or_default(), info.header.step),
            messages: std::fs::read_link("/proc/self/fd/2").ok().filter(|path| path.is_absolute()),
        }
    }

    fn last_messages(&self) -> Option<String> {
        let file = open_regular(self.messages.as_ref()?).ok()?;
        let mut tail = vec![0; BYTES_READ as usize];
        let length = file.read_at(&mut tail, file.metadata().ok()?.len().saturating_sub(BYTES_READ)).ok()?;
        Some(String::from_utf8_lossy(&tail[..length]).into_owned())
    }
}

impl Node for ThisNode {
    fn tell(&mut self, socket: &str, request: &Request) -> io::Result<()> {
        request.send_to(socket).map(drop)
    }

    fn hand_over(&mut self, socket: &str, timeline: &[u8]) -> io::Result<()> {
        requests::hand_over(timeline, socket)
    }

    fn has_announced_a_stop(&mut self) -> bool {
        self.last_messages().is_some_and(|text| text.contains(" CANCELLED AT "))
    }

    fn has_announced_a_polled_kill(&mut self, limit: Bytes) -> bool {
        let (notice, this_limit) =
            (format!("StepId={} exceeded memory limit", self.step), format!("> {})", limit.0));
        let text = self.last_messages().unwrap_or_default();
        text.lines().any(|line| line.contains(&notice) && line.contains(&this_limit))
    }
}
