//! A `sockaddr`, copied once.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::{Errno, Result};

use crate::call::Memory;

pub const LONGEST: usize = 128;
const LONGEST_UNIX: usize = 110;

pub enum Address {
    /// An IPv4 address in IPv6's form is plain here, and `is_wide` says that it had that form.
    Internet {
        at: SocketAddr,
        is_wide: bool,
    },
    Path(Vec<u8>),
    Abstract(Vec<u8>),
    /// A unix socket with no name, or one that is to be given any.
    Unnamed,
    /// No address, which dissolves a connection.
    Unspecified,
    /// Only the kernel listens there.
    Netlink(Vec<u8>),
}

impl Address {
    pub fn read(memory: &Memory, address: u64, length: i32) -> Result<Self> {
        let length = usize::try_from(length).ok().filter(|length| *length <= LONGEST).ok_or(Errno::INVAL)?;
        Self::parse(&memory.read(address, length)?)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
        let internet = |address: Option<IpAddr>, least: usize| {
            let (address, port) =
                address.zip(rest.first_chunk()).filter(|_| bytes.len() >= least).ok_or(Errno::INVAL)?;
            Ok(Self::Internet {
                at: SocketAddr::new(address.to_canonical(), u16::from_be_bytes(*port)),
                is_wide: address.is_ipv6(),
            })
        };
        match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_INET, _) => {
                internet(rest.get(2..).and_then(<[u8]>::first_chunk::<4>).map(|it| Ipv4Addr::from(*it).into()), 16)
            }
            (libc::AF_INET6, _) => {
                internet(rest.get(6..).and_then(<[u8]>::first_chunk::<16>).map(|it| Ipv6Addr::from(*it).into()), 24)
            }
            (libc::AF_UNIX, []) => Ok(Self::Unnamed),
            (libc::AF_UNIX, [0, name @ ..]) => Ok(Self::Abstract(name.into())),
            (libc::AF_UNIX, path) => Ok(Self::Path(path.split(|byte| *byte == 0).next().unwrap_or_default().into())),
            (libc::AF_UNSPEC, _) => Ok(Self::Unspecified),
            (libc::AF_NETLINK, _) => Ok(Self::Netlink(rest.into())),
            _ => Err(Errno::AFNOSUPPORT),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let (family, rest) = match self {
            Self::Internet { at, is_wide } => match (at.ip(), at.port().to_be_bytes()) {
                (IpAddr::V4(address), port) if !is_wide => {
                    (libc::AF_INET, [&port[..], &address.octets(), &[0; 8]].concat())
                }
                (address, port) => {
                    let address = match address {
                        IpAddr::V4(address) => address.to_ipv6_mapped(),
                        IpAddr::V6(address) => address,
                    };
                    (libc::AF_INET6, [&port[..], &[0; 4], &address.octets(), &[0; 4]].concat())
                }
            },
            Self::Path(path) => (libc::AF_UNIX, [path, &b"\0"[..]].concat()),
            Self::Abstract(name) => (libc::AF_UNIX, [&b"\0"[..], name].concat()),
            Self::Unnamed => (libc::AF_UNIX, Vec::new()),
            Self::Unspecified => (libc::AF_UNSPEC, vec![0; 26]),
            Self::Netlink(rest) => (libc::AF_NETLINK, rest.clone()),
        };
        let bytes = [&(family as u16).to_ne_bytes()[..], &rest].concat();
        if family == libc::AF_UNIX && bytes.len() > LONGEST_UNIX { Err(Errno::NAMETOOLONG) } else { Ok(bytes) }
    }
}
