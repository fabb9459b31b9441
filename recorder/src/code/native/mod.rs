//! Compiled code: from registers and a piece of stack to addresses, and from those to functions and lines.
//!
//! Files are read and never mapped, because a mapped file that is truncated would end the process with SIGBUS.

pub mod binary;
pub mod debug_info;
mod file_reader;
pub mod symbols;
pub mod unwind;
