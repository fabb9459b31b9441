//! Every decision about a step's start and end. What happened goes in with its time, and effects come out.
//!
//! [`Supervision`] is root's side, [`Step`] is the recorder's, and [`retry`] serves both it and the command. Nothing here
//! reads a clock, starts a thread or does I/O, so the simulator runs the same code as a node does.

mod effect;
mod machine;
pub mod retry;
mod step;
pub mod supervision;
mod timer;
mod wording;

pub use effect::{
    Answer, Disk, DiskCall, Effect, Listing, Node, NodeCall, Siblings, SlurmCall, Ticket, Verdict,
};
pub use machine::{Machine, World};
pub use step::{Event, Place, Step};
pub use supervision::Supervision;
pub use timer::Timer;
