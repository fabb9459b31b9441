//! Page faults, from the kernel's rings to the ranges of addresses that they stand for.

pub mod access;
pub mod newcomers;
pub mod record;
pub mod ring;
pub mod uncovered;
