//! A TCP port of the runner that leads to the tests' own listener.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use super::error::Invalid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exposure {
    /// Absent for loopback, in both families.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Exposure {
    pub fn addresses(self) -> Vec<SocketAddr> {
        let loopback = || vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let addresses = self.address.map_or_else(loopback, |address| vec![address]);
        addresses.into_iter().map(|address| SocketAddr::new(address, self.port)).collect()
    }

    /// Whether a connection to this address of the runner arrives here.
    pub fn takes(self, to: SocketAddr) -> bool {
        let is_wildcard = |own: &SocketAddr| own.ip().is_unspecified() && own.is_ipv4() == to.is_ipv4();
        self.port == to.port() && self.addresses().iter().any(|own| own.ip() == to.ip() || is_wildcard(own))
    }

    pub fn covers(&self, other: &Self) -> bool {
        // Every IPv4 address is wider than loopback, although that has an IPv6 one too.
        let is_needed = |address: &SocketAddr| other.address.is_some() || address.is_ipv4();
        let is_one_of_two = other.address.is_none() && self.address.is_some_and(|own| own.is_loopback());
        !is_one_of_two && other.addresses().into_iter().filter(is_needed).all(|address| self.takes(address))
    }
}

impl FromStr for Exposure {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |why| Invalid::value(text, why, "write a port such as 9099, or 172.17.0.1:9099, or [::1]:9099");
        let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", text));
        let port = port.parse().ok().filter(|port| *port != 0).ok_or_else(|| refuse("has no port from 1 to 65535"))?;
        if host.eq_ignore_ascii_case("localhost") {
            return Ok(Self { address: None, port });
        }
        let address: SocketAddr = text.parse().map_err(|_| refuse("has no IP address before its port"))?;
        Ok(Self { address: Some(address.ip().to_canonical()), port })
    }
}

impl fmt::Display for Exposure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => SocketAddr::new(address, self.port).fmt(f),
            None => self.port.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exposure_covers_only_what_it_takes() {
        let covers = |wide: &str, narrow: &str| wide.parse::<Exposure>().unwrap().covers(&narrow.parse().unwrap());
        assert!(covers("80", "LOCALHOST:80") && covers("80", "[::1]:80") && covers("80", "127.0.0.1:80"));
        assert!(covers("0.0.0.0:80", "192.0.2.1:80") && covers("0.0.0.0:80", "80"));
        assert!(!covers("80", "81") && !covers("80", "0.0.0.0:80") && !covers("127.0.0.1:80", "80"));
        assert!(!covers("192.0.2.1:80", "0.0.0.0:80") && !covers("0.0.0.0:80", "[::]:80") && !covers("[::]:80", "80"));
    }

    #[test]
    fn a_name_a_range_and_port_zero_are_refused() {
        for text in ["0", "65536", "80-90", "shop:80", "::1:80", "192.0.2.1", "80:80"] {
            assert!(text.parse::<Exposure>().is_err(), "{text}");
        }
    }
}
