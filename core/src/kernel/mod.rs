//! Readers of the kernel's counters. They return data, and never sleep. Each probes for a file or a field, never for a kernel version.
//!
//! They run at every sample, so they parse by hand; the tests compare them with the `procfs` crate.

pub mod cgroup;
mod cgroup_version;
pub mod file;
pub mod gauges;
pub mod hierarchy;
pub mod kmsg;
pub mod memory_stat;
pub mod node;
pub mod process;
pub mod smaps;
pub mod usage;

#[cfg(test)]
mod fuzz;
