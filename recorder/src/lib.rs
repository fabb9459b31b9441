//! The recorder does all that touches the user's files, memory or stderr, or Slurm's controller, as that user.
//!
//! This thread only listens and decides. Whatever can hang is left to a [`worker`].

mod asker;
mod code;
mod controller;
mod evidence;
mod finish;
mod gpu;
mod maps;
mod processes;
mod recording;
pub mod retry;
mod signals;
mod stderr;
mod wording;
mod worker;
mod write;

pub use code::Access;
pub use gpu::child::serve as serve_gpu_driver;
pub use retry::LONGEST_AFTER_STEP;

use asker::Asker;
use code::Code;
use memprofile_core::descriptors;
use memprofile_core::sampler::{Message, Signal};
use memprofile_core::step_info::CodeSampling;
use recording::Recording;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

/// The first task says where the files go before it runs. If that many messages come first, it never will.
const MOST_BEFORE_DESTINATION: usize = 200;
const MOST_ASKERS: usize = 1024;

/// Until the step ends or the sampler is gone.
pub fn record(link: UnixStream, requests: Option<OwnedFd>, access: Access, is_replacement: bool) {
    let mut inbox = Inbox { reader: BufReader::new(&link), line: Vec::new() };
    let tell = |signal: Signal| drop((&link).write_all(&[signal.to_byte()]));
    // A replacement keeps the lines that there are, and looks for no more: that may be what the first died of.
    let access = (!is_replacement).then_some(access);
    let Some((mut recording, early)) = begin(&mut inbox, access, is_replacement) else { return };
    if is_replacement {
        recording.note("the recorder died and was replaced, so some detail may be missing".into());
    }
    let mut early = early.into_iter();
    // Those for whom a sample has been asked, and those who came since.
    let (mut being_served, mut waiting): (Vec<Asker>, Vec<Asker>) = Default::default();
    loop {
        recording.run_due_timers();
        recording.signals.to_sampler.drain(..).for_each(tell);
        if being_served.is_empty() && !waiting.is_empty() {
            being_served = std::mem::take(&mut waiting);
            tell(Signal::SampleNow);
        }
        if early.len() == 0 && !inbox.wait(requests.as_ref(), recording.signals.next_due()) {
            if let Some(mut asker) =
                requests.as_ref().and_then(Asker::receive).filter(|_| waiting.len() < MOST_ASKERS)
            {
                recording.obey(&asker.request);
                match asker.timeline.take().zip(requests.as_ref()) {
                    Some((timeline, socket)) => {
                        recording.adopt(timeline);
                        asker.answer(socket, None);
                    }
                    None => waiting.push(asker),
                }
            }
            continue;
        }
        match early.next().or_else(|| inbox.next()) {
            Some(Message::Fresh(totals)) => {
                let kills = totals.oom_kills;
                recording.serve(*totals, being_served.iter().map(|asker| &asker.request));
                if let Some(socket) = &requests {
                    being_served.drain(..).for_each(|asker| asker.answer(socket, kills));
                }
            }
            Some(Message::End(end)) => {
                // Those who ask from now on are to fail at once.
                drop(requests);
                return finish::conclude(recording, *end, &tell);
            }
            Some(message) => recording.take(message),
            None => return finish::abandon(recording, false),
        }
    }
}

/// Ends the files of a step that goes on without a recorder, so that its other nodes do not wait for them.
pub fn close(link: UnixStream) {
    let mut inbox = Inbox { reader: BufReader::new(&link), line: Vec::new() };
    if let Some((recording, _)) = begin(&mut inbox, None, true) {
        finish::abandon(recording, true);
    }
}

/// Also returns the messages that came before the destination.
fn begin(inbox: &mut Inbox, access: Option<Access>, resumes: bool) -> Option<(Recording, Vec<Message>)> {
    let Message::Start(info) = inbox.next()? else { return None };
    // At once, as the job does not wait.
    let code = access
        .filter(|_| info.code != CodeSampling::Off)
        .and_then(|access| Code::start(access, info.header.started));
    let (mut early, mut destination) = (Vec::new(), None);
    while destination.is_none()
        && early.len() < MOST_BEFORE_DESTINATION
        && !matches!(early.last(), Some(Message::End(_)))
    {
        match inbox.next()? {
            Message::Destination(told) => destination = Some(told),
            message => early.push(message),
        }
    }
    Some((Recording::begin(*info, destination, code, resumes), early))
}

struct Inbox<'a> {
    reader: BufReader<&'a UnixStream>,
    line: Vec<u8>,
}

impl Inbox<'_> {
    fn next(&mut self) -> Option<Message> {
        self.line.clear();
        self.reader.read_until(b'\n', &mut self.line).ok()?;
        serde_json::from_slice(&self.line).ok()
    }

    /// Waits for a message, a request or the deadline, and says whether there is a message.
    fn wait(&self, requests: Option<&OwnedFd>, deadline: Option<Instant>) -> bool {
        if !self.reader.buffer().is_empty() {
            return true;
        }
        let mut waits = vec![PollFd::new(self.reader.get_ref(), PollFlags::IN)];
        waits.extend(requests.map(|socket| PollFd::new(socket, PollFlags::IN)));
        let patience =
            deadline.and_then(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).ok());
        rustix::io::retry_on_intr(|| poll(&mut waits, patience.as_ref())).is_err()
            || !waits[0].revents().is_empty()
    }
}
