//! Slurm's own commands and configuration.

pub mod command;
pub mod whereabouts;
