//! Socket calls that no safe wrapper offers, and questions about other processes' sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrIn, SockaddrIn6, SockaddrStorage, recvmsg};

use super::netlink;

/// Lets the event loop say when a socket is readable.
#[cfg(feature = "tokio")]
pub fn watch(socket: std::os::fd::OwnedFd) -> io::Result<tokio::io::unix::AsyncFd<std::os::fd::OwnedFd>> {
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is registered.
    Ok(unsafe { tokio::io::unix::AsyncFd::register_with_interest(socket, tokio::io::Interest::READABLE) }?)
}

/// Lets the event loop say when it is readable and when writable.
#[cfg(feature = "tokio")]
pub fn watch_both_ways(socket: std::os::fd::OwnedFd) -> io::Result<tokio::io::unix::AsyncFd<std::os::fd::OwnedFd>> {
    let both = tokio::io::Interest::READABLE | tokio::io::Interest::WRITABLE;
    // SAFETY: as above.
    Ok(unsafe { tokio::io::unix::AsyncFd::register_with_interest(socket, both) }?)
}

/// How many packets the kernel has dropped because this socket's buffer was full.
pub fn dropped(socket: impl AsFd) -> u32 {
    let mut counters = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let (socket, mut size) = (socket.as_fd().as_raw_fd(), size_of_val(&counters) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes, which is the size of `counters`.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_MEMINFO, counters.as_mut_ptr().cast(), &mut size) };
    counters[libc::SK_MEMINFO_DROPS as usize]
}

/// How much of what this TCP socket has sent its peer has taken.
pub fn bytes_acknowledged(socket: impl AsFd) -> u64 {
    // `tcp_info`, as far as `tcpi_bytes_acked`.
    let mut info = [0u64; 16];
    let (socket, mut size) = (socket.as_fd().as_raw_fd(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes, which is the size of `info`.
    unsafe { libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, info.as_mut_ptr().cast(), &mut size) };
    info[15]
}

pub struct Diverted {
    pub length: usize,
    pub from: SocketAddr,
    /// Where the sender meant it to go.
    pub to: SocketAddr,
}

/// Receives a datagram that `tproxy` diverted to a socket which asks for original destinations and nothing else.
pub fn receive_diverted(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<Diverted> {
    let (mut data, mut control) = ([io::IoSliceMut::new(buffer)], nix::cmsg_space!(libc::sockaddr_in6));
    let message = recvmsg(socket.as_fd().as_raw_fd(), &mut data, Some(&mut control), MsgFlags::MSG_DONTWAIT)?;
    let to = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::Ipv4OrigDstAddr(to) => Some(SockaddrIn::from(to).into()),
        ControlMessageOwned::Ipv6OrigDstAddr(to) => Some(canonical(SockaddrIn6::from(to).into())),
        _ => None,
    });
    let addresses = message.address.as_ref().and_then(socket_address).zip(to);
    let (from, to) = addresses.ok_or_else(|| io::Error::other("a datagram came without its addresses"))?;
    Ok(Diverted { length: message.bytes, from, to })
}

fn socket_address(address: &SockaddrStorage) -> Option<SocketAddr> {
    let v6 = || address.as_sockaddr_in6().map(|address| canonical((*address).into()));
    address.as_sockaddr_in().map(|address| (*address).into()).or_else(v6)
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn ip_address(family: libc::c_int, raw: &[u8]) -> Option<IpAddr> {
    match family {
        libc::AF_INET => Some(Ipv4Addr::from(*raw.first_chunk::<4>()?).into()),
        libc::AF_INET6 => Some(Ipv6Addr::from(*raw.first_chunk::<16>()?).to_canonical()),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    Udp,
}

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// Places in `inet_diag_msg`.
const UID_AT: usize = 64;
const INODE_AT: usize = 68;

/// The inode of the socket that sends from `from` to `to`, in the network namespace of the `diagnostics` socket.
pub fn inode(diagnostics: impl AsFd, transport: Transport, from: SocketAddr, to: SocketAddr) -> Option<u32> {
    // For UDP the kernel takes the ends as a packet to the socket would have them.
    let (protocol, first, second) = match transport {
        Transport::Tcp => (libc::IPPROTO_TCP, from, to),
        Transport::Udp => (libc::IPPROTO_UDP, to, from),
    };
    let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let octets = |end: SocketAddr| match end.ip() {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    };
    let (header, any_state, any_device, no_cookie) =
        ([family as u8, protocol as u8, 0, 0], [0xff; 4], [0; 4], [0xff; 8]);
    let ports = [first.port().to_be_bytes(), second.port().to_be_bytes()].concat();
    let request = [&header[..], &any_state, &ports, &octets(first), &octets(second), &any_device, &no_cookie].concat();
    let mut inode = None;
    let read = |answer: &[u8]| inode = number_at(answer, INODE_AT);
    netlink::Requests::default().add(SOCK_DIAG_BY_FAMILY, 0, &request, |_| {}).exchange(diagnostics, read).ok()?;
    inode
}

/// The addresses of this network namespace's own devices.
pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(|device| Some(socket_address(&device.address?)?.ip())).collect())
}

/// Whether this machine has the address. Sends no packet.
pub fn is_own(address: IpAddr) -> bool {
    address.is_loopback() || std::net::UdpSocket::bind((address, 0)).is_ok()
}

/// The inode of the socket that would take a new connection to `at`, if that is one of this machine's addresses.
pub fn listener(diagnostics: impl AsFd, transport: Transport, at: SocketAddr) -> Option<u32> {
    let nobody: IpAddr = if at.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    inode(diagnostics, transport, at, SocketAddr::new(nobody, 0))
}

/// Whether a server that is bound to `server` may take what is sent to `at`.
pub fn takes(server: SocketAddr, at: SocketAddr) -> bool {
    let is_wildcard = server.ip().is_unspecified() && (server.is_ipv6() || at.is_ipv4());
    server.port() == at.port() && (server.ip() == at.ip() || is_wildcard)
}

const LISTENING: u32 = 1 << 10;

pub struct Server {
    pub address: SocketAddr,
    /// The socket, whose address may still be one of IPv4.
    pub is_ipv6: bool,
    pub uid: u32,
    pub inode: u32,
}

/// The local addresses of the servers in this network namespace. Sends no packet.
pub fn servers(transport: Transport) -> io::Result<Vec<SocketAddr>> {
    Ok(server_sockets(transport)?.into_iter().map(|server| server.address).collect())
}

pub fn server_sockets(transport: Transport) -> io::Result<Vec<Server>> {
    const UNCONNECTED: u32 = 1 << 7;
    sockets_in(transport, if transport == Transport::Tcp { LISTENING } else { UNCONNECTED })
}

/// Those, and the UDP sockets that take datagrams from one peer only.
pub fn receivers(transport: Transport) -> io::Result<Vec<Server>> {
    sockets_in(transport, if transport == Transport::Tcp { LISTENING } else { u32::MAX })
}

fn sockets_in(transport: Transport, states: u32) -> io::Result<Vec<Server>> {
    let protocol = if transport == Transport::Tcp { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP };
    let socket = netlink::socket(Some(rustix::net::netlink::SOCK_DIAG))?;
    let mut found = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let request = [&[family as u8, protocol as u8, 0, 0][..], &states.to_ne_bytes(), &[0; 48]].concat();
        let read = |answer: &[u8]| found.extend(server(family, answer));
        netlink::Requests::default()
            .add(SOCK_DIAG_BY_FAMILY, netlink::DUMP, &request, |_| {})
            .exchange(&socket, read)?;
    }
    Ok(found)
}

fn server(family: libc::c_int, answer: &[u8]) -> Option<Server> {
    let [_, _, _, _, high, low, _, _, address @ ..] = answer else { return None };
    let address = SocketAddr::new(ip_address(family, address)?, u16::from_be_bytes([*high, *low]));
    Some(Server {
        address,
        is_ipv6: family == libc::AF_INET6,
        uid: number_at(answer, UID_AT)?,
        inode: number_at(answer, INODE_AT)?,
    })
}

fn number_at(answer: &[u8], at: usize) -> Option<u32> {
    answer.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}
