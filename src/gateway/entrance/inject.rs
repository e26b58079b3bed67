//! Puts packets of the gateway's making into the sandbox.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::net::SendFlags;
use wire::packet;

use super::{Flow, Replies};
use crate::trace::OrTrace;

pub struct Injector {
    raw_v4: OwnedFd,
    raw_v6: Option<OwnedFd>,
}

impl Injector {
    pub fn new(raw_v4: OwnedFd, raw_v6: Option<OwnedFd>) -> Self {
        Self { raw_v4, raw_v6 }
    }

    /// Answers the flow's sender. Like any packet, this one may be lost.
    pub fn inject(&self, flow: Flow, packet: &[u8]) {
        if let Some(socket) = if flow.from.is_ipv4() { Some(&self.raw_v4) } else { self.raw_v6.as_ref() } {
            rustix::net::sendto(socket, packet, SendFlags::DONTWAIT, &SocketAddr::new(flow.from.ip(), 0))
                .or_trace(format_args!("send the sandbox a packet from {}", flow.to));
        }
    }
}

impl Replies for Injector {
    fn reply(&self, flow: Flow, payload: &[u8]) {
        self.inject(flow, &packet::datagram_reply(flow, payload));
    }

    fn refuse(&self, flow: Flow) {
        self.inject(flow, &packet::datagram_refusal(flow));
    }
}
