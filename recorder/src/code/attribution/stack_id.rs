//! A number for each distinct stack.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StackId(pub u32);

pub type ByStack = FxHashMap<StackId, u64>;

impl StackId {
    pub const UNKNOWN: Self = Self(u32::MAX);
    /// Unknown, unless polling is about to find a line that goes on with the same memory.
    pub const JUST_BEFORE: Self = Self(u32::MAX - 1);

    pub fn is_known(self) -> bool {
        self < Self::JUST_BEFORE
    }
}
