//! Keeps users' text as text.

use std::fmt::Write;

/// Bytes as a string, with those that are not UTF-8 written as `\xff`.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// One line that cannot drive a terminal or reorder its neighbours.
pub fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let _ = match c {
            '\n' => safe.write_str("\\n"),
            '\t' => safe.write_str("\\t"),
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(safe, "{}", c.escape_unicode())
            }
            _ if c.is_control() => write!(safe, "\\x{:02x}", c as u32),
            _ => safe.write_char(c),
        };
    }
    safe
}

/// At most `most_bytes` of the text, with `...` where it was cut.
pub fn shorten(text: &str, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(most_bytes.saturating_sub(3))])
}

/// One word to any POSIX shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=/.,:@%".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub const LONGEST_COMMAND: usize = 2048;

pub fn command_line<'a>(arguments: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut line = String::new();
    for argument in arguments {
        if line.len() > LONGEST_COMMAND {
            break;
        }
        line += &shell_word(&from_bytes(&argument[..argument.len().min(LONGEST_COMMAND)]));
        line.push(' ');
    }
    restore_spaces_of_r(&mut line);
    shorten(line.trim_end(), LONGEST_COMMAND)
}

/// R's start script spells a space `~+~` and a newline `~n~` in the arguments before `--args`.
/// [`command_line`] has quoted every word with a `~`, so each stays one word.
pub fn restore_spaces_of_r(command: &mut String) {
    let program = match command.strip_prefix('\'') {
        Some(quoted) => quoted.split("' ").next(),
        None => command.split(' ').next(),
    };
    if program.and_then(|path| path.rsplit('/').next()) == Some("R") {
        let (own, scripts) = command.split_at(command.find(" --args ").unwrap_or(command.len()));
        *command = own.replace("~+~", " ").replace("~n~", "\n") + scripts;
    }
}

/// `1 kill`, `2 kills`, `2 processes`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_and_stray_bytes_are_spelled_out() {
        let name = from_bytes(b"a\n\x1b[2J\xff\xe2\x80\xae\xc2\x9b");
        assert_eq!(inert(&name), r"a\n\x1b[2J\xff\u{202e}\x9b");
    }

    #[test]
    fn a_command_line_quotes_what_a_shell_would_split() {
        assert_eq!(command_line([&b"python"[..], b"a b", b"it's", b""]), r"python 'a b' 'it'\''s' ''");
    }

    #[test]
    fn only_rs_own_arguments_get_their_spaces_back() {
        let line = |words: &str| command_line(words.split('|').map(str::as_bytes));
        assert_eq!(line("/usr/lib/R/bin/exec/R|-e|x~+~<-~+~1~n~x"), "/usr/lib/R/bin/exec/R -e 'x <- 1\nx'");
        assert_eq!(
            line("/my apps/R|--file=a~+~b.R|--args|y~+~z"),
            "'/my apps/R' '--file=a b.R' --args 'y~+~z'"
        );
        assert_eq!(line("grep|~+~|/bin/R"), "grep '~+~' /bin/R");
    }

    #[test]
    fn a_huge_command_line_is_cut_between_characters() {
        let line = command_line(["é".repeat(500_000).as_bytes()]);
        assert!(line.len() <= LONGEST_COMMAND && line.ends_with("é..."));
    }
}
