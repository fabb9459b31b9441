//! Python's stacks, read from outside through a descriptor. The process is never stopped or attached to.

pub mod interpreter;
pub mod join;
mod layout;
mod line_table;
mod memory;
pub mod polling;
