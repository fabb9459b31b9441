//! Measures one step on one node. It only reads kernel counters, so it is fit to run as root.

pub mod budget;
mod claims;
mod departures;
pub mod estimator;
mod history;
mod kills;
mod members;
mod message;
mod meter;
mod outbox;
pub mod pace;
mod processes;
mod reserve;
mod rest;
mod step;
mod thread;
mod tracked;

pub use message::{Growth, Message, Signal};
pub use thread::{Baseline, Host, Loss, Sampling, Subject};
