//! Which of a step's nodes writes the job's report. Nodes never talk, so the folder decides.

use crate::write::folder::Folder;
use memprofile_core::records::layout::{Entry, Marker, Part};
use memprofile_core::units::StepId;
use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant, SystemTime};

/// A recorder writes every 6 s, so one that has been silent for this long is lost with its node.
const SILENCE: Duration = Duration::from_secs(15);

const POLL: Duration = Duration::from_millis(25);
const SLOW_POLL: Duration = Duration::from_millis(250);

/// The timelines of one step, or of all, and those of them that have no summary yet.
#[derive(PartialEq)]
pub struct Progress {
    pub timelines: usize,
    pub unfinished: BTreeSet<Part>,
}

impl Progress {
    pub fn of(folder: &Folder, step: Option<StepId>) -> Self {
        let (mut timelines, mut summaries) = (BTreeSet::new(), BTreeSet::new());
        for (_, entry) in folder.entries() {
            match entry {
                Entry::Timeline(part) if step.is_none_or(|step| part.step == step) => {
                    _ = timelines.insert(part)
                }
                Entry::Summary(part) => _ = summaries.insert(part),
                _ => {}
            }
        }
        Self { timelines: timelines.len(), unfinished: &timelines - &summaries }
    }
}

pub struct Candidate {
    pub part: Part,
    pub nodes: usize,
    pub is_first: bool,
    /// Until when it waits for nodes that have no files yet, and for those that still run.
    pub waits_for_files: Instant,
    pub waits_for_ends: Instant,
}

impl Candidate {
    /// The last to end wins. Where the nodes share no files, the first reports on itself.
    pub fn wins(&self, folder: &Folder) -> io::Result<bool> {
        loop {
            let progress = Progress::of(folder, Some(self.part.step));
            let (now, timelines) = (Instant::now(), progress.timelines);
            if self.sees_others_run(folder, &progress) {
                if now >= self.waits_for_ends {
                    return Ok(false);
                }
                std::thread::sleep(SLOW_POLL);
            } else if timelines == 1 && !self.is_first {
                return Ok(false);
            } else if timelines >= self.nodes || now > self.waits_for_files {
                return folder.win(Marker::Last { step: self.part.step, timelines });
            } else {
                std::thread::sleep(POLL);
            }
        }
    }

    pub fn sees_others_run(&self, folder: &Folder, progress: &Progress) -> bool {
        // Opening makes NFS ask the server, whose clock then stands behind both times.
        let written =
            |part: &Part| folder.reopen(&part.timeline()).and_then(|file| file.metadata()?.modified()).ok();
        let now = written(&self.part).unwrap_or_else(SystemTime::now);
        let mut others = progress.unfinished.iter().filter(|part| **part != self.part);
        others.any(|part| written(part).is_some_and(|then| then + SILENCE > now))
    }
}
