//! Asks the policy about each attempt, and records the answer.

pub(super) mod background;
mod claims;
mod http;
mod network_sweep;
mod targets;
mod uncontained;

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::finding::{Action, Culprit, Finding, Level, PolicyFix, Rule};
use policy::{Host, Key, MIRROR, NetworkPolicy, Reason, Target};
use sys::sockets::{self, Transport};

use super::Flow;
use super::placeholders::Placeholders;
use super::real_addresses::RealAddresses;
use super::resolver::Resolver;
use crate::events::{Activity, Attributor, Decision, Event, Recorder};
use crate::trace::OrTrace;
use crate::wiring::OWN_ADDRESSES;
use background::{is_background_call, is_package_registry, is_update_check};
pub use claims::Carrier;
use network_sweep::Sweep;
pub use uncontained::{JobSecrets, Listeners};

/// An attempt to reach something outside the sandbox.
#[derive(Clone)]
pub struct Attempt {
    pub transport: Transport,
    pub flow: Flow,
    pub target: Target,
    /// The target as it may be shown, since a name can hold a secret.
    pub shown: String,
    /// Whether this is the same call as the attempt before, falling back to the other address family.
    pub is_fallback: bool,
    /// Whether what listens at its address was just found to hold no secret.
    pub is_listener_checked: bool,
    /// Absent if nobody has looked yet.
    pub culprit: Option<Culprit>,
}

/// How the tests learn that they may not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the policy denies it")]
pub enum Refusal {
    Refused,
    Silence,
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        let kind = if refusal == Refusal::Silence { io::ErrorKind::TimedOut } else { io::ErrorKind::ConnectionRefused };
        Self::new(kind, refusal)
    }
}

impl Refusal {
    pub fn is_cause_of(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

/// Finding the process takes about as long as a connection, so allowed ones get that at a bounded rate.
struct RateLimit(Cell<Instant>);

impl RateLimit {
    const INTERVAL: Duration = Duration::from_millis(10);
    const BURST: Duration = Duration::from_millis(500);

    fn new() -> Self {
        Self(Cell::new(Instant::now()))
    }

    fn allows_one(&self) -> bool {
        let now = Instant::now();
        let busy_until = self.0.get().max(now);
        let allowed = busy_until < now + Self::BURST;
        self.0.set(if allowed { busy_until + Self::INTERVAL } else { busy_until });
        allowed
    }
}

pub struct Judge {
    pub policy: NetworkPolicy,
    pub recorder: Arc<Recorder>,
    pub attributor: Rc<dyn Attributor>,
    /// The DNS server hands them out.
    pub placeholders: RefCell<Placeholders>,
    pub real_addresses: RefCell<RealAddresses>,
    /// The relays tell it what they try, and what answers.
    pub sweep: RefCell<Sweep>,
    listeners: Listeners,
    resolver: Rc<Resolver>,
    attributions: RateLimit,
    /// Attempts that were refused because the gateway was full.
    overflow: Cell<u64>,
}

impl Judge {
    pub fn new(
        policy: NetworkPolicy,
        listeners: Listeners,
        resolver: Rc<Resolver>,
        recorder: Arc<Recorder>,
        attributor: Rc<dyn Attributor>,
    ) -> Self {
        let (placeholders, real_addresses, sweep, overflow) = Default::default();
        let attributions = RateLimit::new();
        Self {
            policy,
            recorder,
            attributor,
            placeholders,
            real_addresses,
            sweep,
            listeners,
            resolver,
            attributions,
            overflow,
        }
    }

    /// Returns the attempt if it may go on. Otherwise the caller refuses it.
    pub fn admit(&self, transport: Transport, flow: Flow) -> Result<Attempt, Refusal> {
        let attempt = self.attempt(transport, flow);
        self.admit_as_http(&attempt).unwrap_or_else(|| self.admit_attempt(attempt))
    }

    fn admit_attempt(&self, mut attempt: Attempt) -> Result<Attempt, Refusal> {
        let (transport, to) = (attempt.transport, attempt.flow.to);
        let decision = self.policy.judge(&attempt.target);
        let is_exposed = transport == Transport::Tcp && self.policy.expose.iter().any(|port| port.takes(to));
        let is_own = OWN_ADDRESSES.contains(&to.ip()) || (is_exposed && to.ip().is_loopback());
        let has_no_rule = matches!(decision.reason, Reason::NoRule | Reason::Audit | Reason::Closed(_));
        // A test that waits for its own server to start knocks on a closed port, and crosses no boundary.
        if is_own || (has_no_rule && to.ip().is_loopback() && !runner_listens(transport, to)) {
            self.log(&attempt, Decision::Local, "nothing listens there", &Culprit::default());
            return Err(Refusal::Refused);
        }
        if !decision.allowed {
            return Err(self.deny(&attempt, &decision.reason));
        }
        if let Host::Address(_) = attempt.target.host {
            self.check_listener(&attempt, to)?;
            attempt.is_listener_checked = true;
        }
        let is_audited = decision.reason == Reason::Audit;
        attempt.culprit = (is_audited || self.attributions.allows_one()).then(|| self.culprit(&attempt));
        let culprit = attempt.culprit.clone().unwrap_or_default();
        self.log(&attempt, Decision::Allowed, &decision.reason.to_string(), &culprit);
        if is_audited {
            self.report_attempt(&attempt, &decision.reason, culprit);
        }
        Ok(attempt)
    }

    /// Whether the gateway answers as the DNS server at this address. The sandbox's own, on loopback, always does.
    pub fn serves_dns(&self, to: SocketAddr) -> bool {
        let is_dropped = || matches!(self.policy.judge(&to.into()).reason, Reason::Drop(_));
        to.port() == 53 && (to.ip().is_loopback() || !is_dropped())
    }

    pub fn culprit(&self, attempt: &Attempt) -> Culprit {
        self.attribute(attempt, None)
    }

    /// Who sent the bytes that have just come. `is_first` says that none came before.
    pub fn sender(&self, attempt: &Attempt, is_first: bool) -> Culprit {
        self.attribute(attempt, Some(is_first))
    }

    fn attribute(&self, attempt: &Attempt, is_first: Option<bool>) -> Culprit {
        let Attempt { transport, flow: Flow { from, to }, .. } = *attempt;
        let name = match &attempt.target.host {
            Host::Name(name) => Some(name.as_str()),
            Host::Address(_) => None,
        };
        let (address, port) = (to.ip(), to.port());
        let activity = match is_first {
            Some(is_first) if transport == Transport::Tcp => Activity::Data { address, name, port, is_first },
            _ => Activity::Connect { address, name, port, is_held: transport == Transport::Tcp },
        };
        attempt.culprit.clone().unwrap_or_else(|| self.attributor.behind_socket(transport, from, to, activity))
    }

    /// The addresses to dial for an allowed attempt. An allowed name opens no address that is denied or closed.
    pub async fn addresses(&self, attempt: &Attempt) -> io::Result<Vec<SocketAddr>> {
        let port = attempt.target.port;
        let name = match &attempt.target.host {
            Host::Address(address) => {
                let address = SocketAddr::new(*address, port);
                if !attempt.is_listener_checked {
                    self.check_listener(attempt, address)?;
                }
                return Ok(vec![address]);
            }
            Host::Name(name) => name,
        };
        let decide = |address: IpAddr| {
            let plain = address.to_canonical();
            // Whoever runs a public name's DNS could point it at the runner itself.
            if (plain.is_loopback() || plain.is_unspecified()) && self.resolver.listed(name).is_empty() {
                return self.policy.judge(&SocketAddr::new(address, port).into());
            }
            self.policy.judge_address_of(name, address, port)
        };
        let resolved = self.behind(name, attempt.flow.to.ip()).await;
        let decisions = resolved.into_iter().map(|address| (SocketAddr::new(address, port), decide(address)));
        let (open, closed): (Vec<_>, Vec<_>) = decisions.partition(|(_, decision)| decision.allowed);
        if !open.is_empty() {
            open.iter().try_for_each(|(address, _)| self.check_listener(attempt, *address))?;
            for (address, decision) in &closed {
                trace_decision(format_args!("{} at {address}", attempt.shown), Decision::Denied, &decision.reason);
            }
            return Ok(open.into_iter().map(|(address, _)| address).collect());
        }
        let refusal = match closed.first() {
            Some((address, decision)) if decision.reason == Reason::NoRule => {
                let (shown, culprit) = (address.to_string(), Some(self.culprit(attempt)));
                self.deny(&Attempt { target: (*address).into(), shown, culprit, ..*attempt }, &decision.reason)
            }
            Some((_, decision)) => self.deny(attempt, &decision.reason),
            None => {
                return Err(io::Error::new(io::ErrorKind::ConnectionRefused, "its name has no address"));
            }
        };
        Err(refusal.into())
    }

    /// Records that an allowed attempt got through to its target.
    pub fn reached(&self, attempt: &Attempt) {
        self.recorder.reached(attempt.culprit.as_ref().and_then(|culprit| culprit.test.as_deref()), &attempt.shown);
    }

    pub fn log(&self, attempt: &Attempt, decision: Decision, reason: &str, by: &Culprit) {
        trace_decision(format_args!("{} {}", protocol(attempt.transport), attempt.shown), decision, reason);
        self.recorder.event(&Event::Connect {
            protocol: attempt.transport,
            target: &attempt.shown,
            decision,
            reason,
            by,
        });
    }

    pub fn deny(&self, attempt: &Attempt, reason: &Reason) -> Refusal {
        let culprit = self.culprit(attempt);
        self.log(attempt, Decision::Denied, &reason.to_string(), &culprit);
        self.report_attempt(attempt, reason, culprit);
        if matches!(reason, Reason::Drop(_)) { Refusal::Silence } else { Refusal::Refused }
    }

    fn report_attempt(&self, attempt: &Attempt, reason: &Reason, culprit: Culprit) {
        let target = &attempt.shown;
        let over = if attempt.transport == Transport::Udp { " over UDP" } else { "" };
        let mut finding =
            Finding::new(Rule::EgressDenied, target, culprit.did(&format!("tried to reach {target}{over}")));
        if *reason == Reason::Audit {
            (finding.level, finding.message) = (Level::Warning, finding.message + ", which audit mode let pass");
        }
        let closure = if let Reason::Closed(closure) = reason { Some(closure) } else { None };
        let is_mirror = closure.is_some_and(|closure| closure.what == MIRROR);
        // Only advice: `policy suggest` would open what a policy fix names.
        let opener = closure.and_then(|closure| Some(format!("--allow-net {} opens it.", closure.opener.as_ref()?)));
        let is_public =
            matches!(&attempt.target.host, Host::Name(name) if !self.resolver.settings.is_internal(name.as_str()));
        let finding = match (reason, opener) {
            (Reason::Deny(rule), _) => finding.with_policy_fix(
                PolicyFix::new(Action::Remove, Key::NetworkDeny, rule),
                "Mock this call, or remove {value} from {key}.",
            ),
            (Reason::Closed(it), _) if is_mirror && is_public && it.file.is_none() => finding.with_fix(FETCH_EARLIER),
            (Reason::Closed(it), Some(opener)) if is_mirror => {
                finding.with_fix(format!("{FETCH_EARLIER} This is {it}; {opener}"))
            }
            (Reason::Closed(it), Some(opener)) => {
                finding.with_fix(format!("Mock this call: it goes to {it}. If it must, {opener}"))
            }
            (Reason::Closed(_), None) => finding.with_fix(format!("Mock this call: it goes to {reason}.")),
            _ if attempt.transport == Transport::Tcp && [80, 443].contains(&attempt.target.port) => {
                finding.with_policy_fix(PolicyFix::add(Key::NetworkAllow, target), http::WAYS_TO_GREEN)
            }
            _ => finding
                .with_policy_fix(PolicyFix::add(Key::NetworkAllow, target), "Mock this call, or add {value} to {key}."),
        };
        let finding = Finding { count: u64::from(!attempt.is_fallback), ..finding.by(culprit) };
        let (host, port) = (&attempt.target.host, Some(attempt.target.port));
        if matches!(reason, Reason::Drop(_)) {
            let finding = finding.with_policy_fix(PolicyFix::dropped(), DROPPED);
            self.recorder.finding(Finding { level: Level::Notice, ..finding });
        } else if !is_mirror || self.policy.expects(host, port) {
            self.report_refusal(Some(host), port, finding);
        } else if is_update_check(finding.process.as_deref()) {
            self.recorder.finding(notice(finding, UNASKED));
        } else {
            self.recorder.finding(finding);
        }
    }

    /// Some hosts call for another level or another fix.
    pub fn report_refusal(&self, host: Option<&Host>, port: Option<u16>, finding: Finding) {
        let text = host.map(Host::to_string).unwrap_or_default();
        self.recorder.finding(if host.is_some_and(|host| self.policy.expects(host, port)) {
            Finding { level: Level::Notice, ..finding.with_policy_fix(PolicyFix::expected(), EXPECTED) }
        } else if is_background_call(&text, finding.process.as_deref()) {
            notice(finding, UNASKED)
        } else if is_package_registry(&text) {
            finding.with_fix(FETCH_EARLIER)
        } else {
            finding
        });
    }

    /// The tests did nothing wrong, but without this nobody could tell why their call failed.
    pub fn report_proxy(&self, attempt: &Attempt, problem: &str) {
        let message = format!("{} is allowed, but the runner's proxy {problem}", attempt.shown);
        tracing::debug!("{message}");
        let finding = Finding::new(Rule::EgressDenied, &attempt.shown, message)
            .with_fix("Check the proxy's URL, credentials and rules, or add the host to no_proxy.");
        let count = u64::from(!attempt.is_fallback);
        self.recorder.finding(Finding { level: Level::Warning, count, ..finding.by(self.culprit(attempt)) });
    }

    /// For an attempt that is refused because a limit of the gateway's own is reached.
    pub fn count_overflow(&self, to: impl Display, reason: &str) {
        tracing::debug!("{to}: dropped ({reason})");
        self.overflow.update(|count| count + 1);
    }

    /// Takes the numbers of packets that the kernel dropped, and returns how many attempts went unhandled in all.
    pub fn finish(&self, dropped_within_preset: u64, dropped_elsewhere: u64) -> u64 {
        self.sweep.take().finish().into_iter().for_each(|finding| self.recorder.finding(finding));
        // What was lost beyond the preset, on the way to DNS, or where deny rules apply may have been a violation.
        if let count @ 1.. = dropped_elsewhere + if self.policy.deny.is_empty() { 0 } else { dropped_within_preset } {
            let message =
                "Part of a flood of packets was dropped before it could be judged, and may have held violations";
            let finding =
                Finding::new(Rule::EgressDenied, "(unknown)", message).with_fix("Mock the calls that make the flood.");
            self.recorder.finding(Finding { count, ..finding });
        }
        let unhandled = dropped_within_preset + dropped_elsewhere + self.overflow.get();
        if unhandled > 0 {
            self.recorder.event(&Event::Dropped { of: "packets", count: Some(unhandled) });
        }
        unhandled
    }
}

/// `subject` holds a name only as it may be shown.
pub fn trace_decision(subject: impl Display, decision: Decision, reason: impl Display) {
    let outcome = match decision {
        Decision::Allowed => "allowed",
        Decision::Denied => "denied",
        Decision::Local => "kept in the sandbox",
    };
    tracing::debug!("{subject}: {outcome} ({reason})");
}

fn protocol(transport: Transport) -> &'static str {
    match transport {
        Transport::Tcp => "TCP",
        Transport::Udp => "UDP",
    }
}

const EXPECTED: &str = "None is needed: the policy expects this to be blocked.";
const DROPPED: &str = "None is needed: the policy leaves this unanswered.";
const UNASKED: &str = "None is needed: the tool makes this call unasked.";
const FETCH_EARLIER: &str = "Fetch dependencies in an earlier step, and run the tests offline.";

fn notice(finding: Finding, fix: &str) -> Finding {
    Finding { level: Level::Notice, ..finding.with_fix(fix) }
}

/// If the kernel will not say, assume so: a finding too many is better than one missed.
fn runner_listens(transport: Transport, at: SocketAddr) -> bool {
    let takes = |server: &SocketAddr| sockets::takes(*server, at);
    sockets::servers(transport).or_trace("list the runner's servers").is_none_or(|servers| servers.iter().any(takes))
}
