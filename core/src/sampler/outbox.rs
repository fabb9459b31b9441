//! The bounded queue to the recorder. The sampler never waits for it, and no maximum or kill is lost in it.

use crate::records::json_line;
use crate::track::Message;
use rustix::net::{SendFlags, send};
use std::collections::VecDeque;
use std::mem::discriminant;
use std::os::unix::net::UnixStream;

const MERGE_FROM: usize = 64;
const MOST_PROCESSES: usize = 4096;
const ROWS_TO_REPLAY: usize = 16;
const SECONDS_OF_ROWS: f64 = 1.9;

/// The recorder looks at the step when a row comes, and needs several looks also at one that is short.
const SECONDS_OF_SINGLE_ROWS: f64 = 10.0;
const BATCH_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Outbox {
    queue: VecDeque<Message>,
    unsent: Vec<u8>,
    /// What a replacement recorder must be told again.
    kept: Vec<Message>,
    recent_rows: VecDeque<Message>,
}

impl Outbox {
    pub fn push(&mut self, message: Message) {
        let is_same_kind = |other: &Message| discriminant(other) == discriminant(&message);
        match &message {
            Message::Start(_) | Message::Destination(_) | Message::Kill(_) | Message::End { .. } => {
                self.kept.push(message.clone())
            }
            Message::Peak(_) | Message::FinalPeak(_) | Message::Totals(_) | Message::Limits(_) => {
                self.kept.retain(|other| !is_same_kind(other));
                self.queue.retain(|other| !is_same_kind(other));
                self.kept.push(message.clone());
            }
            Message::Fresh(_) => self.queue.retain(|other| !is_same_kind(other)),
            Message::Row(row) => {
                self.recent_rows.push_back(message.clone());
                self.recent_rows.drain(..self.recent_rows.len().saturating_sub(ROWS_TO_REPLAY));
                if self.queue.len() >= MERGE_FROM {
                    let mut queued = self.queue.iter_mut().rev().filter_map(|queued| match queued {
                        Message::Row(row) => Some(row),
                        _ => None,
                    });
                    if let Some((last, before)) = queued.next().zip(queued.next()) {
                        return last.absorb(before.t, (**row).clone());
                    }
                }
            }
            Message::Process { .. } | Message::Growth(_) if self.queue.len() >= MOST_PROCESSES => return,
            _ => {}
        }
        self.queue.push_back(message);
    }

    pub fn extend(&mut self, messages: Vec<Message>) {
        for message in messages {
            self.push(message);
        }
    }

    fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.unsent.is_empty()
    }

    /// Waking the recorder costs more than a sample does, so plain rows go a few at a time.
    pub fn is_due(&self) -> bool {
        let time = |message: &Message| if let Message::Row(row) = message { Some(row.t) } else { None };
        let Some(first) = self.queue.front().filter(|_| self.unsent.is_empty()) else {
            return !self.is_empty();
        };
        self.queue.iter().any(|message| {
            time(message)
                .zip(time(first))
                .is_none_or(|(t, first)| t < SECONDS_OF_SINGLE_ROWS || t - first > SECONDS_OF_ROWS)
        })
    }

    /// As much as the socket takes now.
    pub fn send_to(&mut self, socket: &UnixStream) {
        while !self.is_empty() {
            while self.unsent.len() < BATCH_BYTES
                && let Some(message) = self.queue.pop_front()
            {
                self.unsent.extend(json_line(&message));
            }
            match send(socket, &self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(length) => drop(self.unsent.drain(..length)),
                Err(_) => return,
            }
        }
    }

    /// Begins anew for a recorder that knows nothing.
    pub fn rewind(&mut self) {
        let is_opening = |message: &&Message| matches!(message, Message::Start(_) | Message::Destination(_));
        let (opening, rest): (Vec<&Message>, Vec<&Message>) = self.kept.iter().partition(is_opening);
        let queued_rows = self.queue.iter().filter(|message| matches!(message, Message::Row(_)));
        let mut rows: Vec<&Message> = queued_rows.chain(&self.recent_rows).collect();
        rows.sort_by_key(|message| if let Message::Row(row) = message { (row.t * 1000.0) as u64 } else { 0 });
        self.queue = opening.into_iter().chain(rows).chain(rest).cloned().collect();
        self.unsent.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Row;
    use crate::units::Bytes;

    #[test]
    fn a_month_without_a_reader_stays_bounded_and_keeps_the_spike_and_the_kill() {
        let mut outbox = Outbox::default();
        outbox.push(Message::Kill(Box::default()));
        for t in 1..30 * 86_400 {
            let bytes = Bytes(if t == 99_999 { 9 } else { 1 });
            outbox.push(Message::Row(Box::new(Row { t: t.into(), bytes, ..Row::default() })));
        }
        for _ in ["as it is", "rewound"] {
            assert!(outbox.queue.len() <= MERGE_FROM + ROWS_TO_REPLAY);
            assert!(
                outbox
                    .queue
                    .iter()
                    .any(|message| matches!(message, Message::Row(row) if row.bytes == Bytes(9)))
            );
            assert!(outbox.queue.iter().any(|message| matches!(message, Message::Kill(_))));
            outbox.rewind();
        }
    }
}
