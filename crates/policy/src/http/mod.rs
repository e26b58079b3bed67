//! Which connections the gateway reads as HTTP, and what becomes of their requests.
//!
//! None of this makes [`NetworkPolicy::judge`] allow a target, so nothing but HTTP gets through by it.

mod injection;
mod narrow;
mod path;
mod rule;
mod stub;

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use self::injection::Injection;
pub use self::path::RequestPath;
pub use self::rule::{HttpRequest, HttpRule, request_target};
pub use self::stub::Stub;
use crate::network::reached;
use crate::{Host, Mode, Name, NetRule, NetworkPolicy, Reason, Setting, Target};

const HTTPS_PORT: u16 = 443;

#[derive(Clone, Debug, Default)]
pub struct HttpPolicy {
    pub rules: Vec<Setting<HttpRule>>,
    pub stubs: Vec<Setting<Stub>>,
    pub injections: Vec<Setting<Injection>>,
    /// A folder, as written.
    pub recordings: Option<Setting<PathBuf>>,
    /// The targets that the files in that folder name. The program fills it in.
    pub recorded: BTreeSet<Target>,
    /// Only an option gives these.
    pub record: Vec<NetRule>,
}

/// Where the requests for a target go. The first that applies wins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Handling {
    /// Out, and into a recording.
    Record,
    Stub(Box<Stub>),
    Replay,
    /// Out, if a rule matches.
    Rules,
    /// Out. The target is allowed anyway, and is read only to put a key in.
    Open,
}

impl HttpPolicy {
    pub fn injects(&self, variable: &str) -> bool {
        self.injections.iter().any(|injection| injection.variable == variable)
    }

    /// The variables whose real values go to this target.
    pub fn keys_for<'a>(&'a self, target: &'a Target) -> impl Iterator<Item = &'a str> {
        let matching = self.injections.iter().filter(|it| it.hosts.matches(&reached(&target.host), target.port));
        matching.map(|injection| injection.variable.as_str())
    }

    /// All that the run's authority must be able to vouch for. A name stands for the names under it too.
    pub fn subjects(&self) -> (BTreeSet<Name>, BTreeSet<ipnet::IpNet>) {
        let recorded = Vec::from_iter(self.recorded.iter().cloned().map(NetRule::from));
        let (mut names, mut networks) = (BTreeSet::new(), BTreeSet::new());
        for rule in self.net_rules().chain(&recorded) {
            let (name, addresses) = rule.subjects();
            names.extend(name);
            networks.extend(addresses);
        }
        (names, networks)
    }

    /// Whether anything here is about this name, on some port.
    pub fn names(&self, name: &Name) -> bool {
        self.ports_of(&Host::Name(name.clone())).next().is_some()
    }

    /// A port for each entry that is about this host.
    fn ports_of<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = u16> {
        let at = |port| Target { host: host.clone(), port };
        let ports = self.net_rules().filter(|rule| rule.matches_host(host)).map(NetRule::ports);
        let ports = ports.map(|ports| if ports.contains(&HTTPS_PORT) { HTTPS_PORT } else { *ports.start() });
        ports.chain(self.recorded.range(at(0)..=at(u16::MAX)).map(|target| target.port))
    }

    fn net_rules(&self) -> impl Iterator<Item = &NetRule> {
        let (rules, stubs) = (self.rules.iter().map(|it| &it.hosts), self.stubs.iter().map(|it| &it.hosts));
        rules.chain(stubs).chain(self.injections.iter().map(|it| &it.hosts)).chain(&self.record)
    }

    /// Loopback is one host, however a recording spells it.
    fn is_recorded(&self, target: &Target) -> bool {
        let mut loopbacks = ["localhost", "127.0.0.1", "::1"].into_iter().flat_map(str::parse);
        self.recorded.contains(target)
            || (matches!(reached(&target.host), Host::Address(address) if address.is_loopback())
                && loopbacks.any(|host| self.recorded.contains(&Target { host, port: target.port })))
    }
}

impl NetworkPolicy {
    /// Nothing, for a target that is not read. Deny and drop rules, and what is closed, come first.
    pub fn handling(&self, target: &Target) -> Option<Handling> {
        let (http, host, port) = (&self.http, reached(&target.host), target.port);
        let is_recorded = !http.recorded.is_empty() && http.is_recorded(target);
        if !is_recorded && !http.net_rules().any(|rule| rule.matches(&host, port)) {
            return None;
        }
        let reason = self.judge(target).reason;
        let stub = http.stubs.iter().filter(|stub| stub.matches(&host, port)).max_by_key(|stub| stub.precedence());
        let (has_rule, has_key) =
            (http.rules.iter().any(|rule| rule.hosts.matches(&host, port)), http.keys_for(target).next().is_some());
        match (reason, stub) {
            (Reason::Deny(_) | Reason::Drop(_) | Reason::Closed(_), _) => None,
            _ if http.record.iter().any(|rule| rule.matches(&host, port)) => Some(Handling::Record),
            (_, Some(stub)) => Some(Handling::Stub(stub.value.clone().into())),
            _ if is_recorded => Some(Handling::Replay),
            (Reason::NoRule | Reason::Audit, _) if has_rule => Some(Handling::Rules),
            // So that `policy suggest` learns requests, and not the whole host.
            (Reason::Audit, _) if has_key && port == HTTPS_PORT => Some(Handling::Rules),
            (Reason::NoRule, _) => None,
            _ => has_key.then_some(Handling::Open),
        }
    }

    /// How this name is handled on the first port where it is.
    pub fn handling_of_name(&self, name: &Name) -> Option<Handling> {
        let host = Host::Name(name.clone());
        self.http.ports_of(&host).find_map(|port| self.handling(&Target { host: host.clone(), port }))
    }

    /// The rule that opens a request to a target whose handling is [`Handling::Rules`].
    pub fn rule_for(&self, request: &HttpRequest<'_>) -> Option<&Setting<HttpRule>> {
        self.http.rules.iter().find(|rule| rule.matches(request))
    }

    /// Whether a request that no rule matches passes all the same.
    pub fn audits(&self, target: &Target) -> bool {
        *self.mode == Mode::Audit && !self.expects(&target.host, Some(target.port))
    }
}

impl std::fmt::Display for Handling {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Record => f.write_str("its HTTP requests go out and are recorded"),
            Self::Stub(stub) => write!(f, "its HTTP requests go to the stub {}", stub.url),
            Self::Replay => f.write_str("its HTTP requests are answered from recordings"),
            Self::Rules => f.write_str("each of its HTTP requests is judged"),
            Self::Open => f.write_str("its HTTPS requests get a key"),
        }
    }
}

#[cfg(test)]
mod tests;
