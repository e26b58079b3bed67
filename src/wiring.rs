//! Where the sandbox's network meets the gateway: what one side builds and the other serves.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use broker::{Aliases, Answer, Layout, Question};
use protocol::Channel;
use rustix::net::SocketAddrUnix;

/// The sandbox's own addresses: the first of the ranges that are reserved for benchmarks and never routed.
/// Past the first 256, the rest of each range provides the placeholders for names.
pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 1);
/// Programs find it in the default route. Like any address, it leads to the gateway.
pub const ROUTER_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 254);
/// The tests' Docker engine, from which its containers' packets come.
pub const ENGINE_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
/// What the tests' own sockets may take, besides loopback and multicast. The last is their network's broadcast address.
pub const OWN_ADDRESSES: [IpAddr; 3] =
    [IpAddr::V4(OWN_V4), IpAddr::V6(OWN_V6), IpAddr::V4(Ipv4Addr::new(198, 18, 0, 255))];
/// What the machine's own name stands for in the sandbox, unless the runner gives it another loopback address.
pub const OWN_NAME: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);
/// Where a server of the tests' may listen, the most usual first.
pub const SERVER_ADDRESSES: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
    IpAddr::V4(OWN_NAME),
    IpAddr::V4(OWN_V4),
    IpAddr::V6(OWN_V6),
];

/// Sends a held SYN on to the gateway's listener.
pub const MARK_RELAY: u32 = 1;
/// Keeps the gateway's own packets from coming back to it.
pub const MARK_INJECTED: u32 = 2;

pub enum Wiring {
    Packets(Packets),
    /// The broker asks where each of the tests' sockets should go.
    Broker {
        questions: Channel<Answer, Question>,
        rendezvous: Rc<Rendezvous>,
    },
}

/// What the preset allows and what lies beyond it have a socket each, so that a flood of allowed traffic cannot make
/// the kernel drop the evidence of a violation.
pub struct Packets {
    /// Held SYNs, indexed by queue number: within the preset, beyond it.
    pub queues: [OwnedFd; 2],
    /// Diverted datagrams: within the preset, beyond it, DNS.
    pub datagrams: [OwnedFd; 3],
    pub listener: OwnedFd,
    pub raw_v4: OwnedFd,
    /// Absent where the kernel has no IPv6.
    pub raw_v6: Option<OwnedFd>,
}

/// Sockets in the sandbox's network namespace for finding out who sent a packet.
pub struct Probes {
    pub diagnostics: OwnedFd,
    pub asker: OwnedFd,
    pub rendezvous: Option<Rc<Rendezvous>>,
}

/// Under the broker, what lets an observer tell the kernel's addresses and paths from those that the tests know.
pub struct Rendezvous {
    pub aliases: Aliases,
    pub layout: Layout,
    /// The pid and the descriptor behind each connection to the gateway, by where it comes from.
    pub connectors: RefCell<HashMap<SocketAddr, (u32, u32)>>,
    /// For each target of datagrams, the gateway's socket.
    pub outlets: RefCell<HashMap<SocketAddr, SocketAddr>>,
}

impl Rendezvous {
    pub fn new(aliases: Aliases, layout: Layout) -> Self {
        Self { aliases, layout, connectors: RefCell::default(), outlets: RefCell::default() }
    }
}

/// The abstract name of the socket that asks the hooks.
pub const ASKER: &str = "contain-tests/supervisor";

/// Makes a unix datagram socket the one to ask the hooks with. Their answers need an address to go to.
/// `prefix` comes before all of the tests' abstract names.
pub fn asker(socket: OwnedFd, prefix: &str) -> io::Result<OwnedFd> {
    rustix::net::bind(&socket, &SocketAddrUnix::new_abstract_name(format!("{prefix}{ASKER}").as_bytes())?)?;
    Ok(socket)
}
