//! What one check found.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grade {
    Good,
    /// It works, with less than it could.
    Limited,
    Broken,
}

pub struct Finding {
    pub grade: Grade,
    pub text: String,
    pub fix: String,
}

pub fn good(text: impl Into<String>) -> Finding {
    Finding { grade: Grade::Good, text: text.into(), fix: String::new() }
}

pub fn limited(text: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { grade: Grade::Limited, text: text.into(), fix: fix.into() }
}

pub fn broken(text: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { grade: Grade::Broken, ..limited(text, fix) }
}
