//! One network rule: a set of hosts and a range of ports.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;

use super::error::Invalid;
use super::host::{Host, Name, Target, parse_port, split_port};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NetRule {
    hosts: Hosts,
    /// `None` is every port.
    ports: Option<RangeInclusive<u16>>,
    /// Set where this is what two rules share and one of them was vaguer. It then opens nothing that is closed.
    vague_host: bool,
    vague_port: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Hosts {
    One(Host),
    Loopback,
    /// More than one address.
    Network(IpNet),
    /// Names beneath this one, at any depth.
    Under(Name),
}

impl NetRule {
    /// `host` must be canonical: not v4-mapped.
    pub(super) fn matches_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::One(own), host) => own == host,
            (Hosts::Loopback, Host::Address(address)) => address.is_loopback(),
            (Hosts::Network(network), Host::Address(address)) => network.contains(address),
            (Hosts::Under(suffix), Host::Name(name)) => name.is_under(suffix),
            _ => false,
        }
    }

    pub(super) fn matches(&self, host: &Host, port: u16) -> bool {
        self.matches_host(host) && self.ports().contains(&port)
    }

    pub(super) fn ports(&self) -> RangeInclusive<u16> {
        self.ports.clone().unwrap_or(0..=u16::MAX)
    }

    pub(super) fn has_ports(&self) -> bool {
        self.ports.is_some()
    }

    /// What a certificate for this rule's hosts may say: a name or those under it, and addresses.
    pub(super) fn subjects(&self) -> (Option<Name>, Vec<IpNet>) {
        match &self.hosts {
            Hosts::One(Host::Name(name)) | Hosts::Under(name) => (Some(name.clone()), Vec::new()),
            Hosts::Loopback => {
                (Name::parse("localhost").ok(), ["127.0.0.0/8", "::1/128"].into_iter().flat_map(str::parse).collect())
            }
            _ => (None, Vec::from_iter(self.addresses())),
        }
    }

    pub(super) fn has_one_host(&self) -> bool {
        matches!(self.hosts, Hosts::One(_) | Hosts::Loopback) && !self.vague_host
    }

    pub(super) fn has_one_name(&self) -> bool {
        matches!(self.hosts, Hosts::One(Host::Name(_))) && !self.vague_host
    }

    pub(super) fn has_only_port(&self, port: u16) -> bool {
        self.ports == Some(port..=port) && !self.vague_port
    }

    /// Whether it reads as a rule for one host and this port, but is only what a vaguer rule left of one.
    pub(super) fn is_narrowed_to(&self, port: u16) -> bool {
        let reads_as_one = matches!(self.hosts, Hosts::One(_) | Hosts::Loopback) && self.ports == Some(port..=port);
        reads_as_one && (self.vague_host || self.vague_port)
    }

    /// What a preset allows, as a rule.
    pub(super) fn of_preset(text: &str) -> Option<Self> {
        Some(Self { vague_host: true, ..text.parse().ok()? })
    }

    /// A host that this rule names, if it names just one.
    pub(super) fn only_host(&self) -> Option<Host> {
        match &self.hosts {
            Hosts::One(host) => Some(host.clone()),
            Hosts::Loopback => Some(Host::Address(std::net::Ipv4Addr::LOCALHOST.into())),
            _ => None,
        }
    }

    /// The addresses that this rule matches, unless it is about names or `localhost`.
    pub(super) fn addresses(&self) -> Option<IpNet> {
        match self.hosts {
            Hosts::One(Host::Address(address)) => Some(address.into()),
            Hosts::Network(network) => Some(network),
            _ => None,
        }
    }

    /// The name or the `*.suffix` that this rule matches, if it is about names.
    pub(super) fn names(&self) -> Option<String> {
        match &self.hosts {
            Hosts::One(Host::Name(name)) => Some(name.to_string()),
            Hosts::Under(suffix) => Some(format!("*.{suffix}")),
            _ => None,
        }
    }

    pub(super) fn covers_hosts(&self, other: &Self) -> bool {
        match (&self.hosts, &other.hosts) {
            (_, Hosts::One(host)) => self.matches_host(host),
            (Hosts::Network(wide), Hosts::Network(narrow)) => wide.contains(narrow),
            (Hosts::Loopback, Hosts::Network(narrow)) => {
                narrow.network().is_loopback() && narrow.broadcast().is_loopback()
            }
            (Hosts::Under(wide), Hosts::Under(narrow)) => wide == narrow || narrow.is_under(wide),
            (wide, narrow) => wide == narrow,
        }
    }

    pub(super) fn covers(&self, other: &Self) -> bool {
        self.covers_hosts(other)
            && [other.ports().start(), other.ports().end()].iter().all(|port| self.ports().contains(port))
    }

    /// What both rules match.
    pub(super) fn intersection(&self, other: &Self) -> Option<Self> {
        let hosts = match (&self.hosts, &other.hosts) {
            _ if other.covers_hosts(self) => self.hosts.clone(),
            _ if self.covers_hosts(other) => other.hosts.clone(),
            // A network holds the loopback of one family at most.
            (Hosts::Loopback, Hosts::Network(network)) | (Hosts::Network(network), Hosts::Loopback) => {
                let part = if network.addr().is_ipv4() { "127.0.0.0/8" } else { "::1/128" };
                network.contains(&part.parse::<IpNet>().ok()?).then(|| parse_hosts(part).ok())??
            }
            _ => return None,
        };
        let (first, last) =
            (*self.ports().start().max(other.ports().start()), *self.ports().end().min(other.ports().end()));
        (first <= last).then(|| Self {
            hosts,
            ports: (self.ports.is_some() || other.ports.is_some()).then_some(first..=last),
            vague_host: !self.has_one_host() || !other.has_one_host(),
            vague_port: !self.has_only_port(first) || !other.has_only_port(first),
        })
    }

    /// A service on one loopback address often answers on the others too.
    pub fn over_all_loopback(self) -> Self {
        match self.hosts {
            Hosts::One(Host::Address(address)) if address.is_loopback() || address.is_unspecified() => {
                Self { hosts: Hosts::Loopback, ..self }
            }
            _ => self,
        }
    }
}

/// The rule that names exactly this target.
impl From<Target> for NetRule {
    fn from(Target { host, port }: Target) -> Self {
        Self { hosts: host.into(), ports: Some(port..=port), vague_host: false, vague_port: false }
    }
}

impl From<Host> for Hosts {
    fn from(host: Host) -> Self {
        match host {
            Host::Name(name) if name.is_localhost() => Self::Loopback,
            Host::Name(_) => Self::One(host),
            Host::Address(address) => Self::One(address.into()),
        }
    }
}

impl FromStr for NetRule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (hosts, ports) = split_port(text)?;
        if text.contains(|c: char| c.is_whitespace() || c == ',' || c == ';') {
            let fix = "give one rule an item, each with one port or one range";
            return Err(Invalid::value(text, "holds a space or a separator", fix));
        }
        if hosts.is_empty() || hosts.parse::<u16>().is_ok() {
            return Err(Invalid::value(text, "has no host", "write HOST or HOST:PORT, such as localhost:8080"));
        }
        Ok(Self {
            hosts: parse_hosts(hosts)?,
            ports: ports.filter(|&ports| ports != "*").map(parse_ports).transpose()?,
            vague_host: false,
            vague_port: false,
        })
    }
}

fn parse_hosts(text: &str) -> Result<Hosts, Invalid> {
    let suffix = text.strip_prefix("*.");
    if suffix.unwrap_or(text).contains('*') || text.starts_with('.') {
        let fix = "write *.example.com for the names under a domain, or a CIDR such as 10.0.0.0/8 for addresses";
        return Err(Invalid::value(text, "is not a supported wildcard", fix));
    }
    if let Some(suffix) = suffix {
        return Name::parse(suffix).map(Hosts::Under);
    }
    let hosts = match text.split_once('/') {
        Some((address, length)) => parse_network(text, address, length)?,
        None => text.parse::<Host>()?.into(),
    };
    if matches!(hosts, Hosts::One(Host::Address(address)) if address.is_unspecified()) {
        let fix = "write localhost for the runner, or 0.0.0.0/0 and ::/0 for every address";
        return Err(Invalid::value(text, "is not the address of a host", fix));
    }
    Ok(hosts)
}

fn parse_network(text: &str, written: &str, length: &str) -> Result<Hosts, Invalid> {
    let address: IpAddr = match written.parse()? {
        Host::Address(address) => address,
        Host::Name(name) => return Err(Invalid::new("a rule cannot have a path", format!("write `{name}`"))),
    };
    let mapped_bits = if address.is_ipv4() && written.contains(':') { 96 } else { 0 };
    let network = length.parse::<u8>().ok().and_then(|bits| IpNet::new(address, bits.checked_sub(mapped_bits)?).ok());
    match network {
        None => Err(Invalid::value(text, "has no valid prefix length", "write a CIDR such as 10.0.0.0/8 or fd00::/8")),
        Some(network) if network.prefix_len() == network.max_prefix_len() => Ok(Hosts::One(address.into())),
        Some(network) if network.network() == address => Ok(Hosts::Network(network)),
        Some(network) => {
            let fix = format!("write `{}` for the network, or `{address}` for the one host", network.trunc());
            Err(Invalid::value(text, "has address bits beyond its prefix", fix))
        }
    }
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, Invalid> {
    let (from, to) = text.split_once('-').filter(|(from, _)| !from.is_empty()).unwrap_or((text, text));
    let (from, to) = (parse_port(from)?, parse_port(to)?);
    if from > to {
        return Err(Invalid::value(text, "is a backward range of ports", format!("write `{to}-{from}`")));
    }
    Ok(from..=to)
}

impl fmt::Display for NetRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = match &self.hosts {
            Hosts::One(host) => host.to_string(),
            Hosts::Loopback => "localhost".to_owned(),
            Hosts::Network(network) => network.to_string(),
            Hosts::Under(suffix) => format!("*.{suffix}"),
        };
        let Some(ports) = &self.ports else { return f.write_str(&hosts) };
        let (open, close) = if hosts.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{hosts}{close}:{}", ports.start())?;
        if ports.start() == ports.end() { Ok(()) } else { write!(f, "-{}", ports.end()) }
    }
}
