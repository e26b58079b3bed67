//! Turns the addresses that the kernel reports back into those that the tests used.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use rustix::io::Result;
use sys::sockets::Transport;

use super::internet::{self, Facts};
use super::messages::HEADER_BYTES;
use super::{Address, Network};
use crate::call::{Call, Memory, Outcome, Step};

const MOST_MESSAGES: u32 = 1024;

/// Where a call puts an address.
#[derive(Clone, Copy)]
struct Buffer {
    address: u64,
    size: usize,
    length_at: u64,
}

impl Buffer {
    fn new(memory: &Memory, address: u64, length_at: u64) -> Result<Self> {
        Ok(Self { address, size: memory.int(length_at)?.max(0) as usize, length_at })
    }

    /// `own` is the address that the tests gave for an alias. One that was cut short is left as it is.
    fn restore(self, network: &Network, memory: &Memory, own: Option<IpAddr>) -> Result<()> {
        let length = memory.int(self.length_at)? as usize;
        if self.address == 0 || length > self.size.min(super::address::LONGEST) {
            return Ok(());
        }
        let seen = match Address::parse(&memory.read(self.address, length)?) {
            Ok(Address::Internet { at, is_wide }) => {
                let meaning = network.aliases.meaning(at.ip()).or(own.filter(|_| at.ip() == Ipv4Addr::LOCALHOST));
                let alias = meaning.map(|address| SocketAddr::new(own.unwrap_or(address), at.port()));
                let seen = alias.or_else(|| network.targets.get(&at.ip()).copied());
                seen.filter(|seen| is_wide || seen.is_ipv4()).map(|at| Address::Internet { at, is_wide })
            }
            Ok(Address::Path(path)) => network.unix_names.get(&path).cloned().map(Address::Path),
            Ok(Address::Abstract(name)) => {
                name.strip_prefix(network.aliases.prefix().as_bytes()).map(|it| Address::Abstract(it.into()))
            }
            _ => None,
        };
        let Some(Ok(mut bytes)) = seen.map(|seen| seen.encode()) else { return Ok(()) };
        memory.write(self.length_at, &(bytes.len() as u32).to_ne_bytes())?;
        // Go reads a name up to its first zero, whatever its length, so nothing of a longer one may stay.
        bytes.resize(bytes.len().max(length).min(self.size), 0);
        memory.write(self.address, &bytes)
    }
}

fn restore_afterwards(call: &mut Call<'_>, index: usize, own: Option<IpAddr>) -> Outcome {
    let buffer = Buffer::new(call.memory, call.arguments[index], call.arguments[index + 1])?;
    call.on_success(move |state, memory, result| buffer.restore(&state.network, memory, own).map(|()| result));
    Ok(Step::Run)
}

/// The address that the machine would send from. Asking sends no packet.
fn source_for(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, 9)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

/// A server that takes both families has one alias. So only its peer tells that an accepted socket was called as `::1`.
fn look_at_peer_first(call: &mut Call<'_>, inode: u64) -> Outcome {
    let buffer = Buffer::new(call.memory, call.arguments[1], call.arguments[2])?;
    call.number = libc::SYS_getpeername;
    call.held.finish.push(Box::new(move |state, memory, result| {
        let peer = Address::read(memory, buffer.address, memory.int(buffer.length_at)?.min(buffer.size as i32));
        let peer = if let (0, Ok(Address::Internet { at, .. })) = (result, peer) { Some(at.ip()) } else { None };
        let meaning = peer.and_then(|peer| state.network.aliases.meaning(peer)).filter(IpAddr::is_ipv6);
        state.network.socket(inode).bound = meaning;
        memory.write(buffer.length_at, &(buffer.size as u32).to_ne_bytes()).map(|()| None)
    }));
    Ok(Step::Run)
}

pub fn own_name(call: &mut Call<'_>) -> Outcome {
    let facts = internet::facts(call)?;
    let socket = facts.and_then(|facts| call.state.network.sockets.get(&facts.inode).copied());
    if let (None, Some(Facts { inode, transport: Transport::Tcp, is_ipv6: true })) = (socket, facts) {
        return look_at_peer_first(call, inode);
    }
    // Once it is connected, a socket that is bound to every address has one.
    let own = socket.and_then(|socket| match socket.peer {
        Some(peer) if socket.bound.is_none_or(|own| own.is_unspecified()) => source_for(peer.ip()),
        _ => socket.bound,
    });
    restore_afterwards(call, 1, own)
}

pub fn connected_name(call: &mut Call<'_>) -> Outcome {
    let peer = internet::facts(call)?.and_then(|facts| call.state.network.sockets.get(&facts.inode)?.peer);
    restore_afterwards(call, 1, peer.map(|peer| peer.ip()))
}

/// For a call whose argument of this number is the buffer, and whose next points at the length.
pub fn peer_name(call: &mut Call<'_>, index: usize) -> Outcome {
    if call.arguments[index] == 0 { Ok(Step::Run) } else { restore_afterwards(call, index, None) }
}

/// For `recvmsg` and `recvmmsg`.
pub fn senders(call: &mut Call<'_>, count: u32) -> Outcome {
    let headers = (0..count.min(MOST_MESSAGES))
        .map(|index| call.arguments[1].wrapping_add(u64::from(index) * (HEADER_BYTES + 8)));
    let buffer = |header: u64| Buffer::new(call.memory, call.memory.words::<1>(header)?[0], header.wrapping_add(8));
    let (buffers, is_one) = (headers.map(buffer).collect::<Result<Vec<_>>>()?, call.number == libc::SYS_recvmsg);
    if buffers.iter().any(|buffer| buffer.address != 0) {
        call.on_success(move |state, memory, result| {
            let mut filled = buffers.iter().take(if is_one { 1 } else { result as usize });
            filled.try_for_each(|buffer| buffer.restore(&state.network, memory, None)).map(|()| result)
        });
    }
    Ok(Step::Run)
}
