//! One job before a change to its program, and one after.

use super::{CodeView, JobReport};
use memprofile_core::records::FORMAT;
use memprofile_core::units::Bytes;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Two runs of one program differ by about so much.
const SHARE_OF_NOISE: f64 = 0.04;
const NOISE_OF_A_PEAK: Bytes = Bytes::mib(4);
const NOISE_OF_A_LINE: Bytes = Bytes::mib(16);

/// `memprofile compare --json`.
#[derive(Serialize)]
pub struct Change {
    pub format: u32,
    /// Of the peak. Null unless both were measured, and the lower is more than a floor.
    pub peak_change_percent: Option<f64>,
    /// Whether the peaks differ by no more than two runs of the same work do.
    pub is_within_noise: bool,
    /// Whether each process needed what it did before, so that only their timing sets the peaks apart.
    #[serde(skip)]
    pub is_timing: bool,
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
    /// Its text before, where it has been edited.
    pub before_source: Option<String>,
    pub package: Option<String>,
    pub cell: Option<u32>,
    pub is_within_noise: bool,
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
    package: Option<String>,
    cell: Option<u32>,
    number: Option<u32>,
    bytes: Bytes,
    /// The most that it held at any time, where that is known.
    most: Option<Bytes>,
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
    /// Without its comment.
    fn statement(&self) -> &str {
        let text = self.source.as_deref().unwrap_or_default();
        let start_of_comment =
            ["  #", " # ", "  //", " ! ", " /*"].iter().filter_map(|mark| text.find(mark)).min();
        &text[..start_of_comment.unwrap_or(text.len())]
    }

    /// How likely it is that the other is this line after an edit. Below a half it is not.
    fn resemblance(&self, other: &Self) -> f64 {
        let (old, new) = (self.statement(), other.statement());
        let words = |text: &str| {
            text.split(|c: char| !c.is_alphanumeric() && c != '_')
                .filter(|it| !it.is_empty())
                .map(str::to_owned)
                .collect::<BTreeSet<_>>()
        };
        let target = |text: &str| text.split_once(['=', '<']).map(|(target, _)| target.trim().to_owned());
        let shared = 2.0 * words(old).intersection(&words(new)).count() as f64
            / (words(old).len() + words(new).len()).max(1) as f64;
        let has_same_target = target(old).is_some() && target(old) == target(new);
        match self.function == other.function {
            true => {
                shared
                    + if has_same_target { 0.5 } else { 0.0 }
                    + if self.number == other.number { 0.2 } else { 0.0 }
            }
            false => 0.0,
        }
    }
    fn key(&self, likeness: Likeness) -> Option<[String; 3]> {
        let file = self.file.as_deref().unwrap_or_default().rsplit('/').next().unwrap_or_default().to_owned();
        let function = self.function.clone().unwrap_or_default();
        let text: String = self.statement().split_whitespace().collect();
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
        let peaks = peaks.filter(|(from, to)| if to < from { &after } else { &before }.has_fitted());
        let mut code = matched(lines(&before, code_measure), lines(&after, code_measure));
        let is_timing = have_same_processes(&before, &after);
        for line in code.iter_mut().filter(|line| is_timing && line.before_source.is_none()) {
            line.is_within_noise = true;
        }
        Self {
            format: FORMAT,
            peak_change_percent: peaks
                .map(|(from, to)| ((to.fraction_of(from) - 1.0) * 1000.0).round() / 10.0),
            is_within_noise: peaks
                .is_some_and(|(from, to)| is_timing || are_alike(from, to, NOISE_OF_A_PEAK)),
            is_timing,
            code_measure,
            code,
            before,
            after,
        }
    }
}

fn are_alike(one: Bytes, other: Bytes, noise: Bytes) -> bool {
    one.distance(other) <= noise.max(one.max(other).times(SHARE_OF_NOISE))
}

/// Whether both ran the same command with several large processes, which needed the same each.
fn have_same_processes(before: &JobReport, after: &JobReport) -> bool {
    let peaks = |job: &JobReport| -> Vec<Bytes> {
        let least = job.figures.peak_bytes.unwrap_or_default().times(0.1);
        let processes = job.main_part().into_iter().flat_map(|part| &part.details.processes);
        let mut peaks: Vec<Bytes> =
            processes.map(|it| it.max_rss_bytes).filter(|bytes| *bytes >= least).collect();
        peaks.sort();
        peaks
    };
    let command = |job: &JobReport| job.main_part().and_then(|part| part.details.header.command.clone());
    let (old, new) = (peaks(before), peaks(after));
    let (from, to) =
        (before.figures.peak_bytes.unwrap_or_default(), after.figures.peak_bytes.unwrap_or_default());
    old.len() > 1
        && old.len() == new.len()
        && command(before) == command(after)
        && from.distance(to) < from.max(to).times(1.0 / 3.0)
        && old.iter().zip(new).all(|(old, new)| are_alike(*old, new, NOISE_OF_A_LINE))
}

impl LineChange {
    pub fn distance(&self) -> Bytes {
        self.before_bytes.unwrap_or_default().distance(self.after_bytes.unwrap_or_default())
    }
}

/// Lines that cannot be told apart count together. Empty if none was attributed.
fn lines(job: &JobReport, measure: Measure) -> Vec<Line> {
    let over_time =
        CodeView::of(job).filter(|view| !view.profile.moments.is_empty()).map(|view| (view.table(), view));
    let most = |line| {
        let (table, view) = over_time.as_ref()?;
        let place = table.place_of(line)?;
        view.profile.moments.iter().map(|moment| table.at(moment)[place]).max()
    };
    let sampled = job.code.iter().map(|line| Line {
        package: line.package.clone(),
        cell: line.cell,
        most: most(line),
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
        package: None,
        cell: None,
        most: None,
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
        let size = |line: &Option<Line>| line.as_ref().map_or(Bytes::ZERO, |line| line.bytes);
        let most = |line: &Option<Line>| line.as_ref().and_then(|line| line.most);
        let has_same_high =
            most(&old).zip(most(&new)).is_some_and(|(from, to)| are_alike(from, to, NOISE_OF_A_LINE));
        let before_source = old
            .as_ref()
            .and_then(|old| old.source.clone())
            .filter(|text| Some(text) != named.source.as_ref());
        Some(LineChange {
            is_within_noise: has_same_high || are_alike(size(&old), size(&new), NOISE_OF_A_LINE),
            before_source: before_source.map(|text| text.trim().to_owned()),
            package: named.package,
            cell: named.cell,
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
    before.sort_by_key(|old| Reverse(old.bytes));
    for old in before {
        let likeliest =
            after.iter().map(|new| old.resemblance(new)).enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
        let edited =
            likeliest.filter(|(_, resemblance)| *resemblance >= 0.5).map(|(place, _)| after.remove(place));
        changes.extend(change(Some(old), edited));
    }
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
    fn an_edited_line_is_one_row_with_both_texts() {
        let before =
            job(&[("f.py", 3, "load", "x = np.ones(n)", 900), ("f.py", 4, "load", "y = b(x)  # why", 50)]);
        let after = job(&[
            ("f.py", 5, "load", "x = np.ones(n, dtype='f4')", 450),
            ("f.py", 6, "load", "y = b(x)", 50),
        ]);
        let code = Change::new(before, after).code;
        assert_eq!(
            Vec::from_iter(code.iter().map(|row| (row.before_line, row.after_line))),
            [(Some(3), Some(5)), (Some(4), Some(6))]
        );
        assert_eq!(code[0].before_source.as_deref(), Some("x = np.ones(n)"));
    }

    #[test]
    fn a_job_without_lines_has_no_sizes_and_not_zeros() {
        assert_eq!(sizes(job(&[("f.c", 3, "f", "", 9)]), job(&[])), [[Some(9), None]]);
    }
}
