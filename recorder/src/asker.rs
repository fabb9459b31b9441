//! The recorder's side of a job's requests.

use memprofile_core::requests::{LONGEST_MARK, Request};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketAddrAny, recvmsg, sendto,
};
use std::fs::File;
use std::io::{IoSliceMut, Read, Seek};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

const LONGEST_TIMELINE: u64 = 16 << 20;

/// A request, and who waits for the answer.
pub struct Asker {
    pub request: Request,
    /// Of a step that has ended, for its script's recorder to keep.
    pub timeline: Option<Vec<u8>>,
    address: Option<SocketAddrAny>,
}

impl Asker {
    /// Anyone on the node can send to the socket, but the kernel says who did.
    pub fn receive(socket: &OwnedFd) -> Option<Self> {
        let (mut datagram, mut space) = (
            [0; LONGEST_MARK + 1],
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1), ScmRights(1))],
        );
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = recvmsg(socket, &mut [IoSliceMut::new(&mut datagram)], &mut control, flags).ok()?;
        let (mut is_owner, mut attached) = (false, None);
        for message in control.drain() {
            match message {
                RecvAncillaryMessage::ScmCredentials(sender) => {
                    is_owner = sender.uid == rustix::process::geteuid()
                }
                RecvAncillaryMessage::ScmRights(mut descriptors) => attached = descriptors.next(),
                _ => {}
            }
        }
        let request = Request::decode(datagram.get(..received.bytes)?).filter(|_| is_owner)?;
        let timeline = if request == Request::Adopt { Some(read_from_memory(attached?)?) } else { None };
        Some(Self { request, timeline, address: received.address })
    }

    pub fn answer(self, socket: Option<&OwnedFd>, oom_kills: Option<u64>) {
        let answer = oom_kills.map(|kills| kills.to_le_bytes().to_vec()).unwrap_or_default();
        if let Some((socket, address)) = socket.zip(self.address) {
            let _ = sendto(socket, &answer, SendFlags::DONTWAIT | SendFlags::NOSIGNAL, &address);
        }
    }
}

/// Only a file in memory has seals, and reading one cannot hang.
fn read_from_memory(descriptor: OwnedFd) -> Option<Vec<u8>> {
    rustix::fs::fcntl_get_seals(&descriptor).ok()?;
    let (mut file, mut bytes) = (File::from(descriptor), Vec::new());
    file.rewind().ok()?;
    file.take(LONGEST_TIMELINE).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
