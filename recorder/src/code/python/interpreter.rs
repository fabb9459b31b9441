//! Finds CPython in a process, and reads the stack of one of its threads.

use super::layout::{LAST_DEBUG_OFFSET, Layout};
use super::line_table::LineTable;
use super::memory::{Fields, Memory};
use crate::code::clock::MILLISECOND;
use crate::code::naming::Origin;
use crate::code::native::binary::Binaries;
use crate::code::proc;
use crate::code::sites::{Function, Sites, Spot};
use crate::maps::Mapping;
use memprofile_core::text::shorten;
use memprofile_core::units::Pid;
use rustc_hash::FxHashMap;
use std::fs::File;

const MOST_THREADS: usize = 512;
const MOST_FRAMES: usize = 160;
const LONGEST_TEXT: usize = 300;
const LONGEST_LINE_TABLE: u64 = 1 << 20;
const MOST_CACHED_LINES: usize = 32_768;

/// A code object's address can be used again. That of a module's is, as soon as it has been imported.
const TRUST_IN_CODE: u64 = 50 * MILLISECOND;

/// Where glibc keeps a thread's id, from its `pthread_t`.
const TID_IN_PTHREAD: usize = if cfg!(target_arch = "aarch64") { 208 } else { 720 };

/// Frames of this owner and above are the interpreter's own, and run no Python.
const FIRST_INTERNAL_OWNER: u8 = 3;

/// Where an interpreter is in a process.
#[derive(Clone, Copy)]
pub struct Runtime {
    address: u64,
    minor: Option<u8>,
}

impl Runtime {
    pub fn find(
        mappings: &[Mapping],
        origin: &Origin,
        binaries: &mut Binaries,
        sites: &mut Sites,
    ) -> Option<Self> {
        let program = mappings.iter().find(|mapping| mapping.is_executable)?;
        let name = |mapping: &Mapping| Some(mapping.path.file_name()?.to_str()?.to_owned());
        let is_library = |mapping: &&Mapping| {
            mapping.is_executable && name(mapping).is_some_and(|name| name.starts_with("libpython"))
        };
        [program].into_iter().chain(mappings.iter().filter(is_library)).find_map(|mapping| {
            let binary = binaries.get(mapping, origin, sites)?;
            let address = binary.python?.wrapping_add(binary.bias(mapping)?);
            let named = || {
                name(mapping)?
                    .split_once("python3.")?
                    .1
                    .split(|c: char| !c.is_ascii_digit())
                    .next()?
                    .parse()
                    .ok()
            };
            Some(Self { address, minor: binary.python_minor.or_else(named) })
        })
    }
}

pub struct Interpreter {
    pid: Pid,
    memory: Memory,
    layout: Layout,
    runtime: u64,
    /// 3.6 names only the thread that holds the GIL, so its interpreter is remembered.
    known_interpreter: Option<u64>,
    /// By our id of a thread, its own, and the address at which its state was last found.
    threads: FxHashMap<i32, (i32, u64)>,
    codes: FxHashMap<u64, Code>,
    cached_lines: usize,
}

struct Code {
    /// Its fields, which tell it from another at the same address.
    signature: [u64; 4],
    trusted_until: u64,
    is_module: bool,
    /// Whether a thread that is in it only waits for work.
    is_waiting: bool,
    unit: u32,
    lines: LineTable,
}

impl Interpreter {
    /// `None` for a release that is not known.
    pub fn open(pid: Pid, memory: File, runtime: Runtime) -> Option<Self> {
        let memory = Memory(memory);
        let published = || Layout::published(&memory.fields(runtime.address, &[LAST_DEBUG_OFFSET])?);
        let layout = runtime.minor.and_then(Layout::built_in).or_else(published)?;
        let (threads, codes) = Default::default();
        Some(Self {
            pid,
            memory,
            layout,
            runtime: runtime.address,
            known_interpreter: None,
            threads,
            codes,
            cached_lines: 0,
        })
    }

    /// Innermost first; empty if no Python is running. A thread that is not Python's, such as one of OpenMP's, works for
    /// the one Python thread that is not waiting. `None` if there are several, or if the stack changed under us.
    pub fn stack(&mut self, tid: i32, now: u64, sites: &mut Sites) -> Option<Vec<Spot>> {
        if self.threads.len() > MOST_THREADS {
            self.threads.clear();
        }
        let pid = self.pid;
        let (inner, last) =
            *self.threads.entry(tid).or_insert_with(|| (proc::inner_tid(pid, tid).unwrap_or(tid), 0));
        if let Some(state) = self.state(last).filter(|state| self.is_of(state, inner)) {
            return Some(self.frames(&state, now, sites)?.0);
        }
        let states = self.states();
        if let Some((address, state)) = states.iter().find(|(_, state)| self.is_of(state, inner)) {
            self.threads.insert(tid, (inner, *address));
            return Some(self.frames(state, now, sites)?.0);
        }
        let mut stacks: Vec<_> =
            states.iter().filter_map(|(_, state)| self.frames(state, now, sites)).collect();
        stacks.retain(|(spots, _)| !spots.is_empty());
        if stacks.len() > 1 {
            stacks.retain(|(_, is_waiting)| !is_waiting);
            return stacks.pop().filter(|_| stacks.is_empty()).map(|(spots, _)| spots);
        }
        Some(stacks.pop().unwrap_or_default().0)
    }

    fn state(&self, address: u64) -> Option<Fields> {
        let thread = self.layout.thread;
        self.memory.fields(address, &[thread.next, thread.pthread, thread.frame, thread.tid.unwrap_or(0)])
    }

    /// Some releases leave a forked child with its parent's id, and the older ones have none.
    fn is_of(&self, state: &Fields, tid: i32) -> bool {
        let thread = self.layout.thread;
        thread.tid.is_some_and(|offset| state.int(offset) == tid)
            || self.memory.word(state.word(thread.pthread), TID_IN_PTHREAD).is_some_and(|id| id as i32 == tid)
    }

    fn states(&mut self) -> Vec<(u64, Fields)> {
        let (layout, mut states) = (self.layout, Vec::new());
        let mut interpreter = self.memory.word(self.runtime, layout.first_interpreter);
        if layout.minor == 6 {
            const INTERPRETER_IN_THREAD: usize = 16;
            interpreter =
                self.known_interpreter.or_else(|| self.memory.word(interpreter?, INTERPRETER_IN_THREAD));
            self.known_interpreter = interpreter;
        }
        for _ in 0..64 {
            let Some(current) = interpreter.filter(|address| *address != 0) else { break };
            let mut address = self.memory.word(current, layout.first_thread).unwrap_or(0);
            while let Some(state) = self.state(address).filter(|_| states.len() < MOST_THREADS) {
                let next = state.word(layout.thread.next);
                states.push((std::mem::replace(&mut address, next), state));
            }
            interpreter = self.memory.word(current, layout.next_interpreter);
        }
        states
    }

    /// Also says whether the thread is waiting.
    fn frames(&mut self, state: &Fields, now: u64, sites: &mut Sites) -> Option<(Vec<Spot>, bool)> {
        let Layout { thread, frame, .. } = self.layout;
        let mut address = state.word(thread.frame);
        if let Some(offset) = thread.in_c_frame {
            address = self.memory.word(address, offset)?;
        }
        let (mut spots, mut is_waiting) = (Vec::new(), None);
        let needed =
            [frame.previous, frame.code, frame.instruction, frame.owner.max(frame.copy).unwrap_or(0)];
        for _ in 0..MOST_FRAMES {
            if address == 0 {
                break;
            }
            let fields = self.memory.fields(address, &needed)?;
            address = fields.word(frame.previous);
            if frame.owner.is_some_and(|owner| fields.byte(owner) >= FIRST_INTERNAL_OWNER) {
                continue;
            }
            // The lowest bits are tags.
            let code_address = fields.word(frame.code) & !3;
            let offset = self.offset(&fields, code_address)?;
            let code = self.code(code_address, now, sites)?;
            is_waiting.get_or_insert(code.is_waiting);
            spots.push(Spot { unit: code.unit, position: code.lines.line(offset).into() });
        }
        Some((spots, is_waiting == Some(true)))
    }

    /// How many bytes into its bytecode a frame is.
    fn offset(&self, fields: &Fields, code_address: u64) -> Option<u32> {
        let Layout { minor, frame, code, .. } = self.layout;
        let bytecode = match frame.copy.map(|copy| fields.int(copy)) {
            _ if minor < 10 => return Some(fields.int(frame.instruction).max(0) as u32),
            _ if minor == 10 => return Some(fields.int(frame.instruction).max(0) as u32 * 2),
            Some(copy @ 1..) => {
                self.memory.word(self.memory.word(code_address, code.copies)?, 8 + 8 * copy as usize)?
            }
            _ => code_address.checked_add(code.bytecode as u64)?,
        };
        fields.word(frame.instruction).saturating_sub(bytecode).try_into().ok()
    }

    fn code(&mut self, address: u64, now: u64, sites: &mut Sites) -> Option<&Code> {
        if self.codes.get(&address).is_none_or(|code| code.is_module || now > code.trusted_until) {
            let code = self.layout.code;
            let fields = self.memory.fields(address, &[code.file, code.name, code.lines, code.first_line])?;
            let first_line = fields.int(code.first_line);
            let signature =
                [fields.word(code.file), fields.word(code.name), fields.word(code.lines), first_line as u64];
            if self.codes.get(&address).is_none_or(|code| code.signature != signature) {
                let fresh = self.read_code(signature, sites)?;
                self.cached_lines += fresh.lines.len() + 8;
                if self.cached_lines > MOST_CACHED_LINES {
                    (self.codes, self.cached_lines) = Default::default();
                }
                self.codes.insert(address, fresh);
            }
            self.codes.get_mut(&address)?.trusted_until = now + TRUST_IN_CODE;
        }
        self.codes.get(&address)
    }

    fn read_code(&self, signature: [u64; 4], sites: &mut Sites) -> Option<Code> {
        let [file, name, table, first_line] = signature;
        let function = Function { file: self.text(file)?, name: self.text(name)? };
        let length = self
            .memory
            .word(table, self.layout.text.length)
            .filter(|length| *length <= LONGEST_LINE_TABLE)?;
        let table = self.memory.bytes(table.checked_add(self.layout.text.bytes as u64)?, length as usize)?;
        let waiters = ["/threading.py", "/selectors.py", "/queue.py", "/futures/thread.py", "/connection.py"];
        Some(Code {
            signature,
            trusted_until: 0,
            is_module: function.name == "<module>",
            is_waiting: waiters.iter().any(|file| function.file.ends_with(file)),
            lines: LineTable::decode(self.layout.minor, first_line as i32, &table),
            unit: sites.add_function(function)?,
        })
    }

    fn text(&self, address: u64) -> Option<String> {
        let text = self.layout.text;
        let fields = self.memory.fields(address, &[text.length, text.state])?;
        let state = fields.int(text.state) >> text.kind_bit;
        let (width, is_compact, is_ascii) = ((state & 7) as usize, state & 8 != 0, state & 16 != 0);
        let length = usize::try_from(fields.word(text.length)).ok().filter(|length| *length <= 4096)?;
        if !is_compact || ![1, 2, 4].contains(&width) {
            return None;
        }
        let start = address.checked_add(if is_ascii { text.ascii } else { text.compact } as u64)?;
        let character = |bytes: &[u8]| {
            let number = bytes.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        let whole: String = self.memory.bytes(start, length * width)?.chunks(width).map(character).collect();
        Some(shorten(&whole, LONGEST_TEXT))
    }
}
