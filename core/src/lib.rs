//! The data's way: [`kernel`] readers feed the [`sampler`], whose [`records`] fold into a [`summary`].

pub mod briefing;
pub mod comment;
pub mod kernel;
pub mod place;
pub mod records;
pub mod sampler;
pub mod settings;
pub mod site_log;
pub mod summary;
pub mod text;
pub mod units;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
