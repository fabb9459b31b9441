//! R's objects, as another process holds them. Their layout has been the same since R 3.5.

use super::script::{Names, is_name};
use crate::code::memory::Memory;
use memprofile_core::text::from_bytes;
use rustc_hash::FxHashMap;

pub const SYMBOL: u8 = 1;
pub const PAIRLIST: u8 = 2;
pub const CLOSURE: u8 = 3;
pub const ENVIRONMENT: u8 = 4;
const PROMISE: u8 = 5;
pub const CALL: u8 = 6;
const CHARACTERS: u8 = 9;
const INTEGER: u8 = 13;
const STRINGS: u8 = 16;
const BYTECODE: u8 = 21;

/// Where a vector's elements begin.
const DATA: usize = 48;

const LONGEST_TEXT: u64 = 1024;
const MOST_NODES: usize = 4000;
const MOST_VARIABLES: usize = 100;
const MOST_SYMBOLS: usize = 20_000;

/// Any object that is no vector has three pointers. They are named as in a list.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    pub kind: u8,
    /// In a variable of byte-compiled code, the kind of a value that stands in `head` itself.
    inline_kind: u8,
    pub attributes: u64,
    pub head: u64,
    pub tail: u64,
    pub tag: u64,
}

pub struct Objects {
    pub memory: Memory,
    /// R never frees a symbol.
    symbols: FxHashMap<u64, String>,
}

impl Objects {
    pub fn new(memory: Memory) -> Self {
        Self { memory, symbols: FxHashMap::default() }
    }

    pub fn node(&self, address: u64) -> Option<Node> {
        let fields = self.memory.fields(address, &[48])?;
        let (kind, inline_kind) = (fields.byte(0) & 31, (fields.word(0) >> 48) as u8);
        Some(Node {
            kind,
            inline_kind,
            attributes: fields.word(8),
            head: fields.word(32),
            tail: fields.word(40),
            tag: fields.word(48),
        })
    }

    /// `None` for any other object.
    pub fn symbol(&mut self, address: u64) -> Option<String> {
        if !self.symbols.contains_key(&address) && self.symbols.len() < MOST_SYMBOLS {
            let name = self.characters(self.node(address).filter(|node| node.kind == SYMBOL)?.head)?;
            self.symbols.insert(address, name);
        }
        self.symbols.get(&address).cloned()
    }

    fn characters(&self, address: u64) -> Option<String> {
        let length =
            self.node(address).filter(|node| node.kind == CHARACTERS && node.head <= LONGEST_TEXT)?.head;
        Some(from_bytes(&self.memory.bytes(address.checked_add(DATA as u64)?, length as usize)?))
    }

    /// The first of a character vector, which may be the value of a promise.
    pub fn string(&self, address: u64) -> Option<String> {
        let node = self.node(address)?;
        let vector = if node.kind == PROMISE { node.head } else { address };
        self.node(vector).filter(|node| node.kind == STRINGS)?;
        self.characters(self.memory.word(vector, DATA)?)
    }

    /// A variable of a function's call.
    pub fn variable(&mut self, environment: u64, name: &str) -> Option<Node> {
        let mut next = self.node(environment)?.head;
        for _ in 0..MOST_VARIABLES {
            let binding = self.node(next).filter(|node| node.kind == PAIRLIST)?;
            if self.symbol(binding.tag).as_deref() == Some(name) {
                return Some(binding);
            }
            next = binding.tail;
        }
        None
    }

    pub fn integer_in(&self, binding: Node) -> Option<u32> {
        if binding.inline_kind == INTEGER {
            return Some(binding.head as u32);
        }
        self.node(binding.head).filter(|node| node.kind == INTEGER).map(|node| node.tag as u32)
    }

    /// Byte code keeps the expression that it was made from as its first constant.
    pub fn expression_of(&self, body: u64) -> Option<u64> {
        let node = self.node(body)?;
        if node.kind == BYTECODE { self.memory.word(node.tail, DATA) } else { Some(body) }
    }

    /// `None` for an expression that is too large, or torn.
    pub fn names_in(&mut self, expression: u64) -> Option<Names> {
        let (mut names, mut waiting) = (Names::new(), vec![expression]);
        for _ in 0..MOST_NODES {
            let Some(address) = waiting.pop() else { return Some(names) };
            if let Some(name) = self.symbol(address) {
                names.extend(Some(name).filter(|name| is_name(name)));
            } else if let Node { kind: CALL | PAIRLIST, head, tail, .. } = self.node(address)? {
                waiting.extend([head, tail]);
            }
        }
        None
    }

    /// `f` for `f(x)` and `pkg::f(x)`.
    pub fn name_of_callee(&mut self, call: Node) -> Option<String> {
        self.symbol(call.head).or_else(|| {
            let access = self.node(call.head).filter(|node| node.kind == CALL)?;
            let last = self.node(self.node(access.tail)?.tail).filter(|node| node.kind == PAIRLIST)?;
            self.symbol(last.head)
        })
    }
}
