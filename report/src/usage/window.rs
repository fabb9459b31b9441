//! `--since` and `--until`.

use anyhow::{Context, Result, ensure};
use jiff::civil::DateTime;
use jiff::{Span, ZonedDateTime};

#[derive(Default)]
pub struct Window {
    pub since: Option<ZonedDateTime>,
    pub until: Option<ZonedDateTime>,
}

impl Window {
    pub fn new(since: Option<&str>, until: Option<&str>, now: &ZonedDateTime) -> Result<Self> {
        let parse = |text: &str| {
            parse_time(text, now)
                .with_context(|| format!("{text:?} is not a time; try 2026-03-01, 2026-03-01T08:00 or 30d"))
        };
        let window = Self { since: since.map(parse).transpose()?, until: until.map(parse).transpose()? };
        if let (Some(since), Some(until)) = (&window.since, &window.until) {
            ensure!(since < until, "--since must be earlier than --until");
        }
        Ok(window)
    }

    /// Whether a job ran at any time in the window, which is how sacct selects. Both are Unix times.
    pub fn overlaps(&self, started: f64, ended: f64) -> bool {
        let unix = |time: &ZonedDateTime| time.timestamp().as_second() as f64;
        self.since.as_ref().is_none_or(|since| ended >= unix(since))
            && self.until.as_ref().is_none_or(|until| started < unix(until))
    }
}

/// In local time, as sacct takes it.
pub fn format_time(time: &ZonedDateTime) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

/// A local date and time, or a time ago: `30d`, or `now-30days` as sacct spells it.
fn parse_time(text: &str, now: &ZonedDateTime) -> Option<ZonedDateTime> {
    if text == "now" {
        return Some(now.clone());
    }
    if let Ok(time) = text.parse::<DateTime>() {
        return time.to_zoned_datetime(now.time_zone().clone()).ok();
    }
    let ago: Span = text.strip_prefix("now-").unwrap_or(text).parse().ok()?;
    now.checked_sub(ago.abs()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_date_or_a_time_ago() {
        let now = jiff::civil::date(2026, 3, 31)
            .at(12, 0, 0, 0)
            .to_zoned_datetime(jiff::tz::TimeZone::UTC)
            .unwrap();
        for (text, expected) in [
            ("2026-03-01", Some("2026-03-01T00:00:00")),
            ("2026-03-01T08:30", Some("2026-03-01T08:30:00")),
            ("30d", Some("2026-03-01T12:00:00")),
            ("now-2weeks", Some("2026-03-17T12:00:00")),
            ("now", Some("2026-03-31T12:00:00")),
            ("2026-02-30", None),
            ("7", None),
        ] {
            assert_eq!(parse_time(text, &now).as_ref().map(format_time).as_deref(), expected, "{text}");
        }
    }
}
