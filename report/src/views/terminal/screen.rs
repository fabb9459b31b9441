//! Lays text out in 80 columns.

use super::look::{Ink, Look};
use crate::views::content::Fact;
use crate::views::verdict::{Tone, Verdict};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const WIDTH: usize = super::look::USUAL_WIDTH;
const LABEL_WIDTH: usize = 9;

pub struct Screen {
    pub look: Look,
    text: String,
}

impl Screen {
    pub fn new(look: Look) -> Self {
        Self { look, text: String::new() }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// A line that is already showable and fits.
    pub fn line(&mut self, line: &str) {
        self.text += line.trim_end_matches(' ');
        self.text.push('\n');
    }

    pub fn paragraph(&mut self, indent: usize, ink: Ink, text: &str) {
        for line in wrap(&self.look.showable(text), WIDTH - indent) {
            self.line(&format!("{:indent$}{}", "", self.look.paint(ink, &line)));
        }
    }

    pub fn heading(&mut self, title: &str) {
        self.line("");
        self.paragraph(0, Ink::Bold, title);
    }

    pub fn verdict(&mut self, verdict: &Verdict) {
        let ink = if verdict.tone == Tone::RanOut { Ink::Alarm } else { Ink::Bold };
        match verdict.headline.rsplit_once(". ").filter(|_| width(&verdict.headline) > WIDTH) {
            Some((first, second)) => [&format!("{first}."), second]
                .into_iter()
                .for_each(|sentence| self.paragraph(0, ink, sentence)),
            None => self.paragraph(0, ink, &verdict.headline),
        }
        self.line("");
        self.facts(&verdict.facts, Ink::Bold);
        if !verdict.cautions.is_empty() {
            self.line("");
        }
        for caution in &verdict.cautions {
            self.paragraph(2, Ink::Warning, caution);
        }
    }

    pub fn facts(&mut self, facts: &[Fact], label_ink: Ink) {
        let (look, room) = (self.look, WIDTH - 2 - LABEL_WIDTH);
        let room_for_code = look.columns - 2 - LABEL_WIDTH;
        let in_one = |fact: &Fact| look.showable(&format!("{}:  {}", fact.text, fact.source));
        let all_fit =
            facts.iter().all(|fact| fact.source.is_empty() || width(&in_one(fact)) <= room_for_code);
        for fact in facts {
            let mut lines = wrap(&look.showable(&fact.text), room);
            if all_fit && !fact.source.is_empty() {
                lines = vec![in_one(fact)];
            } else if !fact.source.is_empty() {
                lines.extend(
                    wrap(&look.showable(&fact.source), room_for_code - 4)
                        .iter()
                        .take(2)
                        .map(|line| format!("    {line}")),
                );
            }
            if !fact.aside.is_empty() {
                let aside = format!("({})", look.showable(&fact.aside));
                match lines.last_mut().filter(|last| width(last) + 2 + width(&aside) <= room) {
                    Some(last) => *last += &format!("  {}", look.paint(Ink::Dim, &aside)),
                    None => lines.extend(wrap(&aside, room).iter().map(|line| look.paint(Ink::Dim, line))),
                }
            }
            for (i, line) in lines.iter().enumerate() {
                let label = format!("{:LABEL_WIDTH$}", if i == 0 { fact.label } else { "" });
                self.line(&format!("  {}{line}", look.paint(label_ink, &label)));
            }
        }
    }

    /// Continued with backslashes, so that it can be pasted. A word is never broken, however long.
    pub fn command(&mut self, words: &[String]) {
        let mut line = " ".to_owned();
        for (i, word) in words.iter().enumerate() {
            let backslash = if i + 1 < words.len() { 2 } else { 0 };
            if i > 0 && width(&line) + 1 + width(word) + backslash > WIDTH {
                self.line(&format!("{line} \\"));
                line = "   ".to_owned();
            }
            line += &format!(" {word}");
        }
        self.line(&line);
    }
}

/// Terminals disagree on whether characters join, so this is the wider of the two readings.
pub fn width(text: &str) -> usize {
    UnicodeWidthStr::width(text).max(text.chars().filter_map(UnicodeWidthChar::width).sum())
}

/// The longest beginning that fits.
pub fn head(text: &str, room: usize) -> &str {
    let ends = text.char_indices().map(|(start, c)| start + c.len_utf8());
    &text[..ends.take_while(|end| width(&text[..*end]) <= room).last().unwrap_or_default()]
}

/// Breaks at spaces, and inside a word only when it is longer than a line.
fn wrap(text: &str, room: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut rest = text.trim_end_matches(' ');
    while width(rest) > room {
        let fitting = head(rest, room);
        let end = match rest[fitting.len()..].starts_with(' ') {
            true => fitting.len(),
            false => fitting.rfind(' ').filter(|space| *space > 0).unwrap_or(fitting.len()),
        };
        lines.push(rest[..end].trim_end_matches(' ').to_owned());
        rest = rest[end..].trim_start_matches(' ');
    }
    lines.push(rest.to_owned());
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_at_spaces_and_count_wide_characters_twice() {
        assert_eq!(wrap("one two three", 7), ["one two", "three"]);
        assert_eq!(wrap("a 肝臓肝臓肝", 7), ["a", "肝臓肝", "臓肝"]);
    }
}
