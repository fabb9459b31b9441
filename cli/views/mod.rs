//! Reports as people and programs read them.

pub mod csv;
pub mod env;
pub mod html;
pub mod terminal;
