//! With `MEMPROFILE_TAPE=FILE`, `memprofile run` writes down all that attribution is told, for replaying.

use super::attribution::observation::Observation;
use super::symbolizer::Names;
use memprofile_core::records::json_line;
use std::fs::File;
use std::io::{BufWriter, Write};

pub struct Tape(BufWriter<File>);

impl Tape {
    pub fn if_asked_for() -> Option<Self> {
        File::create(std::env::var_os("MEMPROFILE_TAPE")?).ok().map(|file| Self(BufWriter::new(file)))
    }

    /// A tape that cannot be written is only shorter.
    pub fn add(&mut self, observation: &Observation) {
        let _ = self.0.write_all(&json_line(observation));
    }

    /// Only the files' own names are kept, so that a tape can be passed on.
    pub fn close(mut self, names: &Names) {
        for (stack, (_, frames)) in &names.stacks {
            let frames = frames.iter().map(|index| &names.frames[*index as usize]);
            let lines = frames
                .map(|frame| (frame.file.rsplit('/').next().unwrap_or_default().to_owned(), frame.line));
            self.add(&Observation::Named { stack: *stack, lines: lines.collect() });
        }
    }
}
