//! Answers the broker's questions. Each connection gets a listener of its own, whose address stands for the target's.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use broker::{Answer, Question, bind_unshared};
use protocol::Channel;
use socket2::{Domain, SockRef, Socket, Type};
use sys::sockets::{Transport, watch};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::outlets::{self, Outlets};
use super::{Entrance, Flow, HANDSHAKE_PATIENCE, Relays, Replies, trace_unless_empty};
use crate::gateway::dial::disable_pacing;
use crate::gateway::tcp::Opened;
use crate::trace::OrTrace;
use crate::wiring::{OWN_V4, Rendezvous};

/// For so long the client's thread stands still. After that it connects to a listener that does not answer yet, so that its
/// own time-outs work. Its kernel tries again after a second.
const DIAL_PATIENCE: Duration = Duration::from_millis(250);
/// The kernel then tries ever more seldom.
const LATE_HANDSHAKE_PATIENCE: Duration = Duration::from_secs(70);

/// A listener, what its connection leads to, and the pid and descriptor of its client.
type Released = (Rc<AsyncFd<OwnedFd>>, Opened, (u32, u32));

pub struct Brokered {
    pub(super) relays: Relays,
    questions: Channel<Answer, Question>,
    /// A copy of that socket.
    asked: AsyncFd<OwnedFd>,
    rendezvous: Rc<Rendezvous>,
    outlets: Rc<Outlets>,
    /// It never answers.
    silent: (Socket, SocketAddr),
    /// Numbers the listeners' addresses.
    count: Cell<u16>,
    /// By address, those whose client may connect now.
    released: RefCell<HashMap<SocketAddr, Released>>,
}

/// Tells the observers who is behind an address, for as long as it lives.
struct Connector(Rc<Rendezvous>, SocketAddr);

impl Connector {
    fn new(rendezvous: &Rc<Rendezvous>, from: SocketAddr, holder: (u32, u32)) -> Self {
        rendezvous.connectors.borrow_mut().insert(from, holder);
        Self(rendezvous.clone(), from)
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.0.connectors.borrow_mut().remove(&self.1);
    }
}

fn listen(address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    let (listener, at) = bind_unshared(Transport::Tcp, || {
        let listener = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        listener.bind(&address.into())?;
        let at = listener.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        Ok((listener, at))
    })?;
    // Accepted sockets inherit both.
    listener.set_tcp_nodelay(true)?;
    disable_pacing(&listener);
    listener.listen(0).map(|()| (listener, at))
}

/// Fills a listener's queue, so that the kernel drops every SYN until this connection has been accepted.
fn silence(at: SocketAddr) -> io::Result<()> {
    std::net::TcpStream::connect(at).map(drop)
}

impl Entrance for Brokered {
    fn serve(self: Rc<Self>) {
        spawn_local(async move {
            let next = || match self.questions.poll(Some(Duration::ZERO)) {
                true => self.questions.receive(),
                false => Err(io::ErrorKind::WouldBlock.into()),
            };
            // It ends with the broker.
            while let Ok(question) = self.asked.async_io(Interest::READABLE, |_| next()).await {
                self.take(question);
                tokio::task::coop::consume_budget().await;
            }
        });
    }

    /// No question waits: a thread that asked was killed before its call.
    fn take_pending(self: Rc<Self>) {
        let listeners = Vec::from_iter(self.released.borrow().keys().copied());
        listeners
            .into_iter()
            .for_each(|at| self.take_connection(at).unwrap_or_else(|error| trace_unless_empty(&error)));
        self.outlets.take_pending(&self.relays.udp);
    }

    fn dropped(&self) -> [u64; 2] {
        self.outlets.dropped(&self.relays.judge.policy)
    }
}

impl Brokered {
    pub fn new(
        questions: Channel<Answer, Question>,
        rendezvous: Rc<Rendezvous>,
        relays: impl FnOnce(Rc<dyn Replies>) -> Relays,
    ) -> io::Result<Self> {
        let outlets = Rc::new(Outlets::new(rendezvous.clone()));
        let silent = listen(SocketAddr::new(rendezvous.aliases.numbered(u16::MAX - 1), 0))?;
        silence(silent.1)?;
        let (asked, relays) = (watch(questions.as_fd().try_clone_to_owned()?)?, relays(outlets.clone()));
        Ok(Self {
            relays,
            questions,
            asked,
            rendezvous,
            outlets,
            silent,
            count: Cell::new(0),
            released: RefCell::default(),
        })
    }

    fn take(self: &Rc<Self>, question: Question) {
        if question.transport == Transport::Udp {
            return self.answer(question, self.outlets.open(question.to, &self.relays.udp));
        }
        // The client has no address yet, so it is given one that nothing else has.
        let free = u16::MAX - 1 - outlets::END;
        let number = outlets::END + self.count.replace((self.count.get() + 1) % free);
        let connector = Connector::new(&self.rendezvous, (OWN_V4, number).into(), holder(&question));
        match self.relays.tcp.open(Flow { from: connector.1, to: question.to }) {
            Err(error) => self.answer(question, Err(error)),
            Ok(opening) => {
                let entrance = self.clone();
                spawn_local(async move {
                    let connected = entrance.connect(question, number, opening).await;
                    connected.or_trace(format_args!("take a connection to {}", question.to));
                    drop(connector);
                });
            }
        }
    }

    fn answer(&self, question: Question, outcome: io::Result<SocketAddr>) {
        let outcome = outcome.or_else(|error| match error.kind() {
            io::ErrorKind::TimedOut => Ok(self.silent.1),
            io::ErrorKind::HostUnreachable => Err(libc::EHOSTUNREACH),
            io::ErrorKind::NetworkUnreachable => Err(libc::ENETUNREACH),
            _ => Err(libc::ECONNREFUSED),
        });
        self.questions.send(&Answer { question, outcome }).or_trace("answer the broker");
    }

    async fn connect(
        &self,
        question: Question,
        number: u16,
        opening: impl Future<Output = io::Result<Opened>>,
    ) -> io::Result<()> {
        let mut opening = pin!(opening);
        let early = timeout(DIAL_PATIENCE, &mut opening).await.ok().transpose();
        let prepared = early.and_then(|early| {
            let (listener, at) = listen(SocketAddr::new(self.rendezvous.aliases.numbered(number), 0))?;
            early.is_none().then(|| silence(at)).transpose()?;
            Ok((early, Rc::new(watch(listener.into())?), at))
        });
        let (early, listener, at) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => {
                self.answer(question, Err(error));
                return Ok(());
            }
        };
        self.answer(question, Ok(at));
        let (opened, patience) = match early {
            Some(opened) => (opened, HANDSHAKE_PATIENCE),
            // If the dial fails the listener closes, which refuses the client's next try.
            None => (opening.await?, SockRef::from(listener.get_ref()).accept().map(|_| LATE_HANDSHAKE_PATIENCE)?),
        };
        self.released.borrow_mut().insert(at, (listener.clone(), opened, holder(&question)));
        let taken = timeout(patience, listener.async_io(Interest::READABLE, |_| self.take_connection(at))).await;
        self.released.borrow_mut().remove(&at);
        taken?
    }

    fn take_connection(&self, at: SocketAddr) -> io::Result<()> {
        let mut released = self.released.borrow_mut();
        let Some((listener, ..)) = released.get(&at) else { return Ok(()) };
        let (client, from) = SockRef::from(listener.get_ref()).accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
        if let Some(((_, opened, holder), from)) = released.remove(&at).zip(from.as_socket()) {
            // Connections to two listeners may come from one port.
            let from = SocketAddr::new(at.ip(), from.port());
            let connector = Connector::new(&self.rendezvous, from, holder);
            let serving = self.relays.tcp.serve(TcpStream::from_std(client.into())?, from, opened);
            spawn_local(async move {
                serving.await;
                drop(connector);
            });
        }
        Ok(())
    }
}

fn holder(question: &Question) -> (u32, u32) {
    (question.pid as u32, question.descriptor as u32)
}
