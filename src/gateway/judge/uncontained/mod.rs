//! Closes what listens on the runner and holds the job's secrets, since the tests could make it use them.

mod docker;
mod env_files;
mod holder;
mod processes;

use std::cell::{LazyCell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use policy::finding::{Finding, Level, PolicyFix, Rule};
use policy::{Host, Key, Name, NetRule, NetworkPolicy, Target};
use sys::netlink;
use sys::sockets::{self, Server, Transport};

use super::{Attempt, EXPECTED, Judge, Refusal};
use crate::events::Decision;
use crate::gateway::resolver::{Resolver, internal_addresses};
use crate::trace::OrTrace;
pub use holder::{Holder, JobSecrets};

const MOST_REMEMBERED: usize = 4096;

const FIX: &str = "Start it in the sandbox with the `start` input (--start), where it gets no secret. Or let the tests \
    use it and its secrets: `{option}: {value}` (--{option}, or {key}).";
const FIX_OF_NARROWED_RULE: &str = "Start it in the sandbox with the `start` input (--start), where it gets no secret. \
    `{option}: {value}` opens it only if the baseline or the runner's ceiling, which narrowed that rule, names it too.";

/// Reads the job, which a run that reaches nothing on the runner never needs.
pub type ReadSecrets = Box<dyn FnOnce() -> JobSecrets>;

/// The runner's listeners, each judged once.
pub struct Listeners {
    secrets: LazyCell<JobSecrets, ReadSecrets>,
    /// A job that runs in a container reaches its services by name, with no port on the runner.
    has_named_services: bool,
    diagnostics: OnceCell<Option<OwnedFd>>,
    /// By the socket's inode, so that a listener that is replaced is judged anew.
    verdicts: RefCell<HashMap<u32, Option<Rc<Holder>>>>,
    /// The ports where no listener was found before a dial.
    vacant: RefCell<HashSet<u16>>,
    /// Containers are reached at their own addresses too.
    containers: OnceCell<Vec<(IpAddr, Rc<Holder>)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Search {
    /// One question to the kernel, which misses a socket that is bound to a device.
    Quick,
    Thorough,
}

impl Listeners {
    pub fn new(read: ReadSecrets, has_named_services: bool) -> Self {
        let (diagnostics, verdicts, vacant, containers) = Default::default();
        Self { secrets: LazyCell::new(read), has_named_services, diagnostics, verdicts, vacant, containers }
    }

    pub(in crate::gateway) async fn find_services(&self, resolver: &Resolver) {
        if !self.has_named_services {
            return;
        }
        let mut found = self.addressed();
        for container in &self.secrets.grants.containers {
            let name = container.host_name.as_deref().and_then(|name| Name::parse(name).or_trace("name a service"));
            if let Some((name, holder)) = name.zip(Holder::of_container(container).map(Rc::new)) {
                found.extend(resolver.searched_addresses(&name).await.into_iter().map(|it| (it, holder.clone())));
            }
        }
        self.containers.get_or_init(|| found);
    }

    fn addressed(&self) -> Vec<(IpAddr, Rc<Holder>)> {
        self.secrets.at_own_addresses().into_iter().map(|(address, holder)| (address, Rc::new(holder))).collect()
    }

    /// Why a run would refuse TCP to a target that the policy allows. Not for use inside an event loop.
    pub fn explain(&self, policy: &NetworkPolicy, target: &Target) -> io::Result<Option<Rc<Holder>>> {
        let addresses = match &target.host {
            Host::Address(address) => vec![*address],
            Host::Name(name) if name.is_localhost() => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            Host::Name(name) => internal_addresses(name),
        };
        let mut addresses = addresses.into_iter().map(|address| reached(SocketAddr::new(address, target.port)));
        let holder = |address: SocketAddr| match policy.names_exactly(target) || policy.names_exactly(&address.into()) {
            true => None,
            false => self.holder(Transport::Tcp, address, Search::Thorough).transpose(),
        };
        addresses.find_map(holder).transpose()
    }

    fn holder(&self, transport: Transport, at: SocketAddr, search: Search) -> io::Result<Option<Rc<Holder>>> {
        if !sockets::is_own(at.ip()) {
            let containers = policy::is_private(at.ip()).then(|| self.containers.get_or_init(|| self.addressed()));
            return Ok(containers.into_iter().flatten().find(|it| it.0 == at.ip()).map(|it| it.1.clone()));
        }
        let open = || netlink::socket(Some(rustix::net::netlink::SOCK_DIAG)).or_trace("ask about the runner's sockets");
        let inode = self.diagnostics.get_or_init(open).as_ref().and_then(|it| sockets::listener(it, transport, at));
        if let Some(verdict) = inode.and_then(|inode| self.verdicts.borrow().get(&inode).cloned()) {
            return Ok(verdict);
        }
        if inode.is_none() && search == Search::Quick {
            self.vacant.borrow_mut().insert(at.port());
            return Ok(None);
        }
        let mut group = sockets::server_sockets(transport)?;
        let bound = group.iter().find(|socket| Some(socket.inode) == inode).map(|socket| socket.address);
        group.retain(|socket| bound.map_or(sockets::takes(socket.address, at), |bound| socket.address == bound));
        if group.is_empty() {
            self.vacant.borrow_mut().insert(at.port());
        }
        Ok(self.judge(&group))
    }

    /// With `SO_REUSEPORT` several sockets share an address, and any of them may get the connection.
    fn judge(&self, group: &[Server]) -> Option<Rc<Holder>> {
        let mut verdicts = self.verdicts.borrow_mut();
        if group.iter().all(|socket| verdicts.contains_key(&socket.inode)) {
            return group.iter().find_map(|socket| verdicts[&socket.inode].clone());
        }
        let verdict = self.secrets.holder(group).map(Rc::new);
        if verdicts.len() >= MOST_REMEMBERED {
            verdicts.clear();
        }
        verdicts.extend(group.iter().map(|socket| (socket.inode, verdict.clone())));
        verdict
    }
}

/// The kernel sends the unspecified address to loopback.
fn reached(address: SocketAddr) -> SocketAddr {
    let host = match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        host => host,
    };
    SocketAddr::new(host, address.port())
}

impl Judge {
    /// Refuses an allowed attempt that would lead to a holder of secrets at this address.
    pub(super) fn check_listener(&self, attempt: &Attempt, address: SocketAddr) -> Result<(), Refusal> {
        let search = if attempt.transport == Transport::Tcp { Search::Quick } else { Search::Thorough };
        self.refuse_holder(attempt, reached(address), search)
    }

    /// A listener may have started between the check and the dial. Nothing has been sent to it yet.
    pub fn check_late_listener(&self, attempt: &Attempt, address: SocketAddr) -> Result<(), Refusal> {
        let was_vacant = self.listeners.vacant.borrow().contains(&address.port());
        if was_vacant { self.refuse_holder(attempt, reached(address), Search::Thorough) } else { Ok(()) }
    }

    fn refuse_holder(&self, attempt: &Attempt, address: SocketAddr, search: Search) -> Result<(), Refusal> {
        let is_named = |host: Host| self.policy.names_exactly(&Target { host, port: address.port() });
        if is_named(attempt.target.host.clone()) || is_named(address.ip().into()) {
            return Ok(());
        }
        let has_named_alias =
            || self.real_addresses.borrow().names_at(address.ip()).any(|it| is_named(Host::Name(it.name.clone())));
        let cause = match self.listeners.holder(attempt.transport, address, search) {
            Ok(None) => return Ok(()),
            _ if has_named_alias() => return Ok(()),
            Ok(Some(holder)) => holder.to_string(),
            Err(error) => format!("the kernel does not say who listens, so it may hold a secret ({error})"),
        };
        self.report_holder(attempt, &self.recorder.redact(&cause));
        Err(Refusal::Refused)
    }

    fn report_holder(&self, attempt: &Attempt, cause: &str) {
        let (Attempt { target, shown, .. }, culprit) = (attempt, self.culprit(attempt));
        self.log(attempt, Decision::Denied, cause, &culprit);
        let message = culprit.did(&format!("tried to reach {shown}, where {cause}"));
        let finding = Finding::new(Rule::UncontainedService, shown, message).by(culprit);
        let finding = Finding { count: u64::from(!attempt.is_fallback), ..finding };
        self.recorder.finding(if self.policy.expects(&target.host, Some(target.port)) {
            Finding { level: Level::Notice, ..finding.with_policy_fix(PolicyFix::expected(), EXPECTED) }
        } else {
            let rule = match target.host {
                Host::Address(_) => NetRule::from(target.clone()).over_all_loopback().to_string(),
                Host::Name(_) => shown.clone(),
            };
            let wording = if self.policy.has_narrowed_rule_for(target) { FIX_OF_NARROWED_RULE } else { FIX };
            finding.with_policy_fix(PolicyFix::add(Key::NetworkAllow, rule), wording)
        });
    }
}
