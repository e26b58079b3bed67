//! Asks the policy about each attempt, and records the answer.

use std::io;
use std::net::{IpAddr, SocketAddr};

use super::{Flow, Gateway};
use crate::audit::{Decision, Event};
use crate::finding::{Finding, Rule};
use crate::policy::{Host, Reason, Target};
use crate::sys::sockets::{self, Transport};
use crate::sys::wiring::{OWN_V4, OWN_V6};

/// An attempt to reach something outside the sandbox.
pub struct Attempt {
    pub transport: Transport,
    pub target: Target,
    /// The target as it may be shown, since a name can hold a secret.
    pub shown: String,
    /// Whether this is the same call as the attempt before, falling back to the other address family.
    pub is_fallback: bool,
}

impl Gateway {
    /// Returns the attempt if it may go on. Otherwise the caller refuses it.
    pub(super) fn judge(&self, transport: Transport, Flow { to, .. }: Flow) -> Option<Attempt> {
        let attempt = match self.dns.names.borrow_mut().connect(to) {
            Some((name, shown, is_fallback)) => {
                let target = Target { host: Host::Name(name), port: to.port() };
                Attempt { transport, target, shown: format!("{shown}:{}", to.port()), is_fallback }
            }
            None => Attempt { transport, target: to.into(), shown: to.to_string(), is_fallback: false },
        };
        let decision = self.policy.judge(&attempt.target);
        let is_own = [IpAddr::V4(OWN_V4), IpAddr::V6(OWN_V6)].contains(&to.ip());
        let by_preset = matches!(decision.reason, Reason::NoRule | Reason::Preset(_));
        // A test that waits for its own server to start knocks on a closed port, and crosses no boundary.
        if is_own || (!decision.allowed && by_preset && to.ip().is_loopback() && !runner_listens(transport, to)) {
            self.log(&attempt, Decision::Local, "nothing listens there");
            return None;
        }
        if !decision.allowed {
            self.deny(&attempt, &decision.reason);
            return None;
        }
        self.log(&attempt, Decision::Allowed, &decision.reason.to_string());
        Some(attempt)
    }

    /// The addresses to dial for an allowed attempt. An allowed name opens no address that is denied or closed.
    pub(super) async fn addresses(&self, attempt: &Attempt) -> io::Result<Vec<SocketAddr>> {
        let port = attempt.target.port;
        let resolved = match &attempt.target.host {
            Host::Address(address) => return Ok(vec![SocketAddr::new(*address, port)]),
            Host::Name(name) => self.dns.resolver.addresses(name).await,
        };
        let decisions = resolved
            .into_iter()
            .map(|address| (SocketAddr::new(address, port), self.policy.judge_resolved(address, port)));
        let (open, closed): (Vec<_>, Vec<_>) = decisions.partition(|(_, decision)| decision.allowed);
        if !open.is_empty() {
            return Ok(open.into_iter().map(|(address, _)| address).collect());
        }
        closed.first().inspect(|(_, decision)| self.deny(attempt, &decision.reason));
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    fn log(&self, attempt: &Attempt, decision: Decision, reason: &str) {
        self.audit.event(&Event::Connect { protocol: attempt.transport, target: &attempt.shown, decision, reason });
    }

    fn deny(&self, attempt: &Attempt, reason: &Reason) {
        self.log(attempt, Decision::Denied, &reason.to_string());
        let target = &attempt.shown;
        let fix = match reason {
            Reason::Deny(rule) => format!("Mock this call, or remove {rule} from network.deny."),
            Reason::Closed(_) => format!("Mock this call: {reason}."),
            _ => format!("Mock this call, or add {target} to network.allow."),
        };
        let over = if attempt.transport == Transport::Udp { " over UDP" } else { "" };
        let finding = Finding::new(Rule::EgressDenied, target, format!("A test tried to reach {target}{over}"));
        self.audit.finding(Finding { count: u64::from(!attempt.is_fallback), ..finding.with_fix(fix) });
    }
}

/// If the kernel will not say, assume so: a finding too many is better than one missed.
fn runner_listens(transport: Transport, at: SocketAddr) -> bool {
    let takes =
        |server: &SocketAddr| server.port() == at.port() && (server.ip() == at.ip() || server.ip().is_unspecified());
    sockets::servers(transport).map_or(true, |servers| servers.iter().any(takes))
}
