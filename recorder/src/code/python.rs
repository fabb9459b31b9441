//! Python stacks, read from outside with py-spy. The process is never stopped or attached to.

use memprofile_core::records::Frame;
use memprofile_core::text::{from_bytes, shorten};
use memprofile_core::units::Pid;
use memprofile_report::store::open_regular;
use py_spy::PythonSpy;
use py_spy::config::{Config, LockingStrategy};
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const MOST_FRAMES: usize = 24;
const LONGEST_TEXT: usize = 300;
const LARGEST_SOURCE: u64 = 4 << 20;

pub struct Interpreter {
    pid: Pid,
    spy: PythonSpy,
}

pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub is_running: bool,
}

/// Whether it is this user's, and has a Python in it.
pub fn is_python(pid: Pid) -> bool {
    let is_own = fs::metadata(format!("/proc/{pid}"))
        .is_ok_and(|about| about.uid() == rustix::process::geteuid().as_raw());
    let Some(maps) = fs::File::open(format!("/proc/{pid}/maps")).ok().filter(|_| is_own) else {
        return false;
    };
    BufReader::new(maps.take(1 << 20)).split(b'\n').map_while(Result::ok).any(|line| {
        let name = line.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        name.starts_with(b"python") || name.starts_with(b"libpython")
    })
}

impl Interpreter {
    /// The error is a line for the report.
    pub fn find(pid: Pid) -> Result<Self, String> {
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            full_filenames: true,
            collect_thread_names: false,
            ..Config::default()
        };
        if fs::File::open(format!("/proc/{pid}/mem"))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
        {
            return Err(
                match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default().trim() {
                    "" | "0" => {
                        "No Python stacks: this node does not let a user read their own processes' memory."
                            .into()
                    }
                    scope => format!(
                        "No Python stacks: Yama forbids reading them here (kernel.yama.ptrace_scope={scope})."
                    ),
                },
            );
        }
        match PythonSpy::new(pid.0, &config) {
            Ok(spy) => Ok(Self { pid, spy }),
            Err(error) => Err(format!(
                "No Python stacks for an interpreter that was not understood: {}",
                shorten(&error.to_string(), 120)
            )),
        }
    }

    /// Of the thread that is most likely to be allocating. numpy lets go of the GIL while it does.
    pub fn stack(&mut self) -> Option<Stack> {
        // A stack that changes while it is read can come out torn.
        let threads = self.spy.get_stack_traces().or_else(|_| self.spy.get_stack_traces()).ok()?;
        let thread = threads
            .into_iter()
            .filter(|thread| !thread.frames.is_empty())
            .max_by_key(|thread| (thread.active, thread.owns_gil))?;
        let frame = |frame: &py_spy::Frame| Frame {
            file: shorten(&frame.filename, LONGEST_TEXT),
            line: frame.line.max(0) as u32,
            function: shorten(&frame.name, LONGEST_TEXT),
            library: is_library(&frame.filename),
            source: None,
        };
        let mut frames: Vec<Frame> = thread.frames.iter().map(frame).collect();
        // However deep a library goes, the user's own frames are kept.
        let own = frames.iter().position(|frame| !frame.library).unwrap_or(0);
        frames.drain((MOST_FRAMES / 2).min(own)..own);
        frames.truncate(MOST_FRAMES);
        Some(Stack { frames, is_running: thread.active })
    }

    /// As the process sees the file, which in a container is not as we do.
    pub fn source_line(&self, frame: &Frame) -> Option<String> {
        let from = if Path::new(&frame.file).is_absolute() { "root" } else { "cwd" };
        let file = open_regular(Path::new(&format!("/proc/{}/{from}/{}", self.pid, frame.file))).ok()?;
        let line = BufReader::new(file.take(LARGEST_SOURCE))
            .split(b'\n')
            .nth(frame.line.checked_sub(1)? as usize)?
            .ok()?;
        Some(shorten(from_bytes(&line).trim(), LONGEST_TEXT))
    }
}

fn is_library(file: &str) -> bool {
    let is_built_in = file.starts_with('<') && !["<string>", "<stdin>"].contains(&file);
    is_built_in
        || ["/site-packages/", "/dist-packages/", "/lib/python", "/lib64/python"]
            .iter()
            .any(|part| file.contains(part))
}
