//! The sandbox's network: a loopback device that every address routes to, and the gateway's sockets on it.
//! No device leads out of the namespace, so nothing can leave except through the gateway.
//!
//! The caller's user owns the namespace, so this takes no privilege: only sockets that were opened in it.

mod devices;
mod firewall;
pub mod inbound;
mod nftables;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use nix::sys::socket::{setsockopt, sockopt};
use protocol::{Cause, Failure, Fd, NetworkSockets, Step};
use socket2::Socket;

use crate::wiring::{self, MARK_INJECTED, OWN_V4, OWN_V6, Packets, Probes, Wiring};
pub use devices::{Devices, means_no_ipv6};
use firewall::{DATAGRAM_PORTS, LISTENER_PORT};

pub struct Network {
    pub wiring: Wiring,
    pub probes: Probes,
    /// Closing it waits for the kernel to settle, which by the end of the run it has.
    pub firewall: OwnedFd,
    pub warning: Option<String>,
    pub devices: Devices,
}

/// Traffic to the `near` networks gets a lane of its own. The gateway judges everything, whichever lane it comes by.
pub async fn set_up(sockets: NetworkSockets, near: &[&str]) -> Result<Network, Failure> {
    let NetworkSockets { routing, firewall, queues, diagnostics, asker, listener, datagrams, raw_v4, raw_v6 } = sockets;
    let mut devices = Devices::raise(routing.0).await.step("bring up the sandbox's loopback device")?;
    let warning = devices.add_ethernet().await.err().map(|error| {
        format!("The tests have only a loopback device, with no MAC: eth0 needs the kernel module veth ({error}).")
    });
    devices.route_everything_to(OWN_V4.into()).await.step("route IPv4 in the sandbox")?;
    let has_ipv6 = match devices.route_everything_to(OWN_V6.into()).await {
        Err(error) if means_no_ipv6(&error) => {
            tracing::debug!("the sandbox has no IPv6: {error}");
            false
        }
        routed => routed.map(|()| true).step("route IPv6 in the sandbox")?,
    };
    for (queue, number) in queues.iter().zip(0..) {
        sys::queue::bind(queue, number).step("open a packet queue (it needs the kernel module nfnetlink_queue)")?;
    }
    let is_dual = raw_v6.is_some();
    if has_ipv6 && !is_dual {
        return Err(Failure::new(Cause::Other, "cannot open the gateway's IPv6 sockets; --verbose shows why"));
    }
    for (socket, port) in datagrams.iter().zip(DATAGRAM_PORTS) {
        receive_datagrams(socket, is_dual, port).step("open the gateway's UDP socket")?;
    }
    listen(&listener, is_dual).step("open the gateway's listener")?;
    for raw in [&raw_v4].into_iter().chain(&raw_v6) {
        setsockopt(raw, sockopt::Mark, &MARK_INJECTED).step("open the gateway's raw socket")?;
    }
    let asker = wiring::asker(asker.0, "").step("open the observers' sockets")?;
    firewall::load(&firewall, near, has_ipv6)?;

    let (queues, datagrams) = (queues.map(|it| it.0), datagrams.map(|it| it.0));
    let raw_v6 = raw_v6.filter(|_| has_ipv6).map(|it| it.0);
    Ok(Network {
        wiring: Wiring::Packets(Packets { queues, datagrams, listener: listener.0, raw_v4: raw_v4.0, raw_v6 }),
        probes: Probes { diagnostics: diagnostics.0, asker, rendezvous: None },
        firewall: firewall.0,
        warning,
        devices,
    })
}

/// Lets it take traffic that is meant for any address, of both families if it `is_dual`.
fn bind_transparently(socket: &Socket, is_dual: bool, port: u16) -> io::Result<()> {
    let any: IpAddr = if is_dual { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    if is_dual {
        socket.set_only_v6(false)?;
    }
    setsockopt(socket, sockopt::IpTransparent, &true)?;
    socket.bind(&SocketAddr::new(any, port).into())
}

fn listen(socket: &Fd, is_dual: bool) -> io::Result<()> {
    let socket = socket2::SockRef::from(socket);
    bind_transparently(&socket, is_dual, LISTENER_PORT)?;
    // Accepted sockets inherit both. Reuse lets a test bind a port that a relayed connection once went to.
    socket.set_tcp_nodelay(true)?;
    socket.set_reuse_address(true)?;
    socket.listen(i32::MAX)
}

fn receive_datagrams(socket: &Fd, is_dual: bool, port: u16) -> io::Result<()> {
    bind_transparently(&socket2::SockRef::from(socket), is_dual, port)?;
    if is_dual {
        setsockopt(socket, sockopt::Ipv6OrigDstAddr, &true)?;
    }
    Ok(setsockopt(socket, sockopt::Ipv4OrigDstAddr, &true)?)
}
