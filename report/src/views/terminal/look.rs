//! What the reader's terminal can show.

use memprofile_core::text::inert;
use std::io::IsTerminal;

#[derive(Clone, Copy)]
pub struct Look {
    pub colour: bool,
    pub unicode: bool,
    /// For tables and lines of code. Prose stays within the usual width.
    pub columns: usize,
}

pub const USUAL_WIDTH: usize = 80;

#[derive(Clone, Copy, PartialEq)]
pub enum Ink {
    Plain,
    Bold,
    Dim,
    Alarm,
    Warning,
    Chart,
}

impl Look {
    pub const PLAIN: Self = Self { colour: false, unicode: false, columns: USUAL_WIDTH };

    pub fn of_stdout() -> Self {
        let stdout = std::io::stdout();
        let is_wanted = anstream::AutoStream::choice(&stdout) != anstream::ColorChoice::Never;
        let mut locales =
            ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(|name| std::env::var(name).ok());
        let locale = locales.find(|locale| !locale.is_empty()).unwrap_or_default();
        let unicode = locale.to_ascii_lowercase().replace('-', "").contains("utf8");
        let stated = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let columns = stated.or(rustix::termios::tcgetwinsize(&stdout).ok().map(|size| size.ws_col.into()));
        Self {
            colour: is_wanted && stdout.is_terminal(),
            unicode,
            columns: columns.unwrap_or(0).clamp(USUAL_WIDTH, 400),
        }
    }

    pub(super) fn paint(self, ink: Ink, text: &str) -> String {
        let code = match ink {
            Ink::Plain => "",
            Ink::Bold => "1",
            Ink::Dim => "2",
            Ink::Alarm => "1;31",
            Ink::Warning => "33",
            Ink::Chart => "36",
        };
        match self.colour && !code.is_empty() && !text.trim().is_empty() {
            true => format!("\x1b[{code}m{text}\x1b[0m"),
            false => text.to_owned(),
        }
    }

    /// Inert, and with what the locale cannot show spelled out.
    pub(super) fn showable(self, text: &str) -> String {
        let text = inert(text);
        if self.unicode || text.is_ascii() {
            return text;
        }
        text.chars()
            .map(|c| if c.is_ascii() { c.to_string() } else { c.escape_unicode().to_string() })
            .collect()
    }

    pub(super) fn either<T>(self, unicode: T, ascii: T) -> T {
        if self.unicode { unicode } else { ascii }
    }
}
