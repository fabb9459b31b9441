//! Readers of the kernel's counters. Each probes for a file or a field, never for a kernel version.
//!
//! They run at every sample, so they parse by hand; the tests compare them with the `procfs` crate.

pub mod cgroup;
mod file;
pub mod headroom;
pub mod hierarchy;
pub mod kmsg;
pub mod memory_stat;
pub mod node;
pub mod process;
pub mod usage;

#[cfg(test)]
mod fuzz;
