//! Turns stacks into files, lines, functions and source text, on a thread of its own, because that can be slow or hang.

use super::clock::{self, MILLISECOND};
use super::native::debug_info::{Call, DebugInfo};
use super::own_code;
use super::pace::Allowance;
use super::sites::{Function, Site, Spot, Unit};
use memprofile_core::records::Frame;
use memprofile_core::text::{from_bytes, shorten};
use memprofile_core::units::Pid;
use memprofile_report::store::open_regular;
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const LONGEST_TEXT: usize = 300;
const LARGEST_SOURCE: u64 = 4 << 20;
const MOST_FRAMES: usize = 100_000;
const ROOM_FOR_DEBUG_INFO: usize = 32 << 20;
const MOST_OPEN_BINARIES: usize = 16;

/// An open file keeps a folder on NFS from being removed.
const KEEP_FILES_OPEN: Duration = Duration::from_millis(300);

/// A process, as far as naming its stacks needs it.
pub struct Origin {
    pub pid: Pid,
    pub name: Arc<str>,
    program: PathBuf,
    directory: PathBuf,
    /// Whether its paths mean the same to us, and so can be opened after it has gone.
    shares_our_root: bool,
    /// The text after `python -c`.
    inline_program: Option<Vec<u8>>,
}

impl Origin {
    pub fn of(pid: Pid, name: &str) -> Self {
        let link = |name| fs::read_link(format!("/proc/{pid}/{name}")).unwrap_or_default();
        let identity = |path: String| fs::metadata(path).ok().map(|about| (about.dev(), about.ino()));
        let is_ours =
            |name| identity(format!("/proc/{pid}/{name}")) == identity(format!("/proc/thread-self/{name}"));
        let mut command = Vec::new();
        let _ = File::open(format!("/proc/{pid}/cmdline"))
            .map(|file| file.take(16 << 10).read_to_end(&mut command));
        let mut words = command.split(|byte| *byte == 0);
        Self {
            pid,
            name: name.into(),
            program: link("exe"),
            directory: link("cwd"),
            shares_our_root: is_ours("ns/mnt") && is_ours("root"),
            inline_program: words.find(|word| *word == b"-c").and_then(|_| words.next()).map(Into::into),
        }
    }

    pub fn is_program(&self, path: &Path) -> bool {
        self.program == path
    }

    pub fn program(&self) -> Option<File> {
        open_regular(Path::new(&format!("/proc/{}/exe", self.pid))).ok()
    }

    /// As the process sees the file, which in a container is not as we do.
    pub fn open(&self, path: &Path) -> Option<File> {
        let path = self.directory.join(path);
        let root = if self.shares_our_root { "/".into() } else { format!("/proc/{}/root", self.pid) };
        open_regular(&Path::new(&root).join(path.strip_prefix("/").ok()?)).ok()
    }

    fn source_line(&self, file: &str, line: u32) -> Option<String> {
        let text: Box<dyn BufRead> = match file {
            "<string>" => Box::new(self.inline_program.as_deref()?),
            _ => Box::new(BufReader::new(self.open(Path::new(file))?.take(LARGEST_SOURCE))),
        };
        let line = text.split(b'\n').nth(line.checked_sub(1)? as usize)?.ok()?;
        Some(shorten(from_bytes(&line).trim(), LONGEST_TEXT))
    }
}

#[derive(Default)]
pub struct Names {
    pub frames: Vec<NamedFrame>,
    /// The process's name, and indices into `frames` with the innermost first.
    pub stacks: FxHashMap<Site, (Arc<str>, Box<[u32]>)>,
}

pub struct NamedFrame {
    pub frame: Frame,
    pub language: &'static str,
}

#[derive(Clone, Default)]
pub struct SharedNames {
    names: Arc<Mutex<Names>>,
    waiters: Arc<AtomicUsize>,
}

impl SharedNames {
    pub fn lock(&self) -> MutexGuard<'_, Names> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

enum Task {
    Name(Site, Arc<Origin>, Vec<(Spot, Unit)>),
    Confirm(Box<dyn FnOnce() + Send>),
}

pub struct Namer {
    tasks: Sender<Task>,
    shared: SharedNames,
}

impl Namer {
    pub fn start(shared: SharedNames) -> Self {
        let (tasks, queue) = mpsc::channel();
        let worker = shared.clone();
        // Without a thread the queue closes, and nothing is attributed.
        let _ =
            std::thread::Builder::new().stack_size(8 << 20).spawn(move || Naming::new(worker).run(&queue));
        Self { tasks, shared }
    }

    pub fn name(&self, site: Site, origin: Arc<Origin>, spots: Vec<(Spot, Unit)>) {
        let _ = self.tasks.send(Task::Name(site, origin, spots));
    }

    /// Names what is left without regard to its share of a core, and then calls `done`.
    pub fn hurry(&self, done: impl FnOnce() + Send + 'static) {
        self.shared.waiters.fetch_add(1, Ordering::Relaxed);
        let _ = self.tasks.send(Task::Confirm(Box::new(done)));
    }
}

struct Naming {
    shared: SharedNames,
    /// A spot has several frames where calls were inlined.
    spots: FxHashMap<Spot, Vec<u32>>,
    frames: FxHashMap<(String, u32, String), u32>,
    binaries: FxHashMap<u32, Option<DebugInfo>>,
}

impl Naming {
    fn new(shared: SharedNames) -> Self {
        let (spots, frames, binaries) = Default::default();
        Self { shared, spots, frames, binaries }
    }

    fn run(mut self, queue: &Receiver<Task>) {
        let mut allowance = Allowance::for_naming(clock::now());
        loop {
            let patience = if self.binaries.is_empty() { Duration::MAX } else { KEEP_FILES_OPEN };
            let start = clock::spent();
            match queue.recv_timeout(patience) {
                Ok(Task::Name(site, origin, spots)) => {
                    let frames =
                        spots.iter().flat_map(|(spot, unit)| self.frames_of(*spot, unit, &origin)).collect();
                    self.shared.lock().stacks.insert(site, (origin.name.clone(), frames));
                }
                Ok(Task::Confirm(done)) => {
                    self.shared.waiters.fetch_sub(1, Ordering::Relaxed);
                    done();
                }
                Err(RecvTimeoutError::Timeout) => self.binaries.clear(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
            allowance.spend(clock::now(), clock::spent() - start);
            while allowance.is_spent() && self.shared.waiters.load(Ordering::Relaxed) == 0 {
                std::thread::sleep(Duration::from_nanos(50 * MILLISECOND));
                allowance.spend(clock::now(), 0);
            }
        }
    }

    fn frames_of(&mut self, spot: Spot, unit: &Unit, origin: &Origin) -> Vec<u32> {
        if !self.spots.contains_key(&spot) {
            let frames = match unit {
                Unit::Python(function) => vec![python_frame(function, spot.position as u32)],
                Unit::Native(binary) => {
                    let path = from_bytes(binary.path.as_os_str().as_encoded_bytes());
                    let is_library = own_code::is_library_binary(&path, binary.is_program);
                    let open = || DebugInfo::open(binary, origin, !is_library);
                    let calls = catch_unwind(AssertUnwindSafe(|| self.calls(spot, open))).ok().flatten();
                    let calls = calls.unwrap_or_else(|| vec![Call { function: None, place: None }]);
                    calls.into_iter().map(|call| native_frame(call, &path, is_library)).collect()
                }
            };
            let indices = frames.into_iter().filter_map(|frame| self.index_of(frame, origin)).collect();
            self.spots.insert(spot, indices);
        }
        self.spots[&spot].clone()
    }

    fn calls(&mut self, spot: Spot, open: impl FnOnce() -> Option<DebugInfo>) -> Option<Vec<Call>> {
        let others = self.binaries.iter().filter(|(unit, _)| **unit != spot.unit);
        let bytes: usize = others.filter_map(|(_, info)| Some(info.as_ref()?.bytes())).sum();
        if bytes > ROOM_FOR_DEBUG_INFO || self.binaries.len() > MOST_OPEN_BINARIES {
            self.binaries.retain(|unit, _| *unit == spot.unit);
        }
        Some(self.binaries.entry(spot.unit).or_insert_with(open).as_mut()?.calls(spot.position))
    }

    fn index_of(&mut self, mut named: NamedFrame, origin: &Origin) -> Option<u32> {
        let frame = &mut named.frame;
        let key = (frame.file.clone(), frame.line, frame.function.clone());
        if !self.frames.contains_key(&key) && self.frames.len() < MOST_FRAMES {
            frame.source = (!frame.library).then(|| origin.source_line(&frame.file, frame.line)).flatten();
            self.frames.insert(key.clone(), self.frames.len() as u32);
            self.shared.lock().frames.push(named);
        }
        self.frames.get(&key).copied()
    }
}

fn python_frame(function: &Function, line: u32) -> NamedFrame {
    // Dataclasses and named tuples make their methods from a string.
    let is_generated = function.file == "<string>" && function.name.starts_with("__");
    let library = is_generated || own_code::is_python_library(&function.file);
    let frame =
        Frame { file: function.file.clone(), line, function: function.name.clone(), library, source: None };
    NamedFrame { frame, language: "python" }
}

/// Without a line, its file is the binary.
fn native_frame(call: Call, binary: &str, is_in_library: bool) -> NamedFrame {
    let function = shorten(&call.function.unwrap_or_default(), 160);
    let (language, library, file, line) = match &call.place {
        Some((file, line)) => {
            (own_code::language(file, &function), own_code::is_library_source(file), &**file, *line)
        }
        None => ("native", own_code::is_library_function(&function), binary, 0),
    };
    let (file, library) = (shorten(file, LONGEST_TEXT), library || is_in_library);
    NamedFrame { frame: Frame { file, line, function, library, source: None }, language }
}
