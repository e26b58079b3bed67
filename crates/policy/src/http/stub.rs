//! A mock server that stands in for a host.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use url::Url;

use crate::error::Invalid;
use crate::host::url_target;
use crate::network::reached;
use crate::{Host, NetRule, Target};

const FORM: &str = "write HOST=URL, as in api.example.com=http://localhost:12111";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stub {
    pub(crate) hosts: NetRule,
    /// Its path goes before each request's.
    pub url: Url,
    pub server: Target,
}

impl Stub {
    /// Where its server is, if that is on loopback.
    pub fn on_loopback(&self) -> Vec<SocketAddr> {
        let addresses = match &self.server.host {
            Host::Name(name) if name.is_localhost() => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            host => match reached(host) {
                Host::Address(address) if address.is_loopback() => vec![address],
                _ => Vec::new(),
            },
        };
        addresses.into_iter().map(|address| SocketAddr::new(address, self.server.port)).collect()
    }

    pub(super) fn matches(&self, host: &Host, port: u16) -> bool {
        self.hosts.matches(host, port) && (self.hosts.has_ports() || [80, 443].contains(&port))
    }

    /// Of several that match, the most exact one wins.
    pub(super) fn precedence(&self) -> impl Ord + use<> {
        (self.hosts.has_one_host(), self.hosts.has_ports(), self.hosts.to_string().len())
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        let has_ports = self.hosts.has_ports() || other.hosts.ports().all(|port| [80, 443].contains(&port));
        self.url == other.url && self.hosts.covers(&other.hosts) && (has_ports || !other.hosts.has_ports())
    }
}

impl FromStr for Stub {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (hosts, address) = text.split_once('=').ok_or_else(|| Invalid::value(text, "has no `=`", FORM))?;
        let url = Url::parse(address.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let Some((server, url)) = url.and_then(|url| Some((url_target(&url)?, url))) else {
            return Err(Invalid::value(address.trim(), "is no http or https URL", FORM));
        };
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(Invalid::new("a stub's URL has credentials, a query or a fragment", "remove them"));
        }
        Ok(Self { hosts: hosts.trim().parse()?, url, server })
    }
}

impl fmt::Display for Stub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.hosts, self.url.as_str().trim_end_matches('/'))
    }
}
