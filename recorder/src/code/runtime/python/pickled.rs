//! Functions that cloudpickle has sent to a worker. Since 3.1.3 they keep their line numbers, but not their file's name.

use crate::code::origin::{self, Origin};
use memprofile_core::kernel::process::Stat;
use memprofile_core::units::Pid;
use std::sync::Arc;

pub const FILE: &str = "<dynamic-code>";

const MOST_GENERATIONS: usize = 4;
const MOST_SCRIPTS: usize = 4;

pub struct Script {
    pub path: String,
    pub text: Arc<str>,
}

/// Those that a worker and the processes above it were started with.
#[derive(Default)]
pub struct Scripts(Option<Vec<Script>>);

impl Scripts {
    pub fn defining(&mut self, name: &str, first_line: usize, origin: &Origin) -> Option<&Script> {
        let scripts = self.0.get_or_insert_with(|| read_scripts(origin));
        scripts.iter().find(|script| defines(&script.text, name, first_line))
    }
}

fn read_scripts(origin: &Origin) -> Vec<Script> {
    let parent_of = |pid: &Pid| Some(Stat::read(*pid)?.parent);
    let mut scripts = Vec::new();
    for pid in std::iter::successors(Some(origin.pid), parent_of).take(MOST_GENERATIONS) {
        for path in origin::files_named_by(pid, ".py").into_iter().take(MOST_SCRIPTS - scripts.len()) {
            if let Some(text) = origin.open(&path).and_then(origin::source_text) {
                scripts.push(Script { path: path.to_string_lossy().into_owned(), text: text.into() });
            }
        }
    }
    scripts
}

/// A function's first line is that of its first decorator.
fn defines(text: &str, name: &str, first_line: usize) -> bool {
    let mut lines = text.lines().skip(first_line.saturating_sub(1)).map(str::trim_start);
    let Some(line) = lines.find(|line| !line.starts_with('@')) else { return false };
    match name {
        "<lambda>" => line.contains("lambda"),
        "<listcomp>" | "<dictcomp>" | "<setcomp>" | "<genexpr>" => line.contains(" for "),
        _ => line.trim_start_matches("async ").starts_with(&format!("def {name}(")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_a_functions_only_if_it_defines_it_on_that_line() {
        let text = "import dask\n@dask.delayed\ndef fit(x):\n    return [x for _ in x]\nrun(lambda: 1)";
        for (name, line) in [("fit", 2), ("<listcomp>", 4), ("<lambda>", 5)] {
            assert!(defines(text, name, line), "{name}");
        }
        for (name, line) in [("fit", 1), ("fi", 2), ("<lambda>", 4), ("fit", 99)] {
            assert!(!defines(text, name, line), "{name}");
        }
    }
}
