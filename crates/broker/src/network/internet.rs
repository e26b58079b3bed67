//! TCP and UDP: to the tests' own sockets directly, and to everything else through the gateway.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::{Errno, Result};
use sys::sockets::{self, Transport};

use super::aliases::free_port;
use super::{Address, Network, Purpose, Routed, put};
use crate::call::{Call, Outcome, Step, errno};
use crate::messages::Question;

const DNS: u16 = 53;
/// For a port that the broker chose, the thread then tries again.
const TAKEN: i64 = -libc::EADDRINUSE as i64;

/// These change nothing about where a packet goes. The rest, such as source routes, devices and multicast groups, are
/// taken and ignored.
#[rustfmt::skip]
const HARMLESS_OPTIONS: [(i32, &[i32]); 2] = {
    use libc::*;
    [
        (SOL_IP, &[IP_TOS, IP_TTL, IP_PKTINFO, IP_MTU_DISCOVER, IP_RECVERR, IP_RECVTTL, IP_RECVTOS, IP_MULTICAST_TTL, IP_MULTICAST_LOOP]),
        (SOL_IPV6, &[IPV6_UNICAST_HOPS, IPV6_MULTICAST_HOPS, IPV6_MULTICAST_LOOP, IPV6_MTU_DISCOVER, IPV6_RECVERR,
            IPV6_RECVPKTINFO, IPV6_RECVHOPLIMIT, IPV6_RECVTCLASS, IPV6_TCLASS]),
    ]
};

/// The socket that a call's first argument names.
#[derive(Clone, Copy)]
pub(super) struct Facts {
    pub inode: u64,
    pub transport: Transport,
    pub is_ipv6: bool,
}

/// Nothing, for a socket of another protocol.
pub(super) fn facts(call: &Call<'_>) -> Result<Option<Facts>> {
    let (path, mut protocol) = (call.descriptor_path(call.int(0)), [0; 32]);
    let inode = rustix::fs::stat(&path).map_err(|_| Errno::BADF)?.st_ino;
    let length = rustix::fs::getxattr(&path, "system.sockprotoname", &mut protocol).map_err(|_| Errno::NOTSOCK)?;
    let (transport, is_ipv6) = match &protocol[..length] {
        b"TCP\0" => (Transport::Tcp, false),
        b"TCPv6\0" => (Transport::Tcp, true),
        b"UDP\0" => (Transport::Udp, false),
        b"UDPv6\0" => (Transport::Udp, true),
        _ => return Ok(None),
    };
    Ok(Some(Facts { inode, transport, is_ipv6 }))
}

impl Network {
    fn is_this_machine(&self, address: IpAddr) -> bool {
        address.is_loopback() || address.is_unspecified() || self.own_addresses.contains(&address)
    }
}

pub(super) fn bind(call: &mut Call<'_>, at: SocketAddr, is_wide: bool) -> Result<Address> {
    let Facts { inode, transport, .. } = facts(call)?.ok_or(Errno::AFNOSUPPORT)?;
    let network = &mut call.state.network;
    if !network.is_this_machine(at.ip()) && !at.ip().is_multicast() {
        return Err(Errno::ADDRNOTAVAIL);
    }
    let is_ipv6_alone = at.ip() == Ipv6Addr::UNSPECIFIED && network.socket(inode).is_ipv6_only;
    let alias = network.aliases.of(if is_ipv6_alone { Ipv6Addr::LOCALHOST.into() } else { at.ip() });
    let port = if at.port() == 0 { free_port(transport).map_err(errno)? } else { at.port() };
    call.held.finish.push(Box::new(move |state, _, result| {
        if result == 0 {
            state.network.socket(inode).bound = Some(at.ip());
        }
        Ok(Some(result).filter(|_| at.port() != 0 || result != TAKEN))
    }));
    Ok(Address::Internet { at: SocketAddr::new(alias, port), is_wide })
}

/// The kernel would bind a socket that has no address yet to all of the machine's. `own` is the one that it gets instead.
fn bind_first(
    call: &mut Call<'_>,
    Facts { inode, transport, is_ipv6 }: Facts,
    own: Option<IpAddr>,
) -> Result<Option<Step>> {
    let own = own.unwrap_or(if is_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() });
    if call.state.network.socket(inode).bound.is_some() {
        return Ok(None);
    }
    let at = SocketAddr::new(call.state.network.aliases.of(own), free_port(transport).map_err(errno)?);
    [call.arguments[1], call.arguments[2]] = put(call, &Address::Internet { at, is_wide: is_ipv6 })?;
    call.number = libc::SYS_bind;
    call.held.finish.push(Box::new(move |state, _, result| {
        // It has one already, if it has been connected.
        let is_bound = result == 0 || result == -i64::from(libc::EINVAL);
        state.network.socket(inode).bound = is_bound.then_some(own);
        Ok(Some(if is_bound || result == TAKEN { 0 } else { result }))
    }));
    Ok(Some(Step::RunFirst))
}

/// The gateway can refuse a datagram only by binding a twin of its socket.
fn share_first(call: &mut Call<'_>, inode: u64) -> Result<Option<Step>> {
    if std::mem::replace(&mut call.state.network.socket(inode).is_shared, true) {
        return Ok(None);
    }
    let on = call.put(&1i32.to_ne_bytes())?;
    call.arguments[1..5].copy_from_slice(&[libc::SOL_SOCKET as u64, libc::SO_REUSEADDR as u64, on, 4]);
    call.number = libc::SYS_setsockopt;
    Ok(Some(Step::RunFirst))
}

/// The address is the socket's and no argument, so all that the broker can do about a swap is to notice it.
pub fn listen(call: &mut Call<'_>) -> Outcome {
    if let Some(first) = facts(call)?.map(|facts| bind_first(call, facts, None)).transpose()?.flatten() {
        return Ok(first);
    }
    let before = open_listeners()?;
    call.on_success(move |state, _, result| {
        if !open_listeners().is_ok_and(|now| now.is_subset(&before)) {
            state.breach = Some("a socket began to listen on every address of the runner");
        }
        Ok(result)
    });
    Ok(Step::Run)
}

/// The inodes of those of this user's that listen on every address.
fn open_listeners() -> Result<HashSet<u32>> {
    let (servers, uid) = (sockets::server_sockets(Transport::Tcp).map_err(errno)?, rustix::process::geteuid().as_raw());
    let open = servers.iter().filter(|it| it.uid == uid && it.address.ip().is_unspecified());
    Ok(open.map(|server| server.inode).collect())
}

pub(super) fn route(call: &mut Call<'_>, to: SocketAddr, is_wide: bool, purpose: Purpose) -> Result<Routed> {
    let facts @ Facts { inode, transport, is_ipv6 } = facts(call)?.ok_or(Errno::AFNOSUPPORT)?;
    let is_udp = transport == Transport::Udp;
    match purpose {
        Purpose::Send(flags) if !is_udp && flags & libc::MSG_FASTOPEN == 0 => return Ok(Routed::Nowhere),
        _ if is_wide && !is_ipv6 => return Err(Errno::AFNOSUPPORT),
        _ if to.ip().is_multicast() || to.ip() == Ipv4Addr::BROADCAST => return Err(Errno::NETUNREACH),
        _ => {}
    }
    let to = match to.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => SocketAddr::new(Ipv4Addr::LOCALHOST.into(), to.port()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => SocketAddr::new(Ipv6Addr::LOCALHOST.into(), to.port()),
        _ => to,
    };
    // So that both ends see `::1`.
    let own = Some(to.ip()).filter(|own| *own == Ipv6Addr::LOCALHOST && purpose == Purpose::Connect);
    if let Some(step) = (is_udp || own.is_some()).then(|| bind_first(call, facts, own)).transpose()?.flatten() {
        return Ok(Routed::First(step));
    }
    let (network, there) = (&mut call.state.network, |at| Ok(Routed::To(Address::Internet { at, is_wide })));
    if purpose == Purpose::Connect {
        network.socket(inode).peer = Some(to);
    }
    // A program may call `connect` again to learn how the first call went.
    if let Some((_, real)) = network.socket(inode).connection.filter(|(target, _)| *target == to) {
        return there(real);
    }
    if network.is_this_machine(to.ip())
        && let Some(own) = network.aliases.own_socket(transport, to).map_err(errno)?
    {
        return there(own);
    }
    if network.aliases.has(to.ip()) {
        return Err(Errno::CONNREFUSED);
    }
    let Some(outlet) = network.outlets.get(&to).copied().filter(|_| is_udp) else {
        let (thread, pid) = (call.thread, call.state.members.process_of(call.thread));
        return Ok(Routed::First(Step::Ask(Question { thread, pid, descriptor: call.int(0), inode, transport, to })));
    };
    let may_be_refused = purpose == Purpose::Connect && to.port() != DNS;
    may_be_refused
        .then(|| share_first(call, inode))
        .transpose()?
        .flatten()
        .map_or(there(outlet), |step| Ok(Routed::First(step)))
}

pub fn set_option(call: &mut Call<'_>) -> Outcome {
    let (level, name) = (call.int(1), call.int(2));
    let is_judged = [libc::SOL_IP, libc::SOL_IPV6, libc::SOL_SOCKET].contains(&level);
    if !is_judged || HARMLESS_OPTIONS.iter().any(|(own, names)| *own == level && names.contains(&name)) {
        return Ok(Step::Run);
    }
    // Every alias is an IPv4 address, so the kernel must not know.
    if let (Some(facts), (libc::SOL_IPV6, libc::IPV6_V6ONLY)) = (facts(call)?, (level, name)) {
        call.state.network.socket(facts.inode).is_ipv6_only = call.memory.int(call.arguments[3])? != 0;
    }
    Ok(Step::Answer(0))
}
