//! Where a target leads for the tests, asked on the supervisor's own behalf. Nothing is recorded.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use policy::{Host, Reason, Target};
use sys::sockets;

use super::Gateway;
use crate::trace::OrTrace;
use crate::wiring::{OWN_ADDRESSES, OWN_NAME, SERVER_ADDRESSES};

impl Gateway {
    /// The addresses at which a server in the sandbox would be this target. None if it is another machine.
    pub fn own_addresses(&self, Target { host, port }: &Target) -> Vec<IpAddr> {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        let addresses = match host {
            Host::Name(name) if name.is_localhost() => vec![v4, v6],
            Host::Name(name) if name.as_str() == self.resolver.settings.hostname => {
                [self.resolver.known(name), vec![OWN_NAME.into()]].concat()
            }
            Host::Name(name) => self.resolver.known(name),
            Host::Address(address) if address.is_unspecified() => vec![if address.is_ipv4() { v4 } else { v6 }],
            Host::Address(address) if self.is_exposed(SocketAddr::new(*address, *port)) => SERVER_ADDRESSES.into(),
            Host::Address(address) => vec![address.to_canonical()],
        };
        addresses.into_iter().filter(|address| address.is_loopback() || OWN_ADDRESSES.contains(address)).collect()
    }

    /// Whether it is an address of the runner's network that leads back into the sandbox.
    fn is_exposed(&self, to: SocketAddr) -> bool {
        let own = || sockets::own_addresses().or_trace("list the runner's addresses").unwrap_or_default();
        !to.ip().is_loopback() && self.judge.policy.expose.iter().any(|port| port.takes(to)) && own().contains(&to.ip())
    }

    /// The addresses outside that the policy lets the tests reach for this target, or why it lets them reach none.
    /// A name may have no address yet.
    pub async fn open_addresses(&self, target: &Target) -> Result<Vec<SocketAddr>, Reason> {
        let (policy, named) = (&self.judge.policy, self.judge.policy.judge(target));
        let own = self.own_addresses(target);
        let addresses = match &target.host {
            _ if !named.allowed && named.reason != Reason::NoRule => return Err(named.reason),
            _ if !own.is_empty() => own,
            Host::Address(address) => vec![*address],
            Host::Name(name) => {
                let is_local =
                    self.resolver.settings.is_internal(name.as_str()) || !self.resolver.listed(name).is_empty();
                if !named.allowed && !is_local {
                    return Err(named.reason);
                }
                self.resolver.addresses(name).await
            }
        };
        let decide = |address: IpAddr| match &target.host {
            Host::Name(name) if named.allowed && !address.to_canonical().is_loopback() && !address.is_unspecified() => {
                policy.judge_address_of(name, address, target.port)
            }
            _ => policy.judge(&SocketAddr::new(address, target.port).into()),
        };
        let open = addresses.iter().filter(|address| decide(**address).allowed);
        let open: Vec<_> = open.map(|address| SocketAddr::new(*address, target.port)).collect();
        match addresses.first() {
            Some(address) if open.is_empty() => Err(decide(*address).reason),
            _ => Ok(open),
        }
    }
}
