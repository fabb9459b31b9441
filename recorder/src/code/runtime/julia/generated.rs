//! Follows the list of compiled code that Julia keeps for gdb.

use super::object;
use crate::code::memory::Memory;
use crate::code::module::{Binary, Function, Module, Source};
use crate::code::native::unwind::GeneratedCode;
use crate::code::origin::Origin;
use crate::code::stacks::{RawFrame, Stacks};
use std::collections::BTreeMap;
use std::sync::Arc;

/// In gdb's descriptor, and in each of its entries.
const FIRST_ENTRY: usize = 16;
const NEXT_ENTRY: usize = 0;
const OBJECT: usize = 16;
const OBJECT_LENGTH: usize = 24;

const MOST_PIECES: usize = 50_000;
const LARGEST_OBJECT: u64 = 4 << 20;

/// For the objects of one process that stacks have led into.
const ROOM_FOR_OBJECTS: usize = 16 << 20;

const UNNAMED: &str = "compiled Julia code";

pub struct Globals {
    /// Julia and LLVM each have a descriptor.
    pub lists: Vec<u64>,
    /// The file and the line of the statement that runs at the top level.
    pub statement: Option<(u64, u64)>,
}

struct Piece {
    end: u64,
    /// Where its object is, and how long.
    object: (u64, u64),
    module: Option<u32>,
}

pub struct Generated {
    origin: Arc<Origin>,
    memory: Option<Memory>,
    globals: Globals,
    /// The newest entry of each list that has been read.
    newest: BTreeMap<u64, u64>,
    /// By their first address.
    pieces: BTreeMap<u64, Piece>,
    entries_read: usize,
    object_bytes: usize,
}

impl Generated {
    pub fn new(origin: Arc<Origin>, memory: Option<Memory>, globals: Globals) -> Self {
        Self {
            origin,
            memory,
            globals,
            newest: BTreeMap::new(),
            pieces: BTreeMap::new(),
            entries_read: 0,
            object_bytes: 0,
        }
    }

    /// New entries go to the front of a list.
    fn read_new_entries(&mut self) -> Option<()> {
        let memory = self.memory.as_ref()?;
        for list in &self.globals.lists {
            let mut address = memory.word(*list, FIRST_ENTRY)?;
            let known = self.newest.insert(*list, address);
            while Some(address) != known && self.entries_read < MOST_PIECES {
                let Some(entry) = memory.fields(address, &[OBJECT_LENGTH]) else { break };
                let object = (entry.word(OBJECT), entry.word(OBJECT_LENGTH).min(LARGEST_OBJECT));
                for code in object::code_ranges(memory, object.0).unwrap_or_default() {
                    self.pieces.insert(code.start, Piece { end: code.end, object, module: None });
                }
                self.entries_read += 1;
                address = entry.word(NEXT_ENTRY);
            }
        }
        Some(())
    }

    fn module_at(&mut self, address: u64, stacks: &mut Stacks) -> Option<u32> {
        let (_, piece) =
            self.pieces.range_mut(..=address).next_back().filter(|(_, piece)| address < piece.end)?;
        if piece.module.is_none() && self.object_bytes < ROOM_FOR_OBJECTS {
            let bytes = self.memory.as_ref()?.bytes(piece.object.0, piece.object.1 as usize)?;
            self.object_bytes += bytes.len();
            let binary = Binary {
                path: UNNAMED.into(),
                is_program: false,
                version: Default::default(),
                object: Some(object::relocated(bytes)?),
            };
            piece.module = stacks.add_module(Module::Binary(Arc::new(binary)));
        }
        piece.module
    }
}

impl GeneratedCode for Generated {
    fn frame_at(&mut self, address: u64, stacks: &mut Stacks) -> Option<RawFrame> {
        let module = self
            .module_at(address, stacks)
            .or_else(|| self.read_new_entries().and_then(|()| self.module_at(address, stacks)));
        match module {
            Some(module) => Some(RawFrame { module, position: address }),
            None => {
                stacks.frame(Function { language: "julia", file: UNNAMED.into(), ..Function::default() }, 0)
            }
        }
    }

    fn outermost(&mut self, _: i32, stacks: &mut Stacks) -> Option<RawFrame> {
        let (memory, (file, line)) = self.memory.as_ref().zip(self.globals.statement)?;
        let file = memory.c_string(memory.word(file, 0)?, 300).filter(|file| file.ends_with(".jl"))?;
        let file = self.origin.directory.join(file).to_string_lossy().into_owned();
        stacks.frame(
            Function { language: "julia", file, source: Source::File(None), ..Function::default() },
            memory.word(line, 0)? as u32,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::memory::nonsense;

    #[test]
    fn memory_that_is_full_of_nonsense_still_gives_a_frame() {
        for seed in 0..60 {
            let globals = Globals { lists: vec![64, 128], statement: Some((256, 264)) };
            let (mut generated, mut stacks) =
                (Generated::new(Arc::default(), Some(nonsense(seed)), globals), Stacks::default());
            assert!(generated.frame_at(seed * 512, &mut stacks).is_some());
            generated.outermost(0, &mut stacks);
            let mut bytes = nonsense(seed).some_bytes(8, 4096);
            bytes[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
            assert!(object::relocated(bytes).is_none_or(|bytes| bytes.len() == 4096));
        }
    }
}
