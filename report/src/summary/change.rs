//! One job before a change to its program, and one after.

use super::JobReport;
use memprofile_core::records::FORMAT;
use memprofile_core::units::Bytes;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// `memprofile compare --json`.
#[derive(Serialize)]
pub struct Change {
    pub format: u32,
    /// Of the peak. Null unless both were measured, and the lower is more than a floor.
    pub peak_change_percent: Option<f64>,
    pub code_measure: Measure,
    /// The largest change first.
    pub code: Vec<LineChange>,
    pub before: JobReport,
    pub after: JobReport,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// Resident at the peak, or at the first kill.
    Held,
    /// All that a line had touched, which is what release 0.1 measured.
    Grown,
}

/// A size is null where that job has no lines at all. Names are those after the change, if the line is still there.
#[derive(Clone, Default, Serialize)]
pub struct LineChange {
    pub file: Option<String>,
    pub function: Option<String>,
    pub source: Option<String>,
    pub before_line: Option<u32>,
    pub after_line: Option<u32>,
    pub before_bytes: Option<Bytes>,
    pub after_bytes: Option<Bytes>,
}

#[derive(Clone)]
struct Line {
    file: Option<String>,
    function: Option<String>,
    source: Option<String>,
    number: Option<u32>,
    bytes: Bytes,
}

/// What must agree between two lines, the strictest first. Numbers move with every edit, so they are never asked.
#[derive(Clone, Copy)]
enum Likeness {
    Exact,
    InAnotherFile,
    InAnotherFunction,
    TextAlone,
}

impl Line {
    fn key(&self, likeness: Likeness) -> Option<[String; 3]> {
        let file = self.file.as_deref().unwrap_or_default().rsplit('/').next().unwrap_or_default().to_owned();
        let function = self.function.clone().unwrap_or_default();
        let text: String = self.source.iter().flat_map(|source| source.split_whitespace()).collect();
        match likeness {
            Likeness::Exact => Some([file, function, text]),
            Likeness::InAnotherFile if !(function.is_empty() && text.is_empty()) => {
                Some([String::new(), function, text])
            }
            Likeness::InAnotherFunction if !text.is_empty() => Some([file, String::new(), text]),
            Likeness::TextAlone if !text.is_empty() => Some([String::new(), String::new(), text]),
            _ => None,
        }
    }
}

impl Change {
    pub fn new(before: JobReport, after: JobReport) -> Self {
        let is_old =
            |job: &JobReport| job.code.is_empty() && job.parts().any(|part| !part.details.lines.is_empty());
        let code_measure = if is_old(&before) || is_old(&after) { Measure::Grown } else { Measure::Held };
        // Where the lower one is only a floor, it may as well have been the higher.
        let peaks = before.figures.peak_bytes.zip(after.figures.peak_bytes);
        let peaks = peaks.filter(|(from, to)| !if to < from { &after } else { &before }.peak_is_a_floor());
        Self {
            format: FORMAT,
            peak_change_percent: peaks
                .map(|(from, to)| ((to.fraction_of(from) - 1.0) * 1000.0).round() / 10.0),
            code_measure,
            code: matched(lines(&before, code_measure), lines(&after, code_measure)),
            before,
            after,
        }
    }
}

impl LineChange {
    pub fn distance(&self) -> Bytes {
        self.before_bytes.unwrap_or_default().distance(self.after_bytes.unwrap_or_default())
    }
}

/// Lines that cannot be told apart count together. Empty if none was attributed.
fn lines(job: &JobReport, measure: Measure) -> Vec<Line> {
    let sampled = job.code.iter().map(|line| Line {
        file: line.file.clone(),
        function: line.function.clone(),
        source: line.source.clone(),
        number: line.line,
        bytes: if measure == Measure::Held { line.held_bytes } else { line.grown_bytes },
    });
    let of_old =
        job.main_part().filter(|_| job.code.is_empty()).into_iter().flat_map(|part| &part.details.lines);
    let of_old = of_old.map(|line| Line {
        file: Some(line.frame.file.clone()),
        function: Some(line.frame.function.clone()),
        source: line.frame.source.clone(),
        number: Some(line.frame.line),
        bytes: line.grown_bytes,
    });
    let mut alike: BTreeMap<_, Line> = BTreeMap::new();
    for line in sampled.chain(of_old).filter(|line| line.bytes > Bytes::ZERO) {
        alike.entry(line.key(Likeness::Exact)).and_modify(|first| first.bytes += line.bytes).or_insert(line);
    }
    if alike.values().any(|line| line.file.is_some()) { alike.into_values().collect() } else { Vec::new() }
}

fn matched(mut before: Vec<Line>, mut after: Vec<Line>) -> Vec<LineChange> {
    let [none_before, none_after] = [&before, &after].map(|lines| (!lines.is_empty()).then_some(Bytes::ZERO));
    let change = |old: Option<Line>, new: Option<Line>| {
        let named = new.clone().or(old.clone())?;
        Some(LineChange {
            file: named.file,
            function: named.function,
            source: named.source.map(|source| source.trim().to_owned()),
            before_line: old.as_ref().and_then(|line| line.number),
            after_line: new.as_ref().and_then(|line| line.number),
            before_bytes: old.map(|line| line.bytes).or(none_before),
            after_bytes: new.map(|line| line.bytes).or(none_after),
        })
    };
    let mut changes = Vec::new();
    for likeness in
        [Likeness::Exact, Likeness::InAnotherFile, Likeness::InAnotherFunction, Likeness::TextAlone]
    {
        let mut waiting = BTreeMap::new();
        before.retain(|old| match old.key(likeness).filter(|key| !waiting.contains_key(key)) {
            Some(key) => waiting.insert(key, old.clone()).is_some(),
            None => true,
        });
        after.retain(|new| {
            let old = new.key(likeness).and_then(|key| waiting.remove(&key));
            old.map(|old| changes.extend(change(Some(old), Some(new.clone())))).is_none()
        });
        before.extend(waiting.into_values());
    }
    changes.extend(before.into_iter().filter_map(|old| change(Some(old), None)));
    changes.extend(after.into_iter().filter_map(|new| change(None, Some(new))));
    changes.sort_by_key(|change| Reverse(change.distance()));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use memprofile_core::records::CodeLine;

    fn job(lines: &[(&str, u32, &str, &str, u64)]) -> JobReport {
        let line = |&(file, line, function, source, bytes): &(&str, u32, &str, &str, u64)| CodeLine {
            file: Some(file.into()),
            line: Some(line),
            function: Some(function.into()),
            source: Some(source.into()),
            held_bytes: Bytes(bytes),
            ..CodeLine::default()
        };
        JobReport { code: lines.iter().map(line).collect(), ..JobReport::default() }
    }

    fn sizes(before: JobReport, after: JobReport) -> Vec<[Option<u64>; 2]> {
        let sizes =
            |line: &LineChange| [line.before_bytes, line.after_bytes].map(|it| it.map(|bytes| bytes.0));
        Change::new(before, after).code.iter().map(sizes).collect()
    }

    #[test]
    fn a_line_is_found_again_after_it_has_moved_and_not_by_its_number() {
        let before = job(&[
            ("/a/f.py", 3, "load", "x = a()", 900),
            ("/a/f.py", 5, "load", "y = b()", 50),
            ("/a/f.py", 8, "fit", "x = a()", 7),
        ]);
        let after = job(&[
            ("/b/g.py", 9, "load", "  x=a()", 100),
            ("/b/g.py", 5, "load", "z = c()", 20),
            ("/b/g.py", 3, "tune", "x = a()", 8),
        ]);
        assert_eq!(sizes(before, after), [[900, 100], [50, 0], [0, 20], [7, 8]].map(|pair| pair.map(Some)));
    }

    #[test]
    fn a_job_without_lines_has_no_sizes_and_not_zeros() {
        assert_eq!(sizes(job(&[("f.c", 3, "f", "", 9)]), job(&[])), [[Some(9), None]]);
    }
}
