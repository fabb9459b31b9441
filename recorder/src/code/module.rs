//! What a frame can be in: a function of an interpreted language, or a binary.

use super::origin::{self, Origin, Version};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone)]
pub enum Module {
    Function(Arc<Function>),
    Binary(Arc<Binary>),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// As in the report.
    pub language: &'static str,
    pub file: String,
    pub name: String,
    /// Where the runtime knows it, and the file's path does not show it.
    pub package: Option<String>,
    pub cell: Option<u32>,
    pub source: Source,
}

/// Where the text of a function's lines is.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Nowhere,
    /// A file that is rewritten makes other functions.
    File(Option<Version>),
    Text(Arc<str>),
}

/// A whole script would take long to hash for each frame.
impl std::hash::Hash for Source {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        if let Self::Text(text) = self {
            text.len().hash(state);
        }
    }
}

/// A file as some process saw it, or code that was generated at run time.
pub struct Binary {
    pub path: PathBuf,
    pub is_program: bool,
    pub version: Version,
    /// The ELF object that describes generated code.
    pub object: Option<Vec<u8>>,
}

impl Binary {
    pub fn open(&self, origin: &Origin) -> Option<File> {
        let Some(object) = &self.object else {
            return open(&self.path, self.is_program, origin)
                .filter(|file| origin::version(file) == Some(self.version));
        };
        let mut file =
            File::from(rustix::fs::memfd_create("generated", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
        file.write_all(object).ok().map(|()| file)
    }
}

pub fn open(path: &Path, is_program: bool, origin: &Origin) -> Option<File> {
    // This finds a program even if it has been deleted or rebuilt.
    is_program.then(|| origin.program()).flatten().or_else(|| origin.open(path))
}
