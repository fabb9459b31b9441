//! Tapes of real programs, recorded with every CPU busy. `tests/code/run.sh tapes` records them anew.

use super::Attribution;
use super::observation::Observation;
use super::stack_id::StackId;
use super::sweeps::Pages;
use crate::code::MIB;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

/// MiB at the peak by the innermost line in `script`, and the peak.
fn replay(script: &str) -> (BTreeMap<u32, u64>, u64) {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/fixtures/tapes/{script}.jsonl.gz"));
    let tape = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
    let mut attribution = Attribution::new(Pages { small: 4096, huge: 2 * MIB });
    let mut lines: HashMap<StackId, u32> = HashMap::new();
    for observation in serde_json::Deserializer::from_reader(std::io::BufReader::new(tape)).into_iter() {
        match observation.unwrap() {
            Observation::Named { stack, lines: all } => {
                lines.extend(
                    all.iter().find(|(file, _)| file.ends_with(script)).map(|(_, line)| (stack, *line)),
                );
            }
            other => attribution.observe(other),
        }
    }
    let mut held = BTreeMap::new();
    for (stack, bytes) in attribution.peak.processes.iter().flat_map(|process| &process.held) {
        if let Some(line) = lines.get(stack) {
            *held.entry(*line).or_default() += bytes;
        }
    }
    (
        held.into_iter().map(|(line, bytes): (u32, u64)| (line, bytes / MIB)).collect(),
        attribution.peak.size() / MIB,
    )
}

/// Each line that the program marks with `holds MiB` is within 10% or 16 MiB, and no other has more than 32.
#[track_caller]
fn assert_sized(script: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/code/programs").join(script);
    let text = std::fs::read_to_string(path).unwrap();
    let marked = |(line, number): (&str, u32)| Some((number, line.rsplit_once(" holds ")?.1.parse().ok()?));
    let truth: BTreeMap<u32, u64> = text.lines().zip(1..).filter_map(marked).collect();
    let (found, peak) = replay(script);
    assert!(!truth.is_empty());
    for (line, mib) in &truth {
        assert!(
            found.get(line).unwrap_or(&0).abs_diff(*mib) <= (mib / 10).max(16),
            "{found:?} of {peak}, for {truth:?}"
        );
    }
    let is_import = |line: u32| text.lines().nth(line as usize - 1).is_some_and(|it| it.contains("import "));
    assert!(
        found.iter().all(|(line, mib)| truth.contains_key(line) || is_import(*line) || *mib <= 32),
        "{found:?}"
    );
}

#[test]
fn python_with_arrays_that_are_freed_and_made_again() {
    assert_sized("reuse.py");
}

#[test]
fn python_with_a_loop_of_small_arrays() {
    assert_sized("graph.py");
}

#[test]
fn python_with_results_that_a_pools_thread_receives() {
    assert_sized("results.py");
}

#[test]
fn r_with_functions_of_its_own() {
    assert_sized("cells.R");
}

#[test]
fn julia_with_a_comprehension() {
    assert_sized("matrices.jl");
}
