//! Takes the packets that the sandbox's firewall holds or diverts. A SYN is released once its target has answered.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Instant;

use futures_util::future::LocalBoxFuture;
use rustix::net::{RecvFlags, SocketFlags};
use sys::queue;
use sys::sockets::{self, Diverted, watch};
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use wire::packet::{Syn, Unreachable};

use super::inject::Injector;
use super::{Entrance, Flow, HANDSHAKE_PATIENCE, Relays, Replies, read, take_all, trace_unless_empty};
use crate::gateway::dial::disable_pacing;
use crate::gateway::tcp::Opened;
use crate::trace::OrTrace;
use crate::wiring::{self, MARK_RELAY};

/// Past it, a repeated SYN counts as a new attempt.
const MOST_UNANSWERED: usize = 1024;

/// Where the traffic goes: to the relays, or out of a microVM.
pub trait Services: 'static {
    type Opened: 'static;

    /// The errors are the client's, and `TimedOut` means silence.
    fn open(&self, flow: Flow) -> io::Result<LocalBoxFuture<'static, io::Result<Self::Opened>>>;

    fn serve(&self, client: std::net::TcpStream, from: SocketAddr, opened: Self::Opened) -> io::Result<()>;

    fn take_datagram(&self, flow: Flow, payload: &[u8]);

    fn count_unreadable(&self) {}
}

impl Services for Relays {
    type Opened = Opened;

    fn open(&self, flow: Flow) -> io::Result<LocalBoxFuture<'static, io::Result<Opened>>> {
        Ok(Box::pin(self.tcp.open(flow)?))
    }

    fn serve(&self, client: std::net::TcpStream, from: SocketAddr, opened: Opened) -> io::Result<()> {
        spawn_local(self.tcp.serve(TcpStream::from_std(client)?, from, opened));
        Ok(())
    }

    fn take_datagram(&self, flow: Flow, payload: &[u8]) {
        self.udp.take(flow, payload);
    }

    fn count_unreadable(&self) {
        self.judge.count_overflow("TCP", "a SYN that cannot be read");
    }
}

enum Pending<Opened> {
    Dialling,
    Released(Opened, Instant),
}

pub struct Packets<S: Services> {
    pub(super) relays: S,
    injector: Rc<Injector>,
    queues: [AsyncFd<OwnedFd>; 2],
    datagrams: [AsyncFd<OwnedFd>; 3],
    listener: AsyncFd<OwnedFd>,
    /// For one datagram at a time.
    buffer: RefCell<Vec<u8>>,
    pending: RefCell<HashMap<Flow, Pending<S::Opened>>>,
    /// The latest SYNs that got no answer, and that the kernel will therefore repeat.
    unanswered: RefCell<VecDeque<Syn>>,
}

/// A SYN in a queue.
#[derive(Clone, Copy)]
struct Held {
    lane: usize,
    id: u32,
    syn: Syn,
}

impl<S: Services> Entrance for Packets<S> {
    fn serve(self: Rc<Self>) {
        for lane in 0..self.queues.len() {
            let it = self.clone();
            spawn_local(async move { read(&it.queues[lane], || it.take_syn(lane)).await });
        }
        for lane in 0..self.datagrams.len() {
            let it = self.clone();
            spawn_local(async move { read(&it.datagrams[lane], || it.take_datagram(lane)).await });
        }
        spawn_local(async move { read(&self.listener, || self.take_connection()).await });
    }

    fn take_pending(self: Rc<Self>) {
        (0..self.queues.len()).for_each(|lane| take_all(|| self.take_syn(lane)));
        take_all(|| self.take_connection());
        (0..self.datagrams.len()).for_each(|lane| take_all(|| self.take_datagram(lane)));
    }

    fn dropped(&self) -> [u64; 2] {
        let [near_syns, far_syns] = self.queues.each_ref().map(|queue| u64::from(sockets::dropped(queue)));
        let [near, far, queries] = self.datagrams.each_ref().map(|socket| u64::from(sockets::dropped(socket)));
        [near_syns + near, far_syns + far + queries]
    }
}

impl<S: Services> Packets<S> {
    pub fn new(sockets: wiring::Packets, relays: impl FnOnce(Rc<dyn Replies>) -> S) -> io::Result<Self> {
        let wiring::Packets { queues: [near_syns, far_syns], datagrams: [near, far, dns], listener, raw_v4, raw_v6 } =
            sockets;
        // Accepted sockets inherit this.
        disable_pacing(&listener);
        let injector = Rc::new(Injector::new(raw_v4, raw_v6));
        Ok(Self {
            relays: relays(injector.clone()),
            injector,
            queues: [watch(near_syns)?, watch(far_syns)?],
            datagrams: [watch(near)?, watch(far)?, watch(dns)?],
            listener: watch(listener)?,
            buffer: vec![0; 64 << 10].into(),
            pending: RefCell::default(),
            unanswered: RefCell::default(),
        })
    }

    pub fn replies(&self) -> Rc<dyn Replies> {
        self.injector.clone()
    }

    fn take_datagram(&self, lane: usize) -> io::Result<()> {
        let mut buffer = self.buffer.borrow_mut();
        let Diverted { length, from, to } = sockets::receive_diverted(&self.datagrams[lane], &mut buffer)?;
        self.relays.take_datagram(Flow { from, to }, &buffer[..length]);
        Ok(())
    }

    fn take_syn(self: &Rc<Self>, lane: usize) -> io::Result<()> {
        let mut datagram = [0; 1024];
        let (length, _) = rustix::net::recv(&self.queues[lane], &mut datagram, RecvFlags::DONTWAIT)?;
        for (id, packet) in queue::held(&datagram[..length]) {
            match Syn::parse(packet) {
                Some(syn) => self.decide(Held { lane, id, syn }),
                None => {
                    self.relays.count_unreadable();
                    self.verdict(lane, id, None);
                }
            }
        }
        Ok(())
    }

    fn verdict(&self, lane: usize, id: u32, mark: Option<u32>) {
        // If this fails the packet stays held, and the client's next try gets a verdict of its own.
        queue::release(&self.queues[lane], lane as u16, id, mark).or_trace("release a SYN");
    }

    fn decide(self: &Rc<Self>, held: Held) {
        let flow = held.syn.flow;
        match self.pending.borrow().get(&flow) {
            Some(Pending::Dialling) => return self.verdict(held.lane, held.id, None),
            Some(Pending::Released(..)) => return self.verdict(held.lane, held.id, Some(MARK_RELAY)),
            None if self.unanswered.borrow().contains(&held.syn) => return self.verdict(held.lane, held.id, None),
            None => {}
        }
        let opening = match self.relays.open(flow) {
            Ok(opening) => opening,
            Err(error) => return self.pass_on(held, &error),
        };
        self.pending.borrow_mut().insert(flow, Pending::Dialling);
        let entrance = self.clone();
        spawn_local(async move {
            match opening.await {
                Ok(opened) => entrance.release(held, opened),
                Err(error) => entrance.pass_on(held, &error),
            }
        });
    }

    fn refuse(&self, held: Held, answer: &[u8]) {
        self.injector.inject(held.syn.flow, answer);
        self.verdict(held.lane, held.id, None);
    }

    /// Gives the client the error that the judge or the dial gave.
    fn pass_on(&self, held: Held, error: &io::Error) {
        self.pending.borrow_mut().remove(&held.syn.flow);
        match error.kind() {
            io::ErrorKind::TimedOut => {
                let mut unanswered = self.unanswered.borrow_mut();
                unanswered.truncate(MOST_UNANSWERED - 1);
                unanswered.push_front(held.syn);
                self.verdict(held.lane, held.id, None);
            }
            io::ErrorKind::HostUnreachable => self.refuse(held, &held.syn.unreachable(Unreachable::Host)),
            io::ErrorKind::NetworkUnreachable => self.refuse(held, &held.syn.unreachable(Unreachable::Network)),
            _ => self.refuse(held, &held.syn.reset()),
        }
    }

    fn release(self: &Rc<Self>, held: Held, opened: S::Opened) {
        let flow = held.syn.flow;
        self.pending.borrow_mut().insert(flow, Pending::Released(opened, Instant::now()));
        self.verdict(held.lane, held.id, Some(MARK_RELAY));
        // As a rule the handshake is complete by the time that the verdict returns.
        self.take_connection().unwrap_or_else(|error| trace_unless_empty(&error));
        if self.pending.borrow().contains_key(&flow) {
            let entrance = self.clone();
            spawn_local(async move {
                tokio::time::sleep(HANDSHAKE_PATIENCE).await;
                let mut pending = entrance.pending.borrow_mut();
                if matches!(pending.get(&flow), Some(Pending::Released(_, since)) if since.elapsed() >= HANDSHAKE_PATIENCE)
                {
                    tracing::debug!("the client gave up its connection to {}", flow.to);
                    pending.remove(&flow);
                }
            });
        }
    }

    fn take_connection(self: &Rc<Self>) -> io::Result<()> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (client, from) = rustix::net::acceptfrom_with(&self.listener, flags)?;
        let client = std::net::TcpStream::from(client);
        let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let from = from.and_then(|from| from.try_into().ok()).ok_or(io::ErrorKind::InvalidData)?;
        let flow = Flow { from: plain(from), to: plain(client.local_addr()?) };
        if let Some(Pending::Released(opened, _)) = self.pending.borrow_mut().remove(&flow) {
            self.relays.serve(client, flow.from, opened)?;
        }
        Ok(())
    }
}
