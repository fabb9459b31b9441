//! Where each release of CPython keeps what a stack is read from, on 64-bit machines.
//!
//! The numbers are `offsetof` of the named field in that release's headers. Since 3.13 an interpreter publishes them
//! itself, and the numbers here say where in `_Py_DebugOffsets` to look.

use crate::code::memory::Fields;

pub const LAST_DEBUG_OFFSET: usize = 640;

#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub minor: u8,
    pub first_interpreter: usize,
    pub next_interpreter: usize,
    pub first_thread: usize,
    pub thread: Thread,
    pub frame: Frame,
    pub code: Code,
    pub text: Text,
}

#[derive(Clone, Copy, Default)]
pub struct Thread {
    pub next: usize,
    pub pthread: usize,
    pub tid: Option<usize>,
    pub frame: usize,
    /// In 3.11 and 3.12, `frame` leads to a `_PyCFrame` that has the frame at this offset.
    pub in_c_frame: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub previous: usize,
    pub code: usize,
    pub instruction: usize,
    pub locals: usize,
    pub owner: Option<usize>,
    /// Without the GIL, each thread runs its own copy of the bytecode: this, and `Code::copies`, say which.
    pub copy: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub struct Code {
    pub file: usize,
    pub name: usize,
    pub first_line: usize,
    pub lines: usize,
    pub local_names: usize,
    pub bytecode: usize,
    pub copies: usize,
}

/// Of `str` and `bytes` objects.
#[derive(Clone, Copy, Default)]
pub struct Text {
    pub length: usize,
    pub state: usize,
    pub kind_bit: u32,
    pub ascii: usize,
    pub compact: usize,
    pub bytes: usize,
}

impl Layout {
    pub fn built_in(minor: u8) -> Option<Self> {
        let thread = |pthread| Thread { next: 8, pthread, frame: 24, ..Thread::default() };
        let frame = |instruction| Frame { previous: 24, code: 32, instruction, ..Frame::default() };
        let code =
            |file, first_line, lines| Code { file, name: file + 8, first_line, lines, ..Code::default() };
        let (first_interpreter, first_thread, thread, frame, code) = match minor {
            6 => (0, 8, thread(152), frame(120), code(96, 36, 112)),
            7 => (24, 8, thread(176), frame(104), code(96, 36, 112)),
            8 | 9 => (32, 8, thread(176), frame(104), code(104, 40, 120)),
            10 => (32, 8, thread(176), frame(96), code(104, 40, 120)),
            11 => (
                40,
                16,
                Thread { tid: Some(160), frame: 56, in_c_frame: Some(8), ..thread(152) },
                Frame { previous: 48, ..frame(56) },
                Code { bytecode: 184, ..code(112, 72, 136) },
            ),
            12 => (
                40,
                72,
                Thread { tid: Some(144), frame: 56, in_c_frame: Some(0), ..thread(136) },
                Frame { previous: 8, code: 0, owner: Some(70), ..frame(56) },
                Code { bytecode: 192, ..code(112, 68, 136) },
            ),
            _ => return None,
        };
        let (locals, local_names) = match minor {
            6 => (376, 64),
            7 => (360, 64),
            8 | 9 => (360, 72),
            10 => (352, 72),
            _ => (72, 96),
        };
        let (frame, code) = (Frame { locals, ..frame }, Code { local_names, ..code });
        let (ascii, compact) = if minor < 12 { (48, 72) } else { (40, 56) };
        let text = Text { length: 16, state: 32, kind_bit: 2, ascii, compact, bytes: 32 };
        Some(Self { minor, first_interpreter, next_interpreter: 0, first_thread, thread, frame, code, text })
    }

    pub fn published(offsets: &Fields) -> Option<Self> {
        let (minor, is_free_threaded) = ((offsets.word(8) >> 16) as u8, offsets.word(16) != 0);
        let (thread, frame, code, bytes, text) = match minor {
            13 => (168, 232, 280, 528, 544),
            14 => (192, 256, 320, 608, 624),
            _ => return None,
        };
        // A wild number must not become the length of a read.
        let at = |position: usize| offsets.word(position).min(1 << 16) as usize;
        let has_copies = is_free_threaded && minor >= 14;
        (offsets.word(0).to_ne_bytes() == *b"xdebugpy").then(|| Self {
            minor,
            first_interpreter: at(40),
            next_interpreter: at(64),
            first_thread: at(72),
            thread: Thread {
                next: at(thread),
                frame: at(thread + 16),
                pthread: at(thread + 24),
                tid: Some(at(thread + 32)),
                in_c_frame: None,
            },
            frame: Frame {
                previous: at(frame),
                code: at(frame + 8),
                instruction: at(frame + 16),
                locals: at(frame + 24),
                owner: Some(at(frame + 32)),
                copy: has_copies.then(|| at(frame + 48)),
            },
            code: Code {
                file: at(code),
                name: at(code + 8),
                lines: at(code + 24),
                first_line: at(code + 32),
                local_names: at(code + 48),
                bytecode: at(code + 64),
                copies: at(code + 72),
            },
            text: Text {
                state: at(text),
                length: at(text + 8),
                kind_bit: if has_copies { 8 } else { 2 },
                ascii: at(text + 16),
                compact: at(text + 16) + 16,
                bytes: at(bytes),
            },
        })
    }
}
