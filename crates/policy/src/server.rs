//! Opens the network to a database's server, which the user asked for by naming the database.

use std::net::SocketAddr;

use super::{Host, NetRule, NetworkPolicy, Origin, Policy, Preset, Reason, Setting, Target, ceiling};

impl Policy {
    pub fn is_database(&self, variable: &str) -> bool {
        self.databases.iter().any(|database| database.variable == variable)
    }

    /// `addresses` are the server's. `is_internal`: the `private` preset resolves its name with no rule.
    pub fn open_database_server(
        &mut self,
        server: &Target,
        addresses: &[SocketAddr],
        is_internal: bool,
    ) -> Result<(), String> {
        let addresses: Vec<Target> = addresses.iter().map(|address| (*address).into()).collect();
        let (network, shown) = (&mut self.network, server.to_string());
        for target in addresses.iter().chain([server]) {
            match network.judge(target).reason {
                reason @ (Reason::Deny(_) | Reason::Drop(_)) => {
                    return Err(format!("its server, {shown}, is refused by {reason}"));
                }
                reason @ Reason::Closed(_) if !allows(network, server) => {
                    return Err(format!("its server, {shown}, is {reason}"));
                }
                _ => {}
            }
        }
        let admits = |ceiling| allows(ceiling, server) || addresses.iter().all(|address| allows(ceiling, address));
        if !self.network_ceiling.as_ref().is_none_or(admits) {
            return Err(format!(
                "its server, {shown}, goes beyond this runner's ceiling, {}; ask the administrator to allow it",
                ceiling::FILE
            ));
        }
        network.database_servers.extend(addresses.iter().map(|it| NetRule::from(it.clone()).over_all_loopback()));
        // A rule for a name would close that host's other ports, which the preset leaves open.
        let resolves = |name| is_internal && *network.preset == Preset::Private && !network.mentions_name(name);
        let needed = match &server.host {
            Host::Name(name) if resolves(name) => addresses,
            _ => addresses.into_iter().filter(is_loopback).chain([server.clone()]).collect(),
        };
        for target in needed {
            if !allows(network, &target) {
                network.allow.push(Setting { value: target.into(), origin: Origin::Option });
            }
        }
        Ok(())
    }
}

fn allows(network: &NetworkPolicy, target: &Target) -> bool {
    let decision = network.judge(target);
    decision.allowed && decision.reason != Reason::Audit
}

fn is_loopback(target: &Target) -> bool {
    matches!(target.host, Host::Address(address) if address.is_loopback())
}
