//! A simulated slurmctld, and the [`contracts`] that run against both it and the real one.

mod calls;
pub mod contracts;
mod controller;

pub use controller::{Controller, Job, Order, Site, Submission};
