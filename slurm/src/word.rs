//! How a step on another node leaves its [`Word`] in the job's comment, from which the script's recorder takes it.

use memprofile_core::requests::Word;

const OPENING: &str = "memprofile-word[";

/// The comment without its word, and the word if it is of this attempt.
pub fn take(comment: &str, attempt: u32) -> (String, Option<Word>) {
    let parts = comment.split_once(OPENING).and_then(|(before, rest)| Some((before, rest.split_once(']')?)));
    let Some((before, (word, after))) = parts else { return (comment.to_owned(), None) };
    let word = Word::parse(word).filter(|word| word.attempt == attempt);
    (format!("{}{after}", before.strip_suffix(' ').unwrap_or(before)), word)
}

/// In place of any earlier word.
pub fn put(comment: &str, word: Word) -> String {
    let (rest, _) = take(comment, word.attempt);
    let space = if rest.is_empty() { "" } else { " " };
    format!("{rest}{space}{OPENING}{word}]")
}

#[cfg(test)]
mod tests {
    use super::*;
    use memprofile_core::requests::Cause;

    #[test]
    fn a_word_is_taken_without_a_trace_and_only_by_its_own_attempt() {
        let word = Word::new(2, Cause::Kill);
        for comment in ["", "my run ", "memprofile[peak=1M]"] {
            let twice = put(&put(comment, Word::new(1, Cause::Warning)), word);
            assert_eq!(take(&twice, 2), (comment.to_owned(), Some(word)));
            assert_eq!(take(&twice, 3), (comment.to_owned(), None));
        }
    }
}
