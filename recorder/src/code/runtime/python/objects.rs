//! Python's strings, numbers and local variables, as another process holds them.

use super::layout::Layout;
use crate::code::memory::Memory;

const MOST_LOCALS: u64 = 64;

#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub memory: &'a Memory,
    pub layout: &'a Layout,
}

impl Objects<'_> {
    pub fn text(self, address: u64, longest: usize) -> Option<String> {
        let text = self.layout.text;
        let fields = self.memory.fields(address, &[text.length, text.state])?;
        let state = fields.int(text.state) >> text.kind_bit;
        let (width, is_compact, is_ascii) = ((state & 7) as usize, state & 8 != 0, state & 16 != 0);
        let length = usize::try_from(fields.word(text.length)).ok().filter(|length| *length <= longest)?;
        if !is_compact || ![1, 2, 4].contains(&width) {
            return None;
        }
        let start = address.checked_add(if is_ascii { text.ascii } else { text.compact } as u64)?;
        let character = |bytes: &[u8]| {
            let number = bytes.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(self.memory.bytes(start, length * width)?.chunks(width).map(character).collect())
    }

    /// Of an `int` below 2³⁰.
    pub fn small_number(self, address: u64) -> Option<u32> {
        let fields = self.memory.fields(address, &[self.layout.text.length + 8])?;
        let has_one_digit =
            fields.word(self.layout.text.length) & !4 == if self.layout.minor < 12 { 1 } else { 8 };
        has_one_digit.then(|| fields.int(self.layout.text.length + 8) as u32)
    }

    /// The object in a frame's variable. One that inner functions share is a cell, and the second address is its content.
    pub fn local(self, frame: u64, code: u64, name: &str) -> Option<[u64; 2]> {
        let header = self.layout.text.length;
        let names = self.memory.word(code, self.layout.code.local_names)?;
        let first = header + if self.layout.minor < 14 { 8 } else { 16 };
        let is_named = |place: &u64| {
            let name_there =
                self.memory.word(names, first + 8 * *place as usize).and_then(|it| self.text(it, 64));
            name_there.as_deref() == Some(name)
        };
        let place = (0..self.memory.word(names, header)?.min(MOST_LOCALS)).find(is_named)?;
        // The lowest bits are tags.
        let object = self.memory.word(frame, self.layout.frame.locals + 8 * place as usize)? & !3;
        Some([object, self.memory.word(object, header).unwrap_or(0)])
    }
}
