//! Lets gimli read a file of any size through a small cache, and makes it give up on one that asks too much.

use gimli::{Error, NativeEndian, ReaderOffsetId, Result};
use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

const BLOCK: usize = 16 << 10;
const BLOCKS: usize = 128;
const LONGEST_TEXT: usize = 64 << 10;

/// The parser recurses as deeply as the file nests, and only a failed read can stop it.
pub const DEEPEST_STACK: usize = 1 << 20;

/// How much more may be read. What the parser builds grows with that.
#[derive(Debug)]
pub struct Ration {
    bytes: Cell<usize>,
    stack_top: usize,
}

impl Ration {
    pub fn new(bytes: usize) -> Rc<Self> {
        Rc::new(Self { bytes: Cell::new(bytes), stack_top: stack_position() })
    }

    pub fn left(&self) -> usize {
        self.bytes.get()
    }

    pub fn refill(&self, bytes: usize) {
        self.bytes.set(bytes);
    }

    fn take(&self, bytes: usize) -> Result<()> {
        let left = self
            .left()
            .checked_sub(bytes)
            .filter(|_| self.stack_top.abs_diff(stack_position()) < DEEPEST_STACK);
        left.map(|left| self.bytes.set(left)).ok_or(Error::Io)
    }
}

fn stack_position() -> usize {
    let marker = 0u8;
    (&raw const marker).addr()
}

#[derive(Debug)]
enum Source {
    File(File, RefCell<Vec<(usize, Vec<u8>)>>),
    Memory(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct FileReader {
    shared: Rc<(Source, Rc<Ration>)>,
    start: usize,
    end: usize,
}

impl FileReader {
    pub fn of_file(file: File, ration: Rc<Ration>) -> Self {
        // Reading ahead would bring in most of a large file, for a few bytes of each unit.
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random);
        let end = file.metadata().map_or(0, |about| about.len() as usize);
        let source = Source::File(file, RefCell::new(vec![(usize::MAX, Vec::new()); BLOCKS]));
        Self { shared: Rc::new((source, ration)), start: 0, end }
    }

    pub fn of_bytes(bytes: Vec<u8>, ration: Rc<Ration>) -> Self {
        Self { end: bytes.len(), shared: Rc::new((Source::Memory(bytes), ration)), start: 0 }
    }

    pub fn part(&self, start: u64, length: u64) -> Option<Self> {
        let start = self.start.checked_add(start as usize)?;
        let end = start.checked_add(length as usize).filter(|end| *end <= self.end)?;
        Some(Self { shared: self.shared.clone(), start, end })
    }

    /// Shows at least one byte, from the position on.
    fn peek<T>(&self, position: usize, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let show =
            |bytes: Option<&[u8]>| match bytes.map(|bytes| &bytes[..bytes.len().min(self.end - position)]) {
                None | Some([]) => Err(Error::UnexpectedEof(ReaderOffsetId(position as u64))),
                Some(bytes) => Ok(look(bytes)),
            };
        match &self.shared.0 {
            Source::Memory(bytes) => show(bytes.get(position..)),
            Source::File(file, blocks) => {
                let (number, bytes) = &mut blocks.borrow_mut()[position / BLOCK % BLOCKS];
                if *number != position / BLOCK {
                    *number = position / BLOCK;
                    bytes.resize(BLOCK, 0);
                    let length = file.read_at(bytes, (*number * BLOCK) as u64).unwrap_or(0);
                    bytes.truncate(length);
                }
                show(bytes.get(position % BLOCK..))
            }
        }
    }

    fn check(&self, length: usize) -> Result<()> {
        let is_there = length <= self.end - self.start;
        if is_there { Ok(()) } else { Err(Error::UnexpectedEof(ReaderOffsetId(self.start as u64))) }
    }
}

impl gimli::Reader for FileReader {
    type Endian = NativeEndian;
    type Offset = usize;

    fn endian(&self) -> NativeEndian {
        NativeEndian::default()
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.end = self.start;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.check(length).map(|()| self.end = self.start + length)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start.wrapping_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        (id.0 as usize).checked_sub(self.start).filter(|offset| *offset <= self.len())
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut offset = 0;
        while offset < LONGEST_TEXT {
            match self
                .peek(self.start + offset, |bytes| bytes.iter().position(|b| *b == byte).ok_or(bytes.len()))?
            {
                Ok(position) => {
                    return self.shared.1.take(1 + (offset + position) / 16).map(|()| offset + position);
                }
                Err(seen) => offset += seen,
            }
        }
        Err(Error::Io)
    }

    fn skip(&mut self, length: usize) -> Result<()> {
        self.check(length).map(|()| self.start += length)
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        let start = self.start;
        self.skip(length).map(|()| Self { shared: self.shared.clone(), start, end: self.start })
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len().min(LONGEST_TEXT)];
        self.clone().read_slice(&mut bytes).map(|()| bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        self.to_string_lossy()
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    fn read_slice(&mut self, mut into: &mut [u8]) -> Result<()> {
        self.check(into.len()).and_then(|()| self.shared.1.take(into.len()))?;
        while !into.is_empty() {
            let length = self.peek(self.start, |bytes| {
                let length = bytes.len().min(into.len());
                into[..length].copy_from_slice(&bytes[..length]);
                length
            })?;
            self.start += length;
            into = &mut into[length..];
        }
        Ok(())
    }
}
