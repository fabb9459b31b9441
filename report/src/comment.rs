//! The token in the job's comment: `memprofile[peak=3175M limit=4096M oom=0 suggest=3700M]`.

use crate::finding::Kind;
use memprofile_core::units::Bytes;
use std::fmt;
use std::ops::Range;

const OPENING: &str = "memprofile[";

/// slurmctld refuses a longer comment.
const LONGEST_COMMENT: usize = 1024;

/// A figure that was not measured is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Token {
    pub peak: Option<Bytes>,
    pub limit: Option<Bytes>,
    pub oom_kills: Option<u64>,
    pub suggestion: Option<Bytes>,
    /// Nodes seen and nodes allocated, when some were not seen.
    pub nodes: Option<(u32, u32)>,
    /// The first finding of the diagnosis.
    pub cause: Option<Kind>,
}

impl Token {
    pub fn find(comment: &str) -> Option<Self> {
        let place = locate(comment)?;
        let mut token = Self::default();
        for field in comment[place.start + OPENING.len()..place.end - 1].split(' ') {
            match field.split_once('=') {
                Some(("peak", size)) => token.peak = Bytes::from_slurm_size(size),
                Some(("limit", size)) => token.limit = Bytes::from_slurm_size(size),
                Some(("suggest", size)) => token.suggestion = Bytes::from_slurm_size(size),
                Some(("cause", word)) => token.cause = Kind::from_word(word),
                Some(("oom", kills)) => token.oom_kills = kills.parse().ok(),
                Some(("nodes", ratio)) => {
                    token.nodes =
                        ratio.split_once('/').and_then(|(seen, all)| seen.parse().ok().zip(all.parse().ok()));
                }
                _ => {}
            }
        }
        Some(token)
    }

    /// The comment with this token in it, or `None` when both do not fit. No earlier figure is lowered.
    pub fn written_into(self, comment: &str) -> Option<String> {
        let updated = match locate(comment).zip(Self::find(comment)) {
            Some((place, earlier)) => {
                let token = Self {
                    peak: self.peak.max(earlier.peak),
                    limit: self.limit.max(earlier.limit),
                    oom_kills: self.oom_kills.max(earlier.oom_kills),
                    suggestion: self.suggestion.max(earlier.suggestion),
                    nodes: self.nodes,
                    cause: self.cause.or(earlier.cause),
                };
                format!("{}{token}{}", &comment[..place.start], &comment[place.end..])
            }
            None if comment.is_empty() => self.to_string(),
            None => format!("{comment} {self}"),
        };
        (updated.len() <= LONGEST_COMMENT).then_some(updated)
    }
}

pub fn has_users_text(comment: &str) -> bool {
    locate(comment).map_or(0, |place| place.len()) < comment.trim().len()
}

/// Only `key=value` fields make a token, so that a user's own `memprofile[...]` is left alone.
fn locate(comment: &str) -> Option<Range<usize>> {
    comment.rmatch_indices(OPENING).find_map(|(start, _)| {
        let (fields, _) = comment[start + OPENING.len()..].split_once(']')?;
        let is_token = fields.split(' ').all(|field| field.contains('='));
        is_token.then(|| start..start + OPENING.len() + fields.len() + 1)
    })
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |key: &str, size: Option<Bytes>| size.map(|size| format!("{key}={}M", size.whole_mib()));
        let fields = [
            size("peak", self.peak),
            size("limit", self.limit),
            self.oom_kills.map(|kills| format!("oom={kills}")),
            size("suggest", self.suggestion),
            self.nodes.map(|(seen, all)| format!("nodes={seen}/{all}")),
            self.cause.map(|kind| format!("cause={}", kind.word())),
        ];
        write!(f, "{OPENING}{}]", fields.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(peak: u64, oom_kills: u64) -> Token {
        Token {
            peak: Some(Bytes::mib(peak)),
            limit: Some(Bytes::mib(4096)),
            oom_kills: Some(oom_kills),
            suggestion: Some(Bytes::mib(peak * 2)),
            nodes: None,
            cause: None,
        }
    }

    #[test]
    fn the_token_follows_the_users_text() {
        let comment = token(100, 0).written_into("try memprofile[this]").unwrap();
        assert_eq!(comment, "try memprofile[this] memprofile[peak=100M limit=4096M oom=0 suggest=200M]");
        assert_eq!(Token::find(&comment), Some(token(100, 0)));
        assert!(has_users_text(&comment));
        assert!(!has_users_text(&token(1, 0).to_string()) && !has_users_text(""));
    }

    #[test]
    fn a_later_token_replaces_the_earlier_and_lowers_nothing() {
        let comment = token(100, 1).written_into(&format!("a {} b", token(300, 0))).unwrap();
        assert_eq!(comment, format!("a {} b", token(300, 1)));
    }

    #[test]
    fn a_cause_is_read_back_and_one_of_a_later_release_is_passed_over() {
        let with_cause = Token { cause: Some(Kind::JavaHeap), ..token(1, 0) };
        assert!(with_cause.to_string().ends_with(" cause=java_heap]"));
        assert_eq!(Token::find(&with_cause.to_string()), Some(with_cause));
        assert_eq!(Token::find(&with_cause.to_string().replace("java", "new")), Some(token(1, 0)));
    }

    #[test]
    fn a_full_comment_is_not_cut_to_make_room() {
        assert_eq!(token(1, 0).written_into(&"x".repeat(1000)), None);
    }
}
