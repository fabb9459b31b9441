//! Who touched which addresses, and how much of that is still resident.

pub mod census;
pub mod claims;
pub mod ledger;
pub mod pagemap;
#[cfg(test)]
mod tests;
