//! The devices, addresses and routes of a network namespace that has no link to any other.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::pin::pin;

use futures_util::TryStreamExt;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoVeth, LinkAttribute, LinkMessage,
};
use rtnetlink::packet_route::route::{RouteMessage, RouteProtocol, RouteScope, RouteType};
use rtnetlink::packet_route::rule::RuleAction;
use rtnetlink::sys::TokioSocket;
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};

use crate::wiring::{ENGINE_V4, OWN_V4, ROUTER_V4};

const LOOPBACK: u32 = 1;
/// The largest IPv6 datagram fits, so nothing is ever fragmented.
const LOOPBACK_MTU: u32 = 65_575;
const ETHERNET: &str = "eth0";
const TO_ENGINE: &str = "docker0";
/// The other end of its cable, which gives it a carrier.
const PEER: &str = "peer0";
/// Too small for IPv6, so that the peer gets no address or route by itself.
const PEER_MTU: u32 = 1200;
/// In the main table a local default route would let `bind` succeed on any address.
const TABLE: u32 = 100;

pub struct Devices {
    handle: Handle,
    ethernet: Option<u32>,
}

impl Devices {
    /// Brings up loopback. `routing` is a netlink socket of the namespace.
    pub async fn raise(routing: OwnedFd) -> io::Result<Self> {
        let (connection, handle, _) = rtnetlink::from_socket(sys::process::adopt::<TokioSocket>(routing));
        tokio::spawn(connection);
        let devices = Self { handle, ethernet: None };
        devices.set(LinkUnspec::new_with_index(LOOPBACK).mtu(LOOPBACK_MTU).up().build()).await?;
        Ok(devices)
    }

    /// Adds a device with a MAC, which takes the addresses from now on. Both of its ends stay in this namespace.
    /// It is a veth since containers need that module, while many kernels lack `dummy`.
    pub async fn add_ethernet(&mut self) -> io::Result<()> {
        // The kernel numbers the second name first.
        let pair = LinkVeth::new(PEER, ETHERNET).mtu(PEER_MTU).arp(false).up().build();
        self.handle.link().add(pair).execute().await.map_err(to_io)?;
        let index = self.without_link_local(ETHERNET).await?;
        self.set(LinkUnspec::new_with_index(index).arp(false).up().build()).await?;
        self.ethernet = Some(index);
        Ok(())
    }

    /// The policy closes link-local addresses, so one of its own would be of no use to the tests. Returns its index.
    async fn without_link_local(&self, device: &str) -> io::Result<u32> {
        let found = pin!(self.handle.link().get().match_name(device).execute()).try_next().await.map_err(to_io)?;
        let index = found.ok_or(io::ErrorKind::NotFound)?.header.index;
        let none = vec![AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)])];
        let link = LinkUnspec::new_with_index(index).append_extra_attribute(LinkAttribute::AfSpecUnspec(none));
        match self.set(link.build()).await {
            Err(error) if !means_no_ipv6(&error) => Err(error),
            _ => Ok(index),
        }
    }

    /// Gives the Docker engine's namespace its only link. What comes by it meets the firewall as the tests' packets do.
    pub async fn link_to_engine(&self, namespace: BorrowedFd<'_>, routing: OwnedFd) -> io::Result<()> {
        let peer = LinkUnspec::new_with_name(ETHERNET).setns_by_fd(namespace.as_raw_fd()).build();
        let pair = LinkVeth::new(TO_ENGINE, ETHERNET).set_info_data(InfoData::Veth(InfoVeth::Peer(peer)));
        self.handle.link().add(pair.build()).execute().await.map_err(to_io)?;
        let mut engine = Self::raise(routing).await?;
        let (ours, theirs) = (self.without_link_local(TO_ENGINE).await?, engine.without_link_local(ETHERNET).await?);
        self.set(LinkUnspec::new_with_index(ours).up().build()).await?;
        engine.set(LinkUnspec::new_with_index(theirs).up().build()).await?;
        engine.ethernet = Some(theirs);
        engine.add_address(ENGINE_V4.into()).await?;
        let route = RouteMessageBuilder::<Ipv4Addr>::new;
        engine.add_route(route().gateway(ROUTER_V4).output_interface(theirs).build()).await?;
        let back = route().destination_prefix(ENGINE_V4, 32).pref_source(OWN_V4).output_interface(ours);
        self.add_route(back.table_id(TABLE).scope(RouteScope::Link).build()).await
    }

    pub async fn add_address(&self, own: IpAddr) -> io::Result<()> {
        let (device, [v4, v6]) = self.ethernet.map_or((LOOPBACK, [32, 128]), |ethernet| (ethernet, [24, 64]));
        let mut request = self.handle.address().add(device, own, if own.is_ipv4() { v4 } else { v6 });
        request.message_mut().header.flags = AddressHeaderFlags::Nodad;
        request.execute().await.map_err(to_io)
    }

    /// Makes every address of this family a local one, with `own` as the source.
    pub async fn route_everything_to(&self, own: IpAddr) -> io::Result<()> {
        self.add_address(own).await?;
        // A socket that is bound to a device takes only that device's routes.
        for device in self.ethernet.into_iter().chain([LOOPBACK]) {
            self.add_route(match own {
                // Otherwise IPv4 takes the destination for the source as well.
                IpAddr::V4(own) => local(RouteMessageBuilder::<Ipv4Addr>::new().pref_source(own), device),
                IpAddr::V6(_) => local(RouteMessageBuilder::<Ipv6Addr>::new(), device),
            })
            .await?;
        }
        if let (Some(ethernet), IpAddr::V4(own)) = (self.ethernet, own) {
            // No packet takes this one. Programs read it to find the machine's main device.
            let router = Ipv4Addr::from(own.to_bits() & !0xff | 254);
            let route = RouteMessageBuilder::<Ipv4Addr>::new().gateway(router).output_interface(ethernet);
            self.add_route(route.build()).await?;
            // Multicast reaches only the sockets that joined its group on the device that it takes.
            let route = RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(Ipv4Addr::new(224, 0, 0, 0), 4);
            self.add_route(route.table_id(TABLE).output_interface(ethernet).scope(RouteScope::Link).build()).await?;
        }
        let rule = self.handle.rule().add().table_id(TABLE).action(RuleAction::ToTable);
        if own.is_ipv4() { rule.v4().execute().await } else { rule.v6().execute().await }.map_err(to_io)
    }

    async fn set(&self, link: LinkMessage) -> io::Result<()> {
        self.handle.link().set(link).execute().await.map_err(to_io)
    }

    async fn add_route(&self, route: RouteMessage) -> io::Result<()> {
        self.handle.route().add(route).execute().await.map_err(to_io)
    }
}

/// Each device's route needs a priority of its own, and loopback's comes first.
fn local<T>(route: RouteMessageBuilder<T>, device: u32) -> RouteMessage {
    let route = route.table_id(TABLE).output_interface(device).priority(device).protocol(RouteProtocol::Boot);
    route.scope(RouteScope::Host).kind(RouteType::Local).build()
}

/// IPv6 is left out of the kernel or switched off, for the tests too.
pub fn means_no_ipv6(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EAFNOSUPPORT | libc::EACCES))
}

fn to_io(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(refusal) => refusal.to_io(),
        other => io::Error::other(other),
    }
}
