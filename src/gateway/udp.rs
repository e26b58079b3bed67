//! UDP. Each allowed flow gets a socket on the runner, and its replies are injected under the target's address.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Instant;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::task::AbortHandle;

use super::inspect::Inspection;
use super::judge::Attempt;
use super::{Flow, Gateway, packet};
use crate::policy::Host;
use crate::sys::sockets::{self, Diverted, Transport};

/// Past this, the flow that was silent longest makes room.
const MOST_FLOWS: usize = 1024;
const MOST_WAITING_FOR_A_NAME: usize = 256;

struct Outlet {
    socket: Rc<UdpSocket>,
    replies: AbortHandle,
    last_used: Instant,
    inspection: Option<Box<Inspection>>,
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.replies.abort();
    }
}

#[derive(Default)]
pub struct Flows {
    outlets: RefCell<HashMap<Flow, Outlet>>,
    /// Each datagram that waits for a name to be resolved holds a clone.
    waiting: Rc<()>,
}

impl Gateway {
    pub(super) fn take_datagram(self: &Rc<Self>, lane: usize) -> io::Result<()> {
        let mut buffer = self.buffer.borrow_mut();
        let Diverted { length, from, to } = sockets::receive_diverted(&self.datagrams[lane], &mut buffer)?;
        let (flow, payload) = (Flow { from, to }, &buffer[..length]);
        if to.port() == 53 {
            self.serve_dns_datagram(flow, payload);
        } else if !self.send(flow, payload) {
            match self.judge(Transport::Udp, flow) {
                None => self.inject(flow, &packet::datagram_refusal(flow)),
                Some(attempt) => self.send_first(flow, attempt, payload),
            }
        }
        Ok(())
    }

    /// Says whether the flow is known.
    fn send(&self, flow: Flow, payload: &[u8]) -> bool {
        let mut outlets = self.flows.outlets.borrow_mut();
        let Some(outlet) = outlets.get_mut(&flow) else { return false };
        outlet.last_used = Instant::now();
        outlet.inspection.take_if(|inspection| self.inspect(inspection, payload).is_break());
        let socket = SockRef::from(&*outlet.socket);
        // A refusal concerns the datagram before, and has kept this one from being sent.
        if socket.send(payload).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            self.inject(flow, &packet::datagram_refusal(flow));
            _ = socket.send(payload);
        }
        true
    }

    fn send_first(self: &Rc<Self>, flow: Flow, attempt: Attempt, payload: &[u8]) {
        self.reached(&attempt);
        self.sweep.borrow_mut().tried(&attempt);
        if let Host::Address(_) = attempt.target.host {
            return self.open_and_send(&attempt, &[flow.to], payload);
        }
        if Rc::strong_count(&self.flows.waiting) > MOST_WAITING_FOR_A_NAME {
            return self.count_overflow();
        }
        let (gateway, payload) = (self.clone(), payload.to_vec());
        let held = (self.flows.waiting.clone(), self.undelivered.begin());
        tokio::task::spawn_local(async move {
            let addresses = gateway.addresses(&attempt).await.unwrap_or_default();
            if !gateway.send(flow, &payload) {
                gateway.open_and_send(&attempt, &addresses, &payload);
            }
            drop(held);
        });
    }

    fn open_and_send(self: &Rc<Self>, attempt: &Attempt, addresses: &[SocketAddr], payload: &[u8]) {
        let flow = attempt.flow;
        let Some(socket) = addresses.iter().find_map(|address| connected(*address).ok()).map(Rc::new) else {
            return self.inject(flow, &packet::datagram_refusal(flow));
        };
        let replies = tokio::task::spawn_local(self.clone().return_replies(flow, socket.clone())).abort_handle();
        let mut outlets = self.flows.outlets.borrow_mut();
        if outlets.len() >= MOST_FLOWS
            && let Some((&stalest, _)) = outlets.iter().min_by_key(|(_, outlet)| outlet.last_used)
        {
            outlets.remove(&stalest);
        }
        outlets
            .insert(flow, Outlet { socket, replies, last_used: Instant::now(), inspection: self.inspection(attempt) });
        drop(outlets);
        self.send(flow, payload);
    }

    async fn return_replies(self: Rc<Self>, flow: Flow, socket: Rc<UdpSocket>) {
        loop {
            let reply = || {
                let mut buffer = self.buffer.borrow_mut();
                let (length, _) = rustix::net::recv(&*socket, &mut buffer[..], rustix::net::RecvFlags::DONTWAIT)?;
                self.sweep.borrow_mut().answered(flow.to);
                Ok(packet::datagram_reply(flow, &buffer[..length]))
            };
            let packet = socket.async_io(Interest::READABLE | Interest::ERROR, reply).await;
            self.inject(flow, &packet.unwrap_or_else(|_| packet::datagram_refusal(flow)));
        }
    }
}

pub fn connected(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.connect(&address.into())?;
    UdpSocket::from_std(socket.into())
}
