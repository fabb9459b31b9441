//! Which lines of the user's code took the memory.

pub mod process_details;
pub mod python;
