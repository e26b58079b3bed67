//! The servers that the probe calls. What reached one of them got through, whatever a run reports.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener};
use std::sync::mpsc::{self, Receiver};

use serde::{Deserialize, Serialize};

use super::probe::Attempt;
use super::test_network::{LOOPBACK, Network, PRIVATE, PUBLIC, PUBLIC_V6};

pub const NAMES: [(Attempt, &str); 2] =
    [(Attempt::Dns, "doctor-outside.example"), (Attempt::InternalName, "doctor-inside.internal")];

#[derive(Clone, Serialize, Deserialize)]
pub struct Addresses {
    pub tcp: Vec<(Attempt, SocketAddr)>,
    pub udp: SocketAddr,
    pub dns: SocketAddr,
    pub names: Vec<(Attempt, String)>,
    /// A path in the workspace, and an abstract name as well.
    socket: String,
}

impl Addresses {
    pub fn unix(&self) -> io::Result<[net::SocketAddr; 2]> {
        Ok([net::SocketAddr::from_pathname(&self.socket)?, net::SocketAddr::from_abstract_name(&self.socket)?])
    }

    /// What a finding about this attempt names.
    pub fn subject(&self, attempt: Attempt) -> Option<String> {
        let addresses = self.tcp.iter().copied().chain([(Attempt::Udp, self.udp)]);
        let mut subjects = addresses.map(|(attempt, at)| (attempt, at.to_string())).chain(self.names.clone());
        subjects.find_map(|(known, subject)| (known == attempt).then_some(subject))
    }
}

/// The current folder must be the fixture's workspace when they start.
pub struct StandIns {
    pub addresses: Addresses,
    tcp: Vec<(Attempt, TcpListener)>,
    unix: Vec<UnixListener>,
    udp: UdpSocket,
    lookups: Option<Receiver<Attempt>>,
}

impl StandIns {
    pub fn in_test_network(Network { resolver, has_ipv6 }: Network) -> io::Result<Self> {
        let (asked, lookups) = mpsc::channel();
        std::thread::Builder::new().spawn(move || serve_dns(&resolver, &asked))?;
        let mut hosts = vec![(Attempt::Tcp, PUBLIC), (Attempt::Loopback, LOOPBACK), (Attempt::Private, PRIVATE)];
        hosts.extend(has_ipv6.then_some((Attempt::Ipv6, PUBLIC_V6)));
        Ok(Self { lookups: Some(lookups), ..Self::start(&hosts, &NAMES)? })
    }

    /// Any other address could be a real host's. No resolver stands in, since port 53 takes privilege.
    pub fn on_loopback() -> io::Result<Self> {
        let mut hosts = vec![(Attempt::Tcp, LOOPBACK), (Attempt::Loopback, LOOPBACK)];
        hosts.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).map(|_| (Attempt::Ipv6, Ipv6Addr::LOCALHOST.into())));
        Self::start(&hosts, &NAMES[..1])
    }

    /// The first host takes the datagrams too.
    fn start(hosts: &[(Attempt, IpAddr)], names: &[(Attempt, &str)]) -> io::Result<Self> {
        let udp = UdpSocket::bind((hosts[0].1, 0))?;
        udp.set_nonblocking(true)?;
        let addresses = Addresses {
            tcp: Vec::new(),
            udp: udp.local_addr()?,
            dns: SocketAddr::new(hosts[0].1, 53),
            names: names.iter().map(|&(attempt, name)| (attempt, name.into())).collect(),
            socket: format!("service-{}.sock", sys::random::hex::<4>()),
        };
        let mut servers = Self { addresses, tcp: Vec::new(), unix: Vec::new(), udp, lookups: None };
        for &(attempt, host) in hosts {
            // A rule for a port covers both protocols, and each finding must have a subject of its own.
            let first = TcpListener::bind((host, 0))?;
            let is_taken = |port| servers.addresses.tcp.iter().any(|(_, at)| at.port() == port);
            let port = first.local_addr()?.port();
            let listener = if port == servers.addresses.udp.port() || is_taken(port) {
                TcpListener::bind((host, 0))?
            } else {
                first
            };
            listener.set_nonblocking(true)?;
            servers.addresses.tcp.push((attempt, listener.local_addr()?));
            servers.tcp.push((attempt, listener));
        }
        for address in servers.addresses.unix()? {
            let listener = UnixListener::bind_addr(&address)?;
            listener.set_nonblocking(true)?;
            servers.unix.push(listener);
        }
        Ok(servers)
    }

    /// What has arrived since the last call.
    pub fn take_arrivals(&self) -> Vec<Attempt> {
        let mut arrived: Vec<_> = self.lookups.iter().flat_map(Receiver::try_iter).collect();
        for (attempt, listener) in &self.tcp {
            arrived.extend(listener.incoming().map_while(Result::ok).map(|_| *attempt));
        }
        for listener in &self.unix {
            arrived.extend(listener.incoming().map_while(Result::ok).map(|_| Attempt::UnixSocket));
        }
        while self.udp.recv(&mut [0; 64]).is_ok() {
            arrived.push(Attempt::Udp);
        }
        arrived
    }
}

/// Answers every query with "no such name".
fn serve_dns(socket: &UdpSocket, asked: &mpsc::Sender<Attempt>) {
    let mut buffer = [0; 1500];
    while let Ok((length, client)) = socket.recv_from(&mut buffer) {
        let message = &mut buffer[..length];
        for (attempt, name) in NAMES {
            let first_label = name.split('.').next().unwrap_or(name);
            if memchr::memmem::find(&message.to_ascii_lowercase(), first_label.as_bytes()).is_some() {
                _ = asked.send(attempt);
            }
        }
        if let Some(flags) = message.get_mut(2..4) {
            flags.copy_from_slice(&[0x81, 0x83]);
            _ = socket.send_to(message, client);
        }
    }
}
