//! A notebook's cells. ipykernel names each after a hash of its text, in a file that it never writes.

use crate::code::origin::{self, Origin};
use memprofile_core::kernel::process::Stat;
use rustc_hash::FxHashMap;
use serde_json::Value;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const SEED: u32 = 0xC70F_6907;
const MOST_NOTEBOOKS: usize = 12;
const LARGEST_NOTEBOOK: u64 = 16 << 20;

#[derive(Clone)]
pub struct Cell {
    /// Its place among the notebook's cells of code, or else the number that the kernel gave its run.
    pub number: Option<u32>,
    pub text: Arc<str>,
    pub notebook: Option<String>,
}

#[derive(Default)]
pub struct Cells {
    by_hash: FxHashMap<u32, Cell>,
    has_read_notebooks: bool,
}

/// The hash in a name such as `/tmp/ipykernel_7/1423372610.py`.
pub fn hash_in(file: &str) -> Option<u32> {
    let (folder, name) = file.rsplit_once('/')?;
    name.strip_suffix(".py").filter(|_| folder.contains("ipykernel_"))?.parse().ok()
}

fn hash_of(text: &str) -> u32 {
    murmur2::murmur2(text.as_bytes(), SEED)
}

impl Cells {
    pub fn get(&mut self, hash: u32, origin: &Origin) -> Option<Cell> {
        if !std::mem::replace(&mut self.has_read_notebooks, true) {
            notebooks(origin).iter().take(MOST_NOTEBOOKS).for_each(|path| _ = self.read(path, origin));
        }
        self.by_hash.get(&hash).cloned()
    }

    /// The cell that the kernel runs now, which may never have been saved.
    pub fn add_running(&mut self, text: &str, number: Option<u32>) {
        self.by_hash.entry(hash_of(text)).or_insert_with(|| Cell {
            number,
            text: text.into(),
            notebook: None,
        });
    }

    fn read(&mut self, path: &Path, origin: &Origin) -> Option<()> {
        #[derive(serde::Deserialize)]
        struct Notebook {
            cells: Vec<Stored>,
        }
        #[derive(serde::Deserialize)]
        struct Stored {
            cell_type: String,
            source: Value,
        }
        let notebook: Notebook =
            serde_json::from_reader(BufReader::new(origin.open(path)?.take(LARGEST_NOTEBOOK))).ok()?;
        for (cell, number) in notebook.cells.iter().filter(|cell| cell.cell_type == "code").zip(1..) {
            let lines = cell.source.as_array().map_or(std::slice::from_ref(&cell.source), Vec::as_slice);
            let text: String = lines.iter().filter_map(Value::as_str).collect();
            let notebook = Some(path.to_string_lossy().into_owned());
            self.by_hash.entry(hash_of(&text)).or_insert(Cell {
                number: Some(number),
                text: text.into(),
                notebook,
            });
        }
        Some(())
    }
}

/// The likeliest first: those that Jupyter or the kernel's parent names, and then those beside it.
fn notebooks(origin: &Origin) -> Vec<PathBuf> {
    let parent = Stat::read(origin.pid).map(|stat| stat.parent).unwrap_or_default();
    let named = origin::files_named_by(parent, ".ipynb");
    let beside = std::fs::read_dir(origin.path_to(Path::new("."))).into_iter().flatten().flatten().take(1000);
    let all = origin.variable("JPY_SESSION_NAME").map(PathBuf::from).into_iter().chain(named);
    let all = all.chain(beside.map(|entry| origin.directory.join(entry.file_name())));
    all.filter(|path| path.extension().is_some_and(|ending| ending == "ipynb")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_found_by_the_name_that_ipykernel_gave_it() {
        let text = "joined = []\nfor year in range(10):\n    joined.append(bytes([year + 1]) * (40 << 20))\n    time.sleep(0.4)";
        assert_eq!(hash_in("/tmp/ipykernel_7/1423372610.py"), Some(hash_of(text)));
        assert_eq!(hash_in("/home/a/2024.py"), None);
    }
}
