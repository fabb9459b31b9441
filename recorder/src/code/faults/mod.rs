//! Page faults, from the kernel's rings to the ranges of addresses that they stand for.

pub mod access;
pub mod record;
pub mod ring;
pub mod sweeps;
pub mod uncovered;
