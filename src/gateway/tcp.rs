//! TCP. The target is dialled while the SYN is held, so `connect` ends in the sandbox as it would outside.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use policy::Handling;
use rustix::net::{RecvFlags, SocketFlags};
use sys::queue;
use sys::sockets::{self, Transport, watch};
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;
use wire::packet::{Syn, Unreachable};

use super::dial::{Dialler, disable_pacing};
use super::judge::Attempt;
use super::stream::{Pipeline, Upstream};
use super::{Flow, Shared, spawn_reader, take_all, trace_unless_empty};
use crate::trace::OrTrace;
use crate::wiring::MARK_RELAY;

const MOST_CONNECTIONS: usize = 8192;
/// Past it, a repeated SYN counts as a new attempt.
const MOST_UNANSWERED: usize = 1024;
/// A client that gave up meanwhile never completes the handshake.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);

enum Pending {
    Dialling,
    Released(Service, Instant),
}

/// Who gets the connection once its handshake is complete.
enum Service {
    Dns,
    Http(Box<Attempt>, Handling),
    Relay(Upstream),
}

pub struct Relay {
    shared: Shared,
    queues: [AsyncFd<OwnedFd>; 2],
    listener: AsyncFd<OwnedFd>,
    dialler: Rc<Dialler>,
    pipeline: Pipeline,
    pending: RefCell<HashMap<Flow, Pending>>,
    /// The latest SYNs that got no answer, and that the kernel will therefore repeat.
    unanswered: RefCell<VecDeque<Syn>>,
    open: Cell<usize>,
}

/// A SYN in a queue.
#[derive(Clone, Copy)]
struct Held {
    lane: usize,
    id: u32,
    syn: Syn,
}

impl Relay {
    pub fn new(
        shared: Shared,
        [near, far]: [OwnedFd; 2],
        listener: OwnedFd,
        dialler: Rc<Dialler>,
        pipeline: Pipeline,
    ) -> io::Result<Self> {
        // Accepted sockets inherit this.
        disable_pacing(&listener);
        let (queues, listener) = ([watch(near)?, watch(far)?], watch(listener)?);
        let (pending, unanswered, open) = Default::default();
        Ok(Self { shared, queues, listener, dialler, pipeline, pending, unanswered, open })
    }

    pub fn serve(self: &Rc<Self>) {
        for lane in 0..self.queues.len() {
            spawn_reader(self, move |relay| &relay.queues[lane], move |relay| relay.take_syn(lane));
        }
        spawn_reader(self, |relay| &relay.listener, Self::take_connection);
    }

    /// Takes all that waits in the sockets now.
    pub fn take_pending(self: &Rc<Self>) {
        (0..self.queues.len()).for_each(|lane| take_all(|| self.take_syn(lane)));
        take_all(|| self.take_connection());
    }

    /// How many SYNs the kernel dropped from each queue.
    pub fn dropped(&self) -> [u64; 2] {
        self.queues.each_ref().map(|queue| sockets::dropped(queue).into())
    }

    fn take_syn(self: &Rc<Self>, lane: usize) -> io::Result<()> {
        let mut datagram = [0; 1024];
        let (length, _) = rustix::net::recv(&self.queues[lane], &mut datagram, RecvFlags::DONTWAIT)?;
        for (id, packet) in queue::held(&datagram[..length]) {
            match Syn::parse(packet) {
                Some(syn) => self.decide(Held { lane, id, syn }),
                None => {
                    self.shared.judge.count_overflow("TCP", "a SYN that cannot be read");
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
        let judge = &self.shared.judge;
        let attempt = match (!judge.serves_dns(flow.to)).then(|| judge.admit(Transport::Tcp, flow)).transpose() {
            Ok(attempt) => attempt,
            Err(refusal) => return self.pass_on(held, &refusal.into()),
        };
        let handling = attempt.as_ref().and_then(|attempt| judge.served_as_http(attempt));
        attempt.iter().filter(|_| handling.is_none()).for_each(|attempt| judge.sweep.borrow_mut().tried(attempt));
        if self.open.get() + self.pending.borrow().len() >= MOST_CONNECTIONS {
            self.shared.judge.count_overflow(flow.to, "too many connections");
            return self.refuse(held, &held.syn.reset());
        }
        self.pending.borrow_mut().insert(flow, Pending::Dialling);
        let relay = self.clone();
        tokio::task::spawn_local(async move {
            match (attempt, handling) {
                (None, _) => relay.release(held, Service::Dns),
                (Some(attempt), Some(handling)) => relay.release(held, Service::Http(attempt.into(), handling)),
                (Some(attempt), None) => match relay.dialler.dial(&attempt).await {
                    Ok(dialled) => {
                        relay.release(held, Service::Relay(relay.pipeline.upstream(&attempt, dialled)));
                        relay.shared.judge.sweep.borrow_mut().answered(flow.to);
                        relay.shared.judge.reached(&attempt);
                    }
                    Err(error) => {
                        tracing::debug!("cannot connect to {}: {error}", attempt.shown);
                        relay.pass_on(held, &error);
                    }
                },
            }
        });
    }

    fn refuse(&self, held: Held, answer: &[u8]) {
        self.shared.injector.inject(held.syn.flow, answer);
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

    fn release(self: &Rc<Self>, held: Held, service: Service) {
        let flow = held.syn.flow;
        self.pending.borrow_mut().insert(flow, Pending::Released(service, Instant::now()));
        self.verdict(held.lane, held.id, Some(MARK_RELAY));
        // As a rule the handshake is complete by the time that the verdict returns.
        self.take_connection().unwrap_or_else(|error| trace_unless_empty(&error));
        if self.pending.borrow().contains_key(&flow) {
            let relay = self.clone();
            tokio::task::spawn_local(async move {
                tokio::time::sleep(HANDSHAKE_PATIENCE).await;
                let mut pending = relay.pending.borrow_mut();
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
        let Some(Pending::Released(service, _)) = self.pending.borrow_mut().remove(&flow) else {
            return Ok(());
        };
        let (client, relay) = (TcpStream::from_std(client)?, self.clone());
        let delivery = match &service {
            Service::Relay(upstream) => upstream.begin_delivery(&self.shared.deliveries),
            Service::Http(attempt, _) => self.shared.deliveries.begin(attempt.shown.clone(), None),
            Service::Dns => self.shared.deliveries.begin(flow.to.to_string(), None),
        };
        self.open.update(|open| open + 1);
        tokio::task::spawn_local(async move {
            match service {
                Service::Relay(upstream) => relay.pipeline.run(client, upstream, delivery).await,
                Service::Http(attempt, handling) => {
                    relay.pipeline.serve_http(client, *attempt, handling, delivery).await
                }
                Service::Dns => {
                    Box::pin(relay.shared.dns.serve_stream(flow, client)).await.or_trace("answer DNS over TCP");
                }
            }
            relay.open.update(|open| open - 1);
        });
        Ok(())
    }
}
