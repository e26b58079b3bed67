//! Judges a target: drop and deny rules, then the closed targets, then allow rules, then the preset.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::closed::{self, CONTROL_PORTS, control_ports};
use super::closed_services::{Closed, Closure, NamedService};
use super::name_kind::has_made_up_ending;
use super::{Exposure, Host, HttpPolicy, Name, NetRule, Origin, Setting, Target};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preset {
    #[default]
    Private,
    Loopback,
    None,
}

impl Preset {
    pub(crate) const ALL: [Self; 3] = [Self::Private, Self::Loopback, Self::None];

    /// The networks that it allows.
    pub fn ranges(self) -> &'static [&'static str] {
        const ALL: &[&str] = &["127.0.0.0/8", "::1/128", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];
        match self {
            Self::Private => ALL,
            Self::Loopback => &ALL[..2],
            Self::None => &[],
        }
    }

    pub(super) fn rules(self) -> impl Iterator<Item = NetRule> {
        let loopback = (self != Self::None).then_some("localhost");
        loopback.into_iter().chain(self.ranges().iter().skip(2).copied()).filter_map(NetRule::of_preset)
    }

    fn allows(self, address: IpAddr) -> bool {
        match self {
            Self::Private => address.is_loopback() || is_private(address),
            Self::Loopback => address.is_loopback(),
            Self::None => false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Enforce,
    /// What no rule matches passes, and is reported.
    Audit,
}

impl Mode {
    pub(crate) const ALL: [Self; 2] = [Self::Enforce, Self::Audit];
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Audit { "audit" } else { "enforce" })
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Private => "private",
            Self::Loopback => "loopback",
            Self::None => "none",
        })
    }
}

/// A single label, or a name in a zone that only private networks have. Takes lower case.
pub fn is_internal_name(name: &str) -> bool {
    let is_in = |zone| name.strip_suffix(zone).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    !name.contains('.') || ["internal", "local", "svc", "home.arpa"].into_iter().any(is_in)
}

/// 10/8, 172.16/12, 192.168/16 and fc00::/7. Loopback is not among them.
pub fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub allowed: bool,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Preset(Preset),
    Allow(NetRule),
    Deny(NetRule),
    /// Denied with no answer.
    Drop(NetRule),
    Closed(Closure),
    NoRule,
    /// No rule matches, and audit mode lets it pass.
    Audit,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preset(preset) => write!(f, "the {preset} preset"),
            Self::Allow(rule) => write!(f, "the allow rule {rule}"),
            Self::Deny(rule) => write!(f, "the deny rule {rule}"),
            Self::Drop(rule) => write!(f, "the drop rule {rule}"),
            Self::Closed(what) => write!(f, "{what}, closed unless a rule names it exactly"),
            Self::NoRule => f.write_str("no rule matches"),
            Self::Audit => f.write_str("no rule matches, and audit mode lets it pass"),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct NetworkPolicy {
    pub preset: Setting<Preset>,
    pub allow: Vec<Setting<NetRule>>,
    pub deny: Vec<Setting<NetRule>>,
    /// Denied targets whose refusal is only a notice.
    pub expect: Vec<Setting<NetRule>>,
    /// Targets that are denied in silence, with only a notice.
    pub drop: Vec<Setting<NetRule>>,
    /// Ports of the runner that lead to the tests' own listeners.
    pub expose: Vec<Setting<Exposure>>,
    pub mode: Setting<Mode>,
    pub http: HttpPolicy,
    pub(super) closed: Vec<Closed>,
    /// Where the servers of `databases` listen.
    pub(super) database_servers: Vec<NetRule>,
    pub named_services: Vec<NamedService>,
    /// What could not be closed, in sentences for the report.
    pub warnings: Vec<String>,
}

impl NetworkPolicy {
    /// Loopback means the runner's. A name is allowed by name rules only, except that `localhost` is loopback.
    pub fn judge(&self, target: &Target) -> Decision {
        let (host, port) = (reached(&target.host), target.port);
        if let Some(reason) = self.refusal(&host, port, OpenedByName::default()) {
            return Decision { allowed: false, reason };
        }
        match (self.allowing(&host, port).next(), &host) {
            (Some(rule), _) => Decision { allowed: true, reason: Reason::Allow(rule.clone()) },
            (None, Host::Address(address)) if self.preset.allows(*address) => {
                Decision { allowed: true, reason: Reason::Preset(*self.preset) }
            }
            (None, _) if *self.mode == Mode::Audit && !self.expects(&host, Some(port)) => {
                Decision { allowed: true, reason: Reason::Audit }
            }
            (None, _) => Decision { allowed: false, reason: Reason::NoRule },
        }
    }

    /// Judges an address of a name that `judge` allowed on this port. It needs no rule of its own.
    pub fn judge_resolved(&self, address: IpAddr, port: u16) -> Decision {
        self.judge_behind_name(address, port, false)
    }

    /// Likewise. The rule that opens a closed service by its name also opens the way to that name's addresses.
    pub fn judge_address_of(&self, name: &Name, address: IpAddr, port: u16) -> Decision {
        let is_its_own =
            |it: &&Closed| it.name.as_ref() == Some(name) && it.rule.matches(&reached(&address.into()), port);
        let opens = |closed: &Closed| self.opens(&Host::Name(name.clone()), port, closed.needs_port);
        self.judge_behind_name(address, port, self.closed.iter().filter(is_its_own).any(opens))
    }

    fn judge_behind_name(&self, address: IpAddr, port: u16, service: bool) -> Decision {
        let control_port = self.allow.iter().any(|rule| rule.has_one_name() && rule.has_only_port(port));
        match self.refusal(&reached(&Host::Address(address)), port, OpenedByName { control_port, service }) {
            Some(reason) => Decision { allowed: false, reason },
            None => Decision { allowed: true, reason: Reason::NoRule },
        }
    }

    /// Whether some port of the name is allowed.
    pub fn allows_name(&self, name: &Name) -> bool {
        self.reason_to_allow_name(name).is_some()
    }

    /// What opens this name on some port, other than audit mode.
    pub fn reason_to_allow_name(&self, name: &Name) -> Option<Reason> {
        let mut target = Target { host: Host::Name(name.clone()), port: 0 };
        let host = reached(&target.host);
        // The verdict changes only where a range starts or has just ended.
        let ranges = self.rules().filter(|rule| rule.matches_host(&host)).map(NetRule::ports);
        let edges = ranges.flat_map(|ports| [*ports.start(), ports.end().saturating_add(1)]);
        edges.chain([1]).chain(control_ports().map(|port| port + 1)).filter(|&port| port != 0).find_map(|port| {
            target.port = port;
            let decision = self.judge(&target);
            (decision.allowed && decision.reason != Reason::Audit).then_some(decision.reason)
        })
    }

    /// Whether a refusal of this host, on this port or on any, is expected.
    pub fn expects(&self, host: &Host, port: Option<u16>) -> bool {
        let host = reached(host);
        let mut rules = self.expect.iter().chain(&self.drop);
        rules.any(|rule| rule.matches_host(&host) && port.is_none_or(|port| rule.ports().contains(&port)))
    }

    /// Where the rule or the setting behind a decision is written.
    pub fn origin_of(&self, reason: &Reason) -> Option<&Origin> {
        match reason {
            Reason::Allow(rule) => self.allow.iter().find(|own| own.value == *rule).map(|own| &own.origin),
            Reason::Deny(rule) => self.deny.iter().find(|own| own.value == *rule).map(|own| &own.origin),
            Reason::Drop(rule) => self.drop.iter().find(|own| own.value == *rule).map(|own| &own.origin),
            Reason::Preset(_) => Some(&self.preset.origin),
            Reason::Audit => Some(&self.mode.origin),
            Reason::Closed(_) | Reason::NoRule => None,
        }
    }

    /// The ports at which something closed begins.
    pub(super) fn closed_ports(&self) -> impl Iterator<Item = u16> {
        self.closed.iter().map(|closed| *closed.rule.ports().start()).chain(control_ports())
    }

    /// Whether an allow, deny, drop or closed name rule, or an HTTP feature, matches the name on some port.
    pub fn mentions_name(&self, name: &Name) -> bool {
        let host = Host::Name(name.clone());
        closed::why_closed(&host).is_some()
            || self.rules().any(|rule| rule.matches_host(&host))
            || self.http.names(name)
    }

    /// Whether an external name is answered with "no such name", since it is made up and the policy asks for no more.
    pub fn takes_for_made_up(&self, name: &str) -> bool {
        let has_rule = |name: Name| self.mentions_name(&name) || self.expects(&Host::Name(name), None);
        has_made_up_ending(name) && *self.mode != Mode::Audit && !Name::parse(name).is_ok_and(has_rule)
    }

    /// Whether an allow rule names just this host and this port, or a database that the policy names is there.
    pub fn names_exactly(&self, target: &Target) -> bool {
        let (host, port) = (reached(&target.host), target.port);
        self.opens(&host, port, true) || self.database_servers.iter().any(|server| server.matches(&host, port))
    }

    /// Whether a rule would name the target exactly, had the baseline or the ceiling agreed.
    pub fn has_narrowed_rule_for(&self, target: &Target) -> bool {
        self.allowing(&reached(&target.host), target.port).any(|rule| rule.is_narrowed_to(target.port))
    }

    pub fn has_allow_rule_for_port(&self, port: u16) -> bool {
        self.allow.iter().any(|rule| rule.ports().contains(&port))
    }

    /// The allow rules, then the deny and drop rules, then what is closed.
    pub(super) fn rules(&self) -> impl Iterator<Item = &NetRule> {
        let listed = self.allow.iter().chain(&self.deny).chain(&self.drop).map(|rule| &rule.value);
        listed.chain(self.closed.iter().map(|closed| &closed.rule))
    }

    fn allowing<'a>(&'a self, host: &Host, port: u16) -> impl Iterator<Item = &'a NetRule> {
        self.allow.iter().map(|rule| &rule.value).filter(move |rule| rule.matches(host, port))
    }

    pub(super) fn opens(&self, host: &Host, port: u16, needs_port: bool) -> bool {
        self.allowing(host, port).any(|rule| rule.has_one_host() && (!needs_port || rule.has_only_port(port)))
    }

    fn refusal(&self, host: &Host, port: u16, by_name: OpenedByName) -> Option<Reason> {
        let forms = forms(host);
        let hits = |rule: &NetRule| forms.iter().any(|form| rule.matches(form, port));
        if let Some(rule) = self.drop.iter().find(|rule| hits(rule)) {
            return Some(Reason::Drop(rule.value.clone()));
        }
        if let Some(rule) = self.deny.iter().find(|rule| hits(rule)) {
            return Some(Reason::Deny(rule.value.clone()));
        }
        let built_in = forms.iter().find_map(closed::why_closed).map(|what| (what.into(), false));
        let services = self.closed.iter().filter(|it| !by_name.service && hits(&it.rule));
        let control =
            CONTROL_PORTS.into_iter().find(|(own, _)| *own == port && !by_name.control_port).map(|(_, what)| {
                let opener = NetRule::from(Target { host: host.clone(), port }).over_all_loopback();
                (Closure { opener: Some(opener), ..what.into() }, true)
            });
        let mut all = built_in.into_iter().chain(services.map(|it| (it.closure.clone(), it.needs_port))).chain(control);
        all.find(|(_, needs_port)| !self.opens(host, port, *needs_port)).map(|(closure, _)| Reason::Closed(closure))
    }
}

/// What a rule for the name behind an address has opened there.
#[derive(Clone, Copy, Default)]
struct OpenedByName {
    control_port: bool,
    service: bool,
}

/// The host, and the IPv4 addresses that it may be translated to.
pub(super) fn forms(host: &Host) -> Vec<Host> {
    let mut forms = vec![host.clone()];
    if let Host::Address(IpAddr::V6(address)) = host {
        forms.extend(closed::embedded(*address).map(|inner| Host::Address(inner.into())));
    }
    forms
}

/// The host that a connection really reaches: the kernel sends the unspecified address to loopback.
pub(super) fn reached(host: &Host) -> Host {
    match host {
        Host::Name(name) if name.is_localhost() => Host::Address(Ipv4Addr::LOCALHOST.into()),
        Host::Name(_) => host.clone(),
        Host::Address(address) => Host::Address(match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        }),
    }
}
