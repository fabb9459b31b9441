//! The recorder's side of a job's requests.

use memprofile_report::requests::{LONGEST_MARK, Request};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketAddrAny, recvmsg, sendto,
};
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

/// A request, and who waits for the answer.
pub struct Asker {
    pub request: Request,
    address: Option<SocketAddrAny>,
}

impl Asker {
    /// Anyone on the node can send to the socket, but the kernel says who did.
    pub fn receive(socket: &OwnedFd) -> Option<Self> {
        let (mut datagram, mut space) =
            ([0; LONGEST_MARK + 1], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = recvmsg(socket, &mut [IoSliceMut::new(&mut datagram)], &mut control, flags).ok()?;
        let is_owner = |message| matches!(message, RecvAncillaryMessage::ScmCredentials(sender) if sender.uid == rustix::process::geteuid());
        let request =
            Request::decode(datagram.get(..received.bytes)?).filter(|_| control.drain().any(is_owner))?;
        Some(Self { request, address: received.address })
    }

    pub fn answer(self, socket: &OwnedFd, oom_kills: Option<u64>) {
        let answer = oom_kills.map(|kills| kills.to_le_bytes().to_vec()).unwrap_or_default();
        self.address
            .map(|address| sendto(socket, &answer, SendFlags::DONTWAIT | SendFlags::NOSIGNAL, &address));
    }
}
