//! Slurm's own commands, configuration and formats.

pub mod accounting;
pub mod command;
pub mod comment;
pub mod conf;
pub mod job_directories;
mod outcome;
pub mod plugstack;
pub mod site;

pub use outcome::{Failure, Outcome, Refusal};
