//! Admits the connections that the gateway serves as HTTP, and those that it makes to a stub.

use std::net::SocketAddr;

use policy::{Handling, Host, Preset, Stub};
use sys::sockets::Transport;

use super::{Attempt, Judge, Refusal, runner_listens};
use crate::events::Decision;
use crate::gateway::Flow;
use crate::gateway::placeholders::UNASSIGNED;
use crate::wiring::OWN_ADDRESSES;

pub(super) const WAYS_TO_GREEN: &str = "Mock this call. Or, safest first: replay it from a recording (once: --record \
    {value} --recordings DIR); send it to a stub (--stub-net {value}=URL); allow only its requests (--allow-http, with \
    --inject-secret for its key); or add {value} to {key}.";

const QUIC_PORT: u16 = 443;

impl Judge {
    /// How a connection is served if nothing is dialled for it. Where a key is all that the policy asks for, a port
    /// other than the web's may carry anything, so the relay takes it until it sees TLS.
    pub fn served_as_http(&self, attempt: &Attempt) -> Option<Handling> {
        let handling = self.policy.handling(&attempt.target).filter(|_| !OWN_ADDRESSES.contains(&attempt.flow.to.ip()));
        handling.filter(|handling| *handling != Handling::Open || [80, 443].contains(&attempt.target.port))
    }

    /// Nothing, if it is judged like any other attempt.
    pub(super) fn admit_as_http(&self, attempt: &Attempt) -> Option<Result<Attempt, Refusal>> {
        let handling = self.served_as_http(attempt).filter(|handling| *handling != Handling::Open)?;
        let is_tcp = attempt.transport == Transport::Tcp;
        if !is_tcp && attempt.target.port != QUIC_PORT {
            return None;
        }
        let culprit = self.attributions.allows_one().then(|| self.culprit(attempt));
        let decision = match handling {
            // The client falls back to TCP.
            _ if !is_tcp => Decision::Denied,
            Handling::Stub(_) | Handling::Replay => Decision::Local,
            _ => Decision::Allowed,
        };
        self.log(attempt, decision, &handling.to_string(), &culprit.clone().unwrap_or_default());
        Some(if is_tcp { Ok(Attempt { culprit, ..attempt.clone() }) } else { Err(Refusal::Refused) })
    }

    /// Judges a stub's server as if the tests had tried it. Nothing, if it has no address or listens nowhere.
    pub async fn admit_stub(&self, behalf: &Attempt, stub: &Stub) -> Option<Result<Attempt, Refusal>> {
        let (server, port, on_loopback) = (&stub.server, stub.server.port, stub.on_loopback());
        let has_preset = *self.policy.preset == Preset::Private;
        let address = match &server.host {
            _ if !on_loopback.is_empty() => {
                Some(on_loopback.iter().find(|at| runner_listens(Transport::Tcp, **at))?.ip())
            }
            Host::Address(address) => Some(*address),
            Host::Name(name)
                if has_preset
                    && self.resolver.settings.is_internal(name.as_str())
                    && !self.policy.mentions_name(name) =>
            {
                Some(*self.resolver.searched_addresses(name).await.first()?)
            }
            Host::Name(_) => None,
        };
        let to = SocketAddr::new(address.unwrap_or(UNASSIGNED), port);
        let target = if address.is_some() { to.into() } else { server.clone() };
        let (flow, shown) = (Flow { from: behalf.flow.from, to }, target.to_string());
        let admitted = self.admit_attempt(Attempt { flow, target, shown, ..behalf.clone() });
        Some(admitted.map(|attempt| Attempt { culprit: behalf.culprit.clone(), ..attempt }))
    }
}
