//! The run's own part of loopback, 127.N.0.0/16. The tests' sockets are bound there, whatever address they ask for, and so
//! are the gateway's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use sys::sockets::{self, Server, Transport};

/// The last byte for IPv6. That of 127.0.0.N is N, and every other address of the machine shares 127.0.0.1's.
const IPV6: u8 = 254;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Aliases(pub u8);

impl Aliases {
    /// Comes before the name of each abstract unix socket.
    pub fn prefix(self) -> String {
        format!("ct{}/", self.0)
    }

    pub fn has(self, address: IpAddr) -> bool {
        matches!(address, IpAddr::V4(address) if address.octets()[..2] == [127, self.0])
    }

    /// Where a socket is bound that asks for this address of the machine.
    pub fn of(self, address: IpAddr) -> IpAddr {
        let last = match address {
            IpAddr::V6(v6) if !v6.is_unspecified() => IPV6,
            IpAddr::V4(v4) if matches!(v4.octets(), [127, 0, 0, 1..IPV6]) => v4.octets()[3],
            _ => 1,
        };
        Ipv4Addr::new(127, self.0, 0, last).into()
    }

    /// The other way.
    pub(super) fn meaning(self, real: IpAddr) -> Option<IpAddr> {
        let IpAddr::V4(real) = real else { return None };
        match real.octets() {
            [127, own, 0, IPV6] if own == self.0 => Some(Ipv6Addr::LOCALHOST.into()),
            [127, own, 0, last] if own == self.0 => Some(Ipv4Addr::new(127, 0, 0, last).into()),
            _ => None,
        }
    }

    /// For the gateway's sockets. `number` is 256 or more.
    pub fn numbered(self, number: u16) -> IpAddr {
        let [high, low] = number.to_be_bytes();
        Ipv4Addr::new(127, self.0, high, low).into()
    }

    /// Where a server of the tests may be that they call by this address.
    pub fn candidates(self, to: SocketAddr) -> [SocketAddr; 2] {
        [self.of(to.ip()), self.of(Ipv4Addr::LOCALHOST.into())].map(|address| SocketAddr::new(address, to.port()))
    }

    /// The tests' own socket for an address of the machine.
    pub fn own_socket(self, transport: Transport, to: SocketAddr) -> io::Result<Option<SocketAddr>> {
        let bound = sockets::receivers(transport)?;
        let is_served = |at: &SocketAddr| bound.iter().any(|it| it.address == *at && (it.is_ipv6 || to.is_ipv4()));
        let Some(own) = self.candidates(to).into_iter().find(is_served) else { return Ok(None) };
        let is_shared = is_wildcard_at(&bound, to.port()) || is_shared_with(other(transport), to.port())?;
        Ok((!is_shared).then_some(own))
    }
}

fn other(transport: Transport) -> Transport {
    if transport == Transport::Tcp { Transport::Udp } else { Transport::Tcp }
}

fn is_wildcard_at(bound: &[Server], port: u16) -> bool {
    bound.iter().any(|it| it.address.ip().is_unspecified() && it.address.port() == port)
}

/// Whether something outside has this port on every address. It would get the traffic for an alias if the tests closed
/// their server, or swapped their client for one of its transport.
fn is_shared_with(transport: Transport, port: u16) -> io::Result<bool> {
    sockets::receivers(transport).map(|bound| is_wildcard_at(&bound, port))
}

/// Binds a socket of the gateway's, as often as it takes to get a port that is not shared. `bind` gives that too.
pub fn bind_unshared<T>(
    transport: Transport,
    bind: impl Fn() -> io::Result<(T, SocketAddr)>,
) -> io::Result<(T, SocketAddr)> {
    loop {
        let (socket, at) = bind()?;
        if !is_shared_with(other(transport), at.port())? {
            return Ok((socket, at));
        }
    }
}

/// One that nothing has on any address. With a port of a server on the runner, the tests would hide that server.
pub(super) fn free_port(transport: Transport) -> io::Result<u16> {
    let kind = if transport == Transport::Tcp { SocketType::STREAM } else { SocketType::DGRAM };
    let probe = || {
        let socket = net::socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC, None)?;
        net::bind(&socket, &SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0))?;
        Ok(((), net::getsockname(&socket)?.try_into()?))
    };
    bind_unshared(transport, probe).map(|((), at)| at.port())
}
