//! Under the broker, each target of datagrams has a socket of the gateway's that stands for it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use policy::{NetworkPolicy, Reason};
use socket2::{Domain, SockRef, Socket, Type};
use sys::sockets::{self, Transport, watch};
use tokio::io::unix::AsyncFd;
use tokio::task::AbortHandle;

use super::{Flow, Replies, read, take_all};
use crate::gateway::udp;
use crate::trace::OrTrace;
use crate::wiring::Rendezvous;

/// The numbers of their addresses. When all are in use, the oldest makes room.
const FIRST: u16 = 256;
pub const END: u16 = FIRST + 1024;
const BUFFER_BYTES: usize = 4 << 20;
const PROBE: &[u8] = b"contain-tests: this datagram is meant to be refused";

struct Outlet {
    socket: Rc<AsyncFd<OwnedFd>>,
    at: SocketAddr,
    reader: AbortHandle,
}

pub struct Outlets {
    rendezvous: Rc<Rendezvous>,
    by_target: RefCell<HashMap<SocketAddr, Outlet>>,
    oldest_first: RefCell<VecDeque<SocketAddr>>,
    count: Cell<u16>,
    /// By those that have made room.
    lost: Cell<u64>,
    /// For one datagram at a time.
    buffer: RefCell<Vec<u8>>,
}

impl Outlets {
    pub fn new(rendezvous: Rc<Rendezvous>) -> Self {
        let (by_target, oldest_first, count, lost) = Default::default();
        Self { rendezvous, by_target, oldest_first, count, lost, buffer: vec![0; 64 << 10].into() }
    }

    pub fn open(self: &Rc<Self>, to: SocketAddr, relay: &Rc<udp::Relay>) -> io::Result<SocketAddr> {
        if let Some(outlet) = self.by_target.borrow().get(&to) {
            return Ok(outlet.at);
        }
        let address = self.rendezvous.aliases.numbered(FIRST + self.count.get());
        // A port that the kernel chose would be given up at the first refusal.
        let ((), at) =
            broker::bind_unshared(Transport::Udp, || Ok(((), UdpSocket::bind((address, 0))?.local_addr()?)))?;
        let socket = UdpSocket::bind(at)?;
        socket.set_nonblocking(true)?;
        SockRef::from(&socket).set_recv_buffer_size(BUFFER_BYTES)?;
        let socket = Rc::new(watch(socket.into())?);
        self.make_room(relay);
        self.count.update(|count| (count + 1) % (END - FIRST));
        let (outlets, own, relay) = (self.clone(), socket.clone(), relay.clone());
        let reader = tokio::task::spawn_local(async move { read(&own, || outlets.take(&own, to, &relay)).await });
        self.by_target.borrow_mut().insert(to, Outlet { socket, at, reader: reader.abort_handle() });
        self.oldest_first.borrow_mut().push_back(to);
        self.rendezvous.outlets.borrow_mut().insert(to, at);
        Ok(at)
    }

    fn make_room(&self, relay: &Rc<udp::Relay>) {
        let is_full = self.oldest_first.borrow().len() == usize::from(END - FIRST);
        let Some(oldest) = is_full.then(|| self.oldest_first.borrow_mut().pop_front()).flatten() else { return };
        self.take_waiting(oldest, relay);
        self.rendezvous.outlets.borrow_mut().remove(&oldest);
        if let Some(outlet) = self.by_target.borrow_mut().remove(&oldest) {
            self.lost.update(|lost| lost + u64::from(sockets::dropped(&outlet.socket)));
            outlet.reader.abort();
        }
    }

    fn take(&self, socket: &AsyncFd<OwnedFd>, to: SocketAddr, relay: &Rc<udp::Relay>) -> io::Result<()> {
        let mut buffer = self.buffer.borrow_mut();
        let (length, _, from) = rustix::net::recvfrom(socket, &mut buffer[..], rustix::net::RecvFlags::DONTWAIT)?;
        let from = from.and_then(|from| SocketAddr::try_from(from).ok()).ok_or(io::ErrorKind::InvalidData)?;
        if buffer[..length] != *PROBE {
            relay.take(Flow { from, to }, &buffer[..length]);
        }
        Ok(())
    }

    fn take_waiting(&self, to: SocketAddr, relay: &Rc<udp::Relay>) {
        let socket = self.by_target.borrow().get(&to).map(|outlet| outlet.socket.clone());
        socket.iter().for_each(|socket| take_all(|| self.take(socket, to, relay)));
    }

    pub fn take_pending(&self, relay: &Rc<udp::Relay>) {
        self.oldest_first.borrow().iter().for_each(|to| self.take_waiting(*to, relay));
    }

    pub fn dropped(&self, policy: &NetworkPolicy) -> [u64; 2] {
        let mut counts = [0, self.lost.get()];
        for (to, outlet) in self.by_target.borrow().iter() {
            let is_near = matches!(policy.judge(&(*to).into()).reason, Reason::Preset(_)) && to.port() != 53;
            counts[usize::from(!is_near)] += u64::from(sockets::dropped(&outlet.socket));
        }
        counts
    }
}

impl Replies for Outlets {
    fn reply(&self, flow: Flow, payload: &[u8]) {
        if let Some(outlet) = self.by_target.borrow().get(&flow.to) {
            SockRef::from(outlet.socket.get_ref()).send_to(payload, &flow.from.into()).or_trace("pass a datagram back");
        }
    }

    /// Only the kernel can send that error. So a twin of the tests' socket sends a datagram while the outlet takes none,
    /// and the error goes to the one of the two that is connected. One that is not allows no twin, and would hear nothing.
    fn refuse(&self, flow: Flow) {
        let provoke = |outlet: &Outlet| {
            let twin = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
            twin.set_reuse_address(true)?;
            twin.bind(&flow.from.into())?;
            rustix::net::connect(&outlet.socket, &outlet.at)?;
            let sent = twin.send_to(PROBE, &outlet.at.into());
            rustix::net::connect_unspec(&outlet.socket)?;
            sent
        };
        self.by_target.borrow().get(&flow.to).map(provoke).transpose().or_trace("refuse a datagram");
    }
}
