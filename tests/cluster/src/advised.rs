//! What a job's report finds and advises, for tests that then follow the advice.

use crate::Job;

impl Job<'_> {
    pub fn kinds(&self) -> Vec<String> {
        self.report().each("diagnosis").iter().map(|finding| finding.text("kind").to_owned()).collect()
    }

    /// The text and the advice of the finding of this kind, which the report must open with too.
    #[track_caller]
    pub fn finding(&self, kind: &str) -> String {
        let (diagnosis, text) = (self.report().each("diagnosis"), self.text());
        let found = diagnosis.iter().find(|finding| finding["kind"] == kind);
        let found = found.unwrap_or_else(|| panic!("no {kind} in:\n{text}"));
        let squeezed = |text: &str| text.split_whitespace().collect::<String>();
        assert!(
            text.contains("\n  Why ") && squeezed(&text).contains(&squeezed(found.text("text"))),
            "{text}"
        );
        format!("{} {}", found.text("text"), found.text("advice"))
    }

    pub fn option(&self) -> String {
        self.report().text("suggested_option").to_owned()
    }

    /// The report's text on one line.
    pub fn words(&self) -> String {
        self.text().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn assert_succeeded(&self) {
        let report = self.report();
        assert!(
            report["exit_code"] == 0 && report["oom_kills"].as_u64().unwrap_or(0) == 0,
            "{}",
            self.text()
        );
    }
}

/// The last word after `before`, without punctuation.
#[track_caller]
pub fn word_after<'a>(text: &'a str, before: &str) -> &'a str {
    let (_, rest) = text.rsplit_once(before).unwrap_or_else(|| panic!("{before:?} is not in: {text}"));
    rest.split(' ').next().unwrap().trim_end_matches([',', '.', ':'])
}
