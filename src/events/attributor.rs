//! How an observer learns who is behind what it saw.

use std::net::{IpAddr, SocketAddr};

use policy::finding::Culprit;
use sys::sockets::Transport;

/// Something that the kernel or the gateway saw.
#[derive(Clone, Copy)]
pub enum Activity<'a> {
    /// A TCP client waits for its held packet, so its test cannot have ended; the sender of a datagram does not.
    Connect {
        address: IpAddr,
        name: Option<&'a str>,
        port: u16,
        is_held: bool,
    },
    /// An HTTP request whose client waits for the reply. Ask once for each, in the order of their arrival.
    Request {
        address: IpAddr,
        name: Option<&'a str>,
        port: u16,
        is_first: bool,
    },
    /// Bytes on an open TCP connection. `is_first` says that none came before.
    Data {
        address: IpAddr,
        name: Option<&'a str>,
        port: u16,
        is_first: bool,
    },
    Lookup(&'a str),
    Open(&'a str),
}

pub trait Attributor {
    /// Who owns the socket that sent a packet from `from` to `to`.
    fn behind_socket(&self, transport: Transport, from: SocketAddr, to: SocketAddr, activity: Activity<'_>) -> Culprit;
}
