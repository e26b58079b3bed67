//! Passes descriptors into the guest: each pipe or socket of the host gets a twin there.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::fs::{self, Gid, OFlags, Uid};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair, sockopt};
use rustix::pipe::{PipeFlags, pipe_with};

use super::{Link, Stream};
use crate::messages::{Kind, Twin};

impl Link {
    /// Two descriptors of one pipe share a stream, which keeps their bytes in order.
    pub(crate) fn export(self: &Rc<Self>, descriptors: Vec<OwnedFd>) -> io::Result<Vec<Twin>> {
        let mut twins: Vec<(u64, Twin)> = Vec::new();
        for descriptor in descriptors {
            let inode = fs::fstat(&descriptor)?.st_ino;
            let kind = match sockopt::socket_type(&descriptor) {
                Ok(SocketType::SEQPACKET) => Kind::Packets,
                Ok(_) => Kind::Channel,
                Err(_) if fs::fcntl_getfl(&descriptor)?.contains(OFlags::WRONLY) => Kind::Writable,
                Err(_) => Kind::Readable,
            };
            let known = twins.iter().find(|(other, twin)| (*other, twin.kind) == (inode, kind)).map(|(_, twin)| *twin);
            let twin = known.unwrap_or_else(|| {
                let (stream, twin) = self.reserve(kind);
                stream.carry(descriptor, kind);
                twin
            });
            twins.push((inode, twin));
        }
        Ok(twins.into_iter().map(|(_, twin)| twin).collect())
    }

    /// For a descriptor that is carried later.
    pub(crate) fn reserve(self: &Rc<Self>, kind: Kind) -> (Stream, Twin) {
        let stream = self.open();
        let twin = Twin { stream: stream.id, kind };
        (stream, twin)
    }
}

/// The link's ends of some twins.
pub struct Pairs(Vec<(u64, OwnedFd, Kind)>);

impl Pairs {
    /// Also returns the twins themselves, in the same order.
    pub fn new(twins: &[Twin], uid: u32, gid: u32) -> io::Result<(Self, Vec<OwnedFd>)> {
        let sockets = |kind| socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None);
        let (mut ours, mut theirs) = (Vec::new(), Vec::<OwnedFd>::new());
        for &Twin { stream, kind } in twins {
            if let Some(earlier) = twins[..theirs.len()].iter().position(|twin| twin.stream == stream) {
                theirs.push(theirs[earlier].try_clone()?);
                continue;
            }
            let ((own, twin), kind) = match kind {
                Kind::Writable => (pipe_with(PipeFlags::CLOEXEC)?, Kind::Readable),
                Kind::Readable => {
                    (pipe_with(PipeFlags::CLOEXEC).map(|(exit, entrance)| (entrance, exit))?, Kind::Writable)
                }
                Kind::Packets => (sockets(SocketType::SEQPACKET)?, kind),
                Kind::Channel | Kind::Connection => (sockets(SocketType::STREAM)?, kind),
            };
            fs::fchown(&twin, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))?;
            ours.push((stream, own, kind));
            theirs.push(twin);
        }
        Ok((Self(ours), theirs))
    }

    pub fn carry(self, link: &Rc<Link>) {
        self.0.into_iter().for_each(|(stream, descriptor, kind)| link.accept(stream).carry(descriptor, kind));
    }
}
