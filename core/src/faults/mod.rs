//! Opening the kernel's reports of page faults, and passing them from root to the recorder. Nothing here reads them.

pub mod events;
pub mod link;
