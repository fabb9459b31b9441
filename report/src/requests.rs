//! What a job's own processes ask of their step's recorder, over a datagram socket on the node.

use memprofile_core::variable;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

pub const LONGEST_MARK: usize = 200;

/// The job goes on after this long, answered or not.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub enum Request {
    /// Sample now, and begin a phase.
    Mark(String),
    /// Sample now, and write what there is.
    Flush,
    /// From a step's recorder to its script's: a kill has ended the attempt.
    Terminate,
    /// Likewise: send the script its `--mem-profile-signal`.
    Warn,
}

impl Request {
    pub fn decode(datagram: &[u8]) -> Option<Self> {
        match datagram.split_first()? {
            (b'M', text) => Some(Self::Mark(String::from_utf8_lossy(text).into_owned())),
            (b'F', []) => Some(Self::Flush),
            (b'T', []) => Some(Self::Terminate),
            (b'W', []) => Some(Self::Warn),
            _ => None,
        }
    }

    /// The recorder's answer, which is the step's count of OOM kills; `None` outside a profiled step.
    pub fn send(&self) -> Option<io::Result<u64>> {
        let name = std::env::var(variable::SOCKET).ok().filter(|name| !name.is_empty())?;
        let kills = self.send_to(&name);
        Some(kills.and_then(|kills| kills.ok_or_else(|| io::Error::other("kills cannot be counted here"))))
    }

    pub fn send_to(&self, name: &str) -> io::Result<Option<u64>> {
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!(
            "{name}-{}",
            std::process::id()
        ))?)?;
        socket.connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.send(
            match self {
                Self::Mark(text) => format!("M{}", memprofile_core::text::shorten(text, LONGEST_MARK)),
                Self::Flush => "F".to_owned(),
                Self::Terminate => "T".to_owned(),
                Self::Warn => "W".to_owned(),
            }
            .as_bytes(),
        )?;
        let mut answer = [0; 8];
        let length = socket.recv(&mut answer)?;
        Ok((length == answer.len()).then(|| u64::from_le_bytes(answer)))
    }
}

/// Inside a profiled step, makes its files say all that has happened until now.
pub fn ask_for_fresh_files() {
    // Without an answer the files are a few seconds old, which the report shows.
    let _ = Request::Flush.send();
}
