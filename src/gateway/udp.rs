//! UDP. Each allowed flow gets a socket on the runner, and its replies come back under the target's address.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use policy::Host;
use socket2::{Domain, SockRef, Socket, Type};
use sys::sockets::Transport;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::task::AbortHandle;

use super::judge::{Attempt, Refusal};
use super::stream::{Inspection, Inspector};
use super::{Delivery, Flow, Shared};
use crate::trace::OrTrace;

/// Past this, the flow that was silent longest makes room.
const MOST_FLOWS: usize = 1024;
/// Of all the datagrams that wait for a name to be resolved or for room. Each counts as `LEAST_COST` or more.
const MOST_WAITING_BYTES: usize = 2 << 20;
const LEAST_COST: usize = 2 << 10;
const QUIC_PORT: u16 = 443;
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

enum Sent {
    Yes,
    NoRoom { shown: String },
    UnknownFlow,
}

struct Outlet {
    socket: Rc<UdpSocket>,
    shown: String,
    replies: AbortHandle,
    last_used: Instant,
    inspection: Option<Box<Inspection>>,
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.replies.abort();
    }
}

pub struct Relay {
    shared: Shared,
    inspector: Inspector,
    /// For one reply at a time.
    buffer: RefCell<Vec<u8>>,
    outlets: RefCell<HashMap<Flow, Outlet>>,
    /// For each flow whose name is being resolved or whose socket is full, its datagrams so far, in order.
    waiting: RefCell<HashMap<Flow, VecDeque<Vec<u8>>>>,
    waiting_bytes: Cell<usize>,
}

impl Relay {
    pub fn new(shared: Shared, inspector: Inspector) -> Self {
        let (outlets, waiting, waiting_bytes) = Default::default();
        Self { shared, inspector, buffer: vec![0; 64 << 10].into(), outlets, waiting, waiting_bytes }
    }

    pub fn take(self: &Rc<Self>, flow: Flow, payload: &[u8]) {
        if self.shared.judge.serves_dns(flow.to) {
            self.shared.dns.serve_datagram(flow, payload);
        } else if self.waiting.borrow().contains_key(&flow) {
            self.keep(flow, payload);
        } else if !self.send(flow, payload) {
            match self.shared.judge.admit(Transport::Udp, flow) {
                Err(Refusal::Silence) => {}
                Err(Refusal::Refused) => self.shared.replies.refuse(flow),
                Ok(attempt) => self.send_first(flow, attempt, payload),
            }
        }
    }

    /// Says whether the flow is known.
    fn send(self: &Rc<Self>, flow: Flow, payload: &[u8]) -> bool {
        let sent = self.try_send(flow, payload);
        if let Sent::NoRoom { shown } = &sent
            && self.keep(flow, payload)
        {
            tokio::task::spawn_local(
                self.clone().send_waiting(flow, self.shared.deliveries.begin(shown.clone(), None)),
            );
        }
        !matches!(sent, Sent::UnknownFlow)
    }

    fn try_send(&self, flow: Flow, payload: &[u8]) -> Sent {
        let mut outlets = self.outlets.borrow_mut();
        let Some(outlet) = outlets.get_mut(&flow) else { return Sent::UnknownFlow };
        outlet.last_used = Instant::now();
        let send = || SockRef::from(&*outlet.socket).send(payload).map_err(|error| error.kind());
        let mut sent = send();
        // A refusal concerns the datagram before, and has kept this one from being sent.
        if sent == Err(io::ErrorKind::ConnectionRefused) {
            self.shared.replies.refuse(flow);
            sent = send();
        }
        if sent == Err(io::ErrorKind::WouldBlock) {
            return Sent::NoRoom { shown: outlet.shown.clone() };
        }
        sent.or_trace(format_args!("send a datagram to {}", outlet.shown));
        if let Some(inspection) = &mut outlet.inspection {
            inspection.search_for_decoys(payload);
        }
        Sent::Yes
    }

    fn send_first(self: &Rc<Self>, flow: Flow, attempt: Attempt, payload: &[u8]) {
        self.shared.judge.sweep.borrow_mut().tried(&attempt);
        if let Host::Address(_) = attempt.target.host {
            self.open(&attempt, &[flow.to]);
            self.send(flow, payload);
        } else if self.keep(flow, payload) {
            let delivery = self.shared.deliveries.begin(attempt.shown.clone(), None);
            tokio::task::spawn_local(self.clone().resolve_and_send(attempt, delivery));
        }
    }

    /// Says whether there was room.
    fn keep(&self, flow: Flow, payload: &[u8]) -> bool {
        let bytes = self.waiting_bytes.get() + payload.len().max(LEAST_COST);
        if bytes > MOST_WAITING_BYTES {
            self.shared.judge.count_overflow(flow.to, "too many waiting datagrams");
            return false;
        }
        self.waiting_bytes.set(bytes);
        self.waiting.borrow_mut().entry(flow).or_default().push_back(payload.into());
        true
    }

    async fn resolve_and_send(self: Rc<Self>, attempt: Attempt, delivery: Delivery) {
        let addresses = self.shared.judge.addresses(&attempt).await;
        let is_dropped = addresses.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut);
        let mut addresses = addresses.or_trace(format_args!("reach {}", attempt.shown)).unwrap_or_default();
        // QUIC encrypts the server's name.
        if attempt.target.port == QUIC_PORT {
            let open = |address: &SocketAddr| self.shared.judge.policy.judge(&(*address).into()).allowed;
            let chosen = addresses.iter().copied().find(open).or(addresses.first().copied());
            addresses =
                chosen.filter(|address| self.shared.judge.allows_quic(&attempt, *address)).into_iter().collect();
        }
        if !is_dropped {
            self.open(&attempt, &addresses);
        }
        self.send_waiting(attempt.flow, delivery).await;
    }

    /// Outside the sandbox a slow link would have made the sender wait.
    async fn send_waiting(self: Rc<Self>, flow: Flow, delivery: Delivery) {
        let next = || self.waiting.borrow_mut().get_mut(&flow)?.pop_front();
        while let Some(payload) = next() {
            while let Sent::NoRoom { .. } = self.try_send(flow, &payload) {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            self.waiting_bytes.update(|bytes| bytes - payload.len().max(LEAST_COST));
            delivery.advance();
        }
        self.waiting.borrow_mut().remove(&flow);
    }

    fn open(self: &Rc<Self>, attempt: &Attempt, addresses: &[SocketAddr]) {
        let flow = attempt.flow;
        let connect = |address: &SocketAddr| connected(*address).or_trace(format_args!("open a socket to {address}"));
        let Some(socket) = addresses.iter().find_map(connect).map(Rc::new) else {
            return self.shared.replies.refuse(flow);
        };
        self.shared.judge.reached(attempt);
        let replies = tokio::task::spawn_local(self.clone().return_replies(flow, socket.clone())).abort_handle();
        let mut outlets = self.outlets.borrow_mut();
        if outlets.len() >= MOST_FLOWS
            && let Some((&stalest, _)) = outlets.iter().min_by_key(|(_, outlet)| outlet.last_used)
        {
            outlets.remove(&stalest);
        }
        let (shown, inspection) = (attempt.shown.clone(), self.inspector.begin(attempt, None));
        outlets.insert(flow, Outlet { socket, shown, replies, last_used: Instant::now(), inspection });
    }

    async fn return_replies(self: Rc<Self>, flow: Flow, socket: Rc<UdpSocket>) {
        loop {
            let reply = || {
                let mut buffer = self.buffer.borrow_mut();
                let (length, _) = rustix::net::recv(&*socket, &mut buffer[..], rustix::net::RecvFlags::DONTWAIT)?;
                self.shared.judge.sweep.borrow_mut().answered(flow.to);
                self.shared.replies.reply(flow, &buffer[..length]);
                Ok(())
            };
            let passed = socket.async_io(Interest::READABLE | Interest::ERROR, reply).await;
            if passed.or_trace(format_args!("receive a datagram from {}", flow.to)).is_none() {
                self.shared.replies.refuse(flow);
            }
        }
    }
}

fn connected(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.connect(&address.into())?;
    UdpSocket::from_std(socket.into())
}
