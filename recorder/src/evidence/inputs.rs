//! Finds a step's input among the words of its commands. The filesystem may hang, so this has a worker to itself.

use super::proc;
use crate::worker::Worker;
use memprofile_core::input::{self, Stated};
use memprofile_core::records::{Input, Inputs};
use memprofile_core::units::{Bytes, Pid};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

const MOST_FILES: usize = 1000;
const MOST_WORDS: usize = 4000;
const MOST_BACKLOG: usize = 256;

/// What follows one of these is written, or is software, though it may be there from an earlier run.
const NOT_BEFORE_INPUT: [&str; 16] = [
    "-o",
    "-out",
    "--out",
    "--output",
    "--outdir",
    "--out-dir",
    "--output-dir",
    "--outfile",
    "--output-file",
    "of",
    "--log",
    "--tmpdir",
    "--tmp-dir",
    "-cp",
    "--chdir",
    "--bind",
];

/// They name files without holding them in memory, or only start the command that does.
const BYSTANDERS: [&str; 12] =
    ["rm", "ls", "du", "find", "mkdir", "mv", "ln", "touch", "chmod", "stat", "tee", "memprofile"];

/// What a process was started with.
pub struct Invocation {
    directory: PathBuf,
    words: Vec<PathBuf>,
}

impl Invocation {
    /// It reads only `/proc`.
    pub fn of(pid: Pid) -> Option<Self> {
        let directory = std::fs::read_link(format!("/proc/{pid}/cwd")).ok()?;
        let mut words = possible_paths(&proc::read(pid, "cmdline"));
        words.extend(
            std::fs::read_link(format!("/proc/{pid}/fd/0"))
                .ok()
                .filter(|path| path.is_absolute() && !path.starts_with("/dev")),
        );
        (!words.is_empty()).then_some(Self { directory, words })
    }
}

/// Each argument, with what follows its `=` and what lies between its commas.
fn possible_paths(command_line: &[u8]) -> Vec<PathBuf> {
    let mut words = command_line.split(|byte| *byte == 0);
    let program =
        Path::new(OsStr::from_bytes(words.next().unwrap_or_default())).file_name().unwrap_or_default();
    if BYSTANDERS.iter().any(|name| program == *name) {
        return Vec::new();
    }
    let excludes_next =
        |word: &[u8]| NOT_BEFORE_INPUT.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(word));
    let mut paths = Vec::new();
    let mut previous: &[u8] = b"";
    for word in words.take(MOST_WORDS) {
        let (name, value) = match word.iter().position(|byte| *byte == b'=') {
            Some(place) => (&word[..place], &word[place + 1..]),
            None => (previous, word),
        };
        if !excludes_next(name) && !excludes_next(previous) {
            paths.extend([word, value].into_iter().chain(value.split(|byte| *byte == b',')));
        }
        previous = word;
    }
    paths.dedup();
    let may_be_path = |word: &&[u8]| !word.is_empty() && !word.starts_with(b"-") && !word.contains(&b'\n');
    paths.into_iter().filter(may_be_path).map(|word| OsStr::from_bytes(word).into()).collect()
}

#[derive(Clone, Default)]
struct Found(Arc<Mutex<Inputs>>);

impl Found {
    fn with<T>(&self, task: impl FnOnce(&mut Inputs) -> T) -> T {
        task(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub struct InputFinder {
    /// Its state is the paths that it has tried.
    worker: Worker<HashSet<PathBuf>>,
    found: Found,
    is_stated: bool,
}

impl InputFinder {
    /// `index` is that of an array's element.
    pub fn new(stated: Option<Stated>, directory: PathBuf, index: Option<&str>, earlier: Inputs) -> Self {
        let found = Found(Arc::new(Mutex::new(earlier)));
        let mut finder = Self {
            worker: Worker::isolated(HashSet::new),
            found: found.clone(),
            is_stated: stated.is_some(),
        };
        match stated {
            Some(Stated::Size(bytes)) => found.with(|inputs| inputs.stated_bytes = Some(bytes)),
            Some(Stated::Path(path)) => {
                let path = directory.join(input::with_index(&path, index.unwrap_or_default()));
                finder.worker.post(move |_| {
                    let measured = input::measure(&path).ok();
                    let stated_bytes = measured.as_ref().map(|input| input.bytes);
                    let has_gaps = measured.is_none();
                    found.with(|inputs| {
                        *inputs = Inputs { files: Vec::from_iter(measured), stated_bytes, has_gaps }
                    });
                });
            }
            None => {}
        }
        finder
    }

    pub fn look_at(&mut self, invocation: Invocation) {
        if self.is_stated || self.worker.backlog() >= MOST_BACKLOG {
            return;
        }
        let found = self.found.clone();
        self.worker.post(move |tried| {
            for word in &invocation.words {
                let path = invocation.directory.join(word);
                if tried.len() < MOST_WORDS * 4 && tried.insert(path.clone()) {
                    look_up(&path, &invocation.directory, &found);
                }
            }
        });
    }

    pub fn so_far(&self) -> Inputs {
        self.found.with(|inputs| inputs.clone())
    }

    /// A file that has changed meanwhile was an output.
    pub fn take_end(&mut self) {
        let (found, files) = (self.found.clone(), self.so_far().files);
        if files.is_empty() || self.is_stated {
            return;
        }
        self.worker.post(move |_| {
            let is_unchanged =
                |file: &Input| input::measure(file.path.as_ref()).ok().is_none_or(|now| now == *file);
            let changed: Vec<Input> = files.into_iter().filter(|file| !is_unchanged(file)).collect();
            found.with(|inputs| inputs.files.retain(|file| !changed.contains(file)));
        });
    }

    pub fn conclude(&mut self, deadline: Instant) -> Inputs {
        let is_done = self.worker.is_idle_by(deadline);
        let inputs = self.so_far();
        Inputs { has_gaps: inputs.has_gaps || !is_done, ..inputs }
    }
}

fn look_up(path: &Path, directory: &Path, found: &Found) {
    let Ok(path) = path.canonicalize() else { return };
    // `.`, `/tmp` and the like are where a job works, not what it works on.
    let is_a_place = directory.starts_with(&path)
        || path.is_dir() && path.components().count() <= 2
        || path.starts_with("/dev/shm") && path.is_dir();
    if is_a_place || input::is_software(&path) {
        return;
    }
    let measured = input::measure(&path);
    found.with(|inputs| match measured {
        Ok(file) if file.bytes == Bytes::ZERO || inputs.files.iter().any(|known| known.path == file.path) => {
        }
        Ok(file) if inputs.files.len() < MOST_FILES => inputs.files.push(file),
        Ok(_) => inputs.has_gaps = true,
        Err(error) => inputs.has_gaps |= error.kind() == ErrorKind::FileTooLarge,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(command: &str) -> String {
        let paths = possible_paths(command.replace(' ', "\0").as_bytes());
        paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn values_and_lists_may_be_inputs_but_outputs_may_not() {
        assert_eq!(paths("./align --ref=g.fa -o old.bam --output=x a,b"), "g.fa a,b a b");
        assert_eq!(paths("picard I=in.bam"), "I=in.bam in.bam");
        assert_eq!(paths("/bin/rm old.bam"), "");
    }
}
