//! The scripts that a step's R processes run or name.

use super::script::{Names, Script};
use crate::code::origin::{self, Origin, Version};
use std::path::Path;

const MOST_SCRIPTS: usize = 64;

#[derive(Default)]
pub struct Scripts {
    pub all: Vec<Script>,
    versions: Vec<Option<Version>>,
}

/// Places in [`Scripts::all`], and among that script's functions.
pub type FunctionId = (usize, usize);

impl Scripts {
    /// With the scripts that it names.
    pub fn add_file(&mut self, file: &str, origin: &Origin) -> Option<usize> {
        let (path, opened) = (origin.directory.join(file), origin.open(Path::new(file))?);
        let (name, version) = (path.to_string_lossy().into_owned(), origin::version(&opened));
        let known = self
            .all
            .iter()
            .zip(&self.versions)
            .position(|(script, its)| script.file == name && *its == version);
        known.or_else(|| self.add(name, &origin::source_text(opened)?, version, origin))
    }

    pub fn add(
        &mut self,
        name: String,
        text: &str,
        version: Option<Version>,
        origin: &Origin,
    ) -> Option<usize> {
        let known = self.all.iter().position(|script| script.file == name && *script.text == *text);
        if known.is_some() || self.all.len() >= MOST_SCRIPTS {
            return known;
        }
        let script = Script::parse(name, text);
        let (place, mentions) = (self.all.len(), script.mentions.clone());
        self.all.push(script);
        self.versions.push(version);
        for file in &mentions {
            self.add_file(file, origin);
        }
        Some(place)
    }

    /// The only function whose body has these names. `own` is the process's own script, which decides among several.
    pub fn function(&self, names: &Names, own: Option<usize>) -> Option<FunctionId> {
        let all = self.all.iter().enumerate().flat_map(|(place, script)| {
            script
                .functions
                .iter()
                .enumerate()
                .filter(|(_, it)| it.names == *names)
                .map(move |(number, _)| (place, number))
        });
        only(all.clone()).or_else(|| only(all.filter(|(place, _)| Some(*place) == own)))
    }
}

/// `None` unless all are the same.
pub fn only<T: PartialEq>(mut all: impl Iterator<Item = T>) -> Option<T> {
    let first = all.next()?;
    all.all(|other| other == first).then_some(first)
}
