//! One file per subcommand.

pub mod export;
pub mod report;
pub mod usage;
