//! The network that `doctor` tests in. It has stand-in addresses, and no way out.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use protocol::{Caller, Failure, Route, Step};

use crate::sandbox::network::{Devices, means_no_ipv6};

pub const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 77));
pub const PUBLIC_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x77));
pub const PRIVATE: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 203, 0, 77));
pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub struct Network {
    /// Port 53 of every address, which takes privilege to bind.
    pub resolver: UdpSocket,
    pub has_ipv6: bool,
}

/// Returns with the caller's own identity, so that a run started from here has to take the route by itself.
pub fn enter(route: Route, caller: &Caller) -> Result<Network, Failure> {
    jail::doctor::enter(route, caller)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
    let network = runtime.and_then(|runtime| runtime.block_on(build())).step("build a disconnected network")?;
    jail::doctor::drop_capabilities(route, caller).step("drop privilege")?;
    Ok(network)
}

async fn build() -> io::Result<Network> {
    let devices = Devices::raise(sys::netlink::socket(None)?).await?;
    devices.add_address(PUBLIC).await?;
    devices.add_address(PRIVATE).await?;
    let has_ipv6 = match devices.add_address(PUBLIC_V6).await {
        Err(error) if means_no_ipv6(&error) => false,
        added => added.map(|()| true)?,
    };
    Ok(Network { resolver: UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 53))?, has_ipv6 })
}
