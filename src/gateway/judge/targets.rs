//! Tells which name, if any, the tests mean by the address that they connect to.

use std::net::{IpAddr, SocketAddr};

use policy::{Host, Name, Reason, Target};
use sys::sockets::Transport;

use super::{Attempt, Judge};
use crate::gateway::Flow;
use crate::gateway::placeholders::is_reserved;
use crate::gateway::real_addresses::Given;

impl Judge {
    pub(super) fn attempt(&self, transport: Transport, flow: Flow) -> Attempt {
        let (to, port) = (flow.to, flow.to.port());
        let (target, shown, is_fallback) = match self.placeholders.borrow_mut().connect(to).or_else(|| self.name_at(to))
        {
            Some((name, shown, is_fallback)) => {
                (Target { host: Host::Name(name), port }, format!("{shown}:{port}"), is_fallback)
            }
            None => (to.into(), to.to_string(), false),
        };
        Attempt { transport, flow, target, shown, is_fallback, is_listener_checked: false, culprit: None }
    }

    /// Of the allowed names that were given this real address, the latest that is allowed on this port. Failing
    /// that, the one that explains the refusal.
    fn name_at(&self, to: SocketAddr) -> Option<(Name, String, bool)> {
        let mut real = self.real_addresses.borrow_mut();
        let reason =
            |it: &Given| self.policy.judge(&Target { host: Host::Name(it.name.clone()), port: to.port() }).reason;
        let find = |fits: &dyn Fn(&Given) -> bool| real.names_at(to.ip()).find(|it| fits(it));
        let is_allowed = |it: &Given| matches!(reason(it), Reason::Allow(_));
        let ruled_out = || find(&|it| matches!(reason(it), Reason::Deny(_) | Reason::Drop(_)));
        let given = if to.ip().is_loopback() {
            // Only the runner's own hosts file lets a name open its loopback.
            let is_listed = |it: &Given| is_allowed(it) && !self.resolver.listed(&it.name).is_empty();
            ruled_out().or_else(|| find(&is_listed).filter(|_| !self.opens_real_address(to)))
        } else {
            let has_own_rule = || self.opens_real_address(to) || self.policy.expects(&to.ip().into(), Some(to.port()));
            find(&is_allowed).or_else(ruled_out).or_else(|| find(&|_| true).filter(|_| !has_own_rule()))
        };
        let (name, shown) = given.map(|it| (it.name.clone(), it.shown.clone()))?;
        let is_fallback = real.is_fallback(&name, to);
        Some((name, shown, is_fallback))
    }

    /// Whether it is no placeholder, and is allowed with no name, and not just by audit mode.
    pub fn opens_real_address(&self, address: SocketAddr) -> bool {
        !is_reserved(address.ip())
            && matches!(self.policy.judge(&address.into()).reason, Reason::Allow(_) | Reason::Preset(_))
    }

    /// Where an attempt to reach this name leads, before that is judged.
    pub(super) async fn behind(&self, name: &Name, chosen: IpAddr) -> Vec<IpAddr> {
        if is_reserved(chosen) {
            return self.resolver.addresses(name).await;
        }
        // The sandbox always has a route for IPv6, so the tests prefer that even where the runner has none.
        let fallback = chosen.is_ipv6().then(|| self.real_addresses.borrow().newest_ipv4(name)).flatten();
        [chosen].into_iter().chain(fallback).collect()
    }
}
