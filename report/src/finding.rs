//! What a diagnosis is made of. The rules are in [`crate::diagnosis`].

use memprofile_core::words;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Finding {
    pub kind: Kind,
    /// What was seen, in figures.
    pub text: String,
    /// One thing to do.
    pub advice: String,
}

words! {
    /// Later releases may add kinds.
    pub enum Kind {
        JavaHeap,
        AddressSpaceLimit,
        AllocationRefused,
        TmpfsFull,
        ToolSetting,
        Leak,
        OtherGrower,
        CopyOnWrite,
        ParallelWorkers,
        LeftBehind,
        Throttled,
        ShortOfCache,
        UnusedNodes,
        HiddenKill,
        LazilyFreed,
    }
}

impl Kind {
    /// As in the JSON.
    pub fn word(self) -> String {
        serde_json::to_value(self).ok().and_then(|word| Some(word.as_str()?.to_owned())).unwrap_or_default()
    }

    pub fn from_word(word: &str) -> Option<Self> {
        serde_json::from_value(word.into()).ok()
    }
}
