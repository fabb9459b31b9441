//! The socket over which root hands descriptors to the recorder. Root takes only a kind and a pid from it.

use crate::units::Pid;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// The recorder's descriptor for it.
pub const DESCRIPTOR: i32 = 3;

/// The kernel passes at most 253 in one message.
pub const MOST_DESCRIPTORS: usize = 240;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OpenRequest {
    /// Sample this thread, which no event covers.
    Faults(Pid),
    /// Open its memory, which Yama denies to the user.
    Memory(Pid),
}

impl OpenRequest {
    pub fn to_bytes(self) -> [u8; 5] {
        let (kind, pid) = match self {
            Self::Faults(pid) => (b'F', pid),
            Self::Memory(pid) => (b'M', pid),
        };
        let [a, b, c, d] = pid.0.to_ne_bytes();
        [kind, a, b, c, d]
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (kind, pid) = bytes.split_first()?;
        let pid = Some(i32::from_ne_bytes(pid.try_into().ok()?)).filter(|pid| *pid > 0).map(Pid)?;
        match kind {
            b'F' => Some(Self::Faults(pid)),
            b'M' => Some(Self::Memory(pid)),
            _ => None,
        }
    }
}

/// Says what the descriptors that come with it are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grant {
    Ring {
        scope: super::events::Scope,
        bytes: usize,
    },
    /// They need only be kept open, for as long as this thread lives if they are its alone.
    Events(Option<i32>),
    /// One, or none if it is refused.
    Memory(Pid),
    /// Why faults cannot be sampled.
    NoEvents(String),
}

impl Grant {
    pub fn send(&self, socket: impl AsFd, descriptors: &[BorrowedFd]) -> io::Result<()> {
        send(socket, &serde_json::to_vec(self)?, descriptors)
    }

    pub fn receive(socket: impl AsFd) -> io::Result<(Self, Vec<OwnedFd>)> {
        let mut text = [0; 1024];
        let (length, descriptors) = receive(socket, &mut text)?;
        Ok((serde_json::from_slice(&text[..length])?, descriptors))
    }
}

/// Does not wait.
pub fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Does not wait.
pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let (mut control, flags) =
        (RecvAncillaryBuffer::new(&mut space), RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC);
    let length = recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?.bytes;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = message {
            descriptors.extend(passed);
        }
    }
    Ok((length, descriptors))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_takes_only_a_known_kind_and_one_real_pid() {
        let request = OpenRequest::Memory(Pid(77));
        assert_eq!(OpenRequest::from_bytes(&request.to_bytes()), Some(request));
        let (all, own) = (OpenRequest::Faults(Pid(-1)).to_bytes(), OpenRequest::Faults(Pid(0)).to_bytes());
        for bytes in [&all[..], &own, b"", b"M", b"X\x01\0\0\x01", b"M\x01\0\0\x01\0"] {
            assert_eq!(OpenRequest::from_bytes(bytes), None);
        }
    }
}
