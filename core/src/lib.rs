//! What slurmstepd loads. The [`sampler`] has the [`kernel`] read, and sends [`records`] to the recorder.

pub mod destination;
pub mod kernel;
pub mod records;
pub mod sampler;
pub mod settings;
pub mod step_info;
pub mod text;
pub mod units;
pub mod variable;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
