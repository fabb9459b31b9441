//! Slurm's own commands and configuration.

pub mod accounting;
pub mod command;
pub mod conf;
pub mod job_directories;
pub mod plugstack;
pub mod site;
