//! Tells who is behind a listening socket, and which of the job's secrets it holds.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use sys::sockets::Server;

use super::processes::{self, Process};
use crate::github::workflow::job::{Container, Grants};
use crate::secrets::RemovedSecrets;

const MOST_NAMED: usize = 8;
const MOST_ANCESTORS: usize = 16;

pub struct JobSecrets {
    pub removed: RemovedSecrets,
    pub grants: Grants,
}

/// Something outside the sandbox that holds secrets of the job.
pub struct Holder {
    who: String,
    variables: BTreeSet<String>,
    /// How that is known, if not from its own environment.
    source: Option<String>,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.variables.iter().take(MOST_NAMED).map(String::as_str)).join(", ");
        write!(f, "{} runs outside the sandbox and holds {names}", self.who)?;
        if let more @ 1.. = self.variables.len().saturating_sub(MOST_NAMED) {
            write!(f, " and {more} more")?;
        }
        self.source.iter().try_for_each(|source| write!(f, ", going by {source}"))
    }
}

impl Holder {
    fn new(who: String, variables: BTreeSet<String>, source: Option<String>) -> Option<Self> {
        (!variables.is_empty()).then_some(Self { who, variables, source })
    }

    pub fn of_container(container: &Container) -> Option<Self> {
        Self::new(container.label.clone(), container.secrets.clone(), Some("the workflow".into()))
    }
}

fn label(process: Process) -> String {
    format!("{} (pid {})", process.name(), process.0)
}

impl JobSecrets {
    /// `sockets` share one address.
    pub fn holder(&self, sockets: &[Server]) -> Option<Holder> {
        let first = sockets.first()?;
        let (port, is_ours) = (first.address.port(), first.uid == rustix::process::geteuid().as_raw());
        let mut processes = processes::holders(&Vec::from_iter(sockets.iter().map(|socket| socket.inode)));
        let is_out_of_sight = processes.is_empty();
        // A port that this run exposes leads back into the sandbox.
        processes.retain(|process| process.0 != Process::own().0);
        let has_containers = !self.grants.containers.is_empty();
        let forwards = if has_containers { processes::forwards() } else { Vec::new() };
        let inner = forwards.iter().find(|forward| forward.port == port).map(|forward| forward.to.port());
        let published = self.publishing(port, inner);
        let known = published.iter().find_map(|container| Holder::of_container(container));
        let known = known.or_else(|| processes.iter().find_map(|process| self.in_process(*process, is_ours)));
        let is_in_the_job = processes.iter().any(|process| process.is_in_our_cgroups());
        if known.is_some() || !published.is_empty() || (is_in_the_job && inner.is_none()) {
            return known;
        }
        tracing::debug!("only the workflow can tell whether what listens at {} holds a secret", first.address);
        let mut unplaced = self.grants.containers.iter().filter(|container| container.has_unknown_ports);
        unplaced.find_map(Holder::of_container).or_else(|| {
            // A program with file capabilities hides from its own user.
            let secrets = if is_ours && is_out_of_sight { self.grants.for_program("") } else { BTreeSet::new() };
            Holder::new("a process that cannot be inspected".into(), secrets, Some("the workflow".into()))
        })
    }

    /// The containers that hold secrets, at their own addresses.
    pub fn behind_forwards(&self) -> Vec<(IpAddr, Holder)> {
        if self.grants.containers.iter().all(|container| container.secrets.is_empty()) {
            return Vec::new();
        }
        let behind = |forward: processes::Forward| {
            let containers = self.publishing(forward.port, Some(forward.to.port()));
            Some((forward.to.ip(), containers.into_iter().find_map(Holder::of_container)?))
        };
        processes::forwards().into_iter().filter_map(behind).collect()
    }

    /// Those that name this port of the runner, or else those that leave the choice to Docker.
    fn publishing(&self, port: u16, inner: Option<u16>) -> Vec<&Container> {
        let at = |inner| {
            let containers = self.grants.containers.iter();
            Vec::from_iter(containers.filter(|container| container.ports.iter().any(|it| it.is_at(port, inner))))
        };
        Some(at(None)).filter(|fixed| !fixed.is_empty()).unwrap_or_else(|| at(inner))
    }

    /// Where a title has replaced its variables, its nearest ancestor that has them tells, or else the workflow.
    fn in_process(&self, process: Process, is_our_users: bool) -> Option<Holder> {
        let ancestors = std::iter::successors(Some(process), |child| child.parent());
        for ancestor in ancestors.take(MOST_ANCESTORS) {
            let variables = ancestor.variables();
            let secrets = variables.pairs.into_iter().filter(|(name, value)| self.is_secret(name, value));
            let source = (ancestor.0 != process.0).then(|| format!("its parent, {}", label(ancestor)));
            match Holder::new(label(process), secrets.map(|(name, _)| name).collect(), source) {
                None if !variables.are_whole => {}
                None if ancestor.0 != process.0 => break,
                found => return found,
            }
        }
        let is_a_steps = is_our_users && process.is_in_our_cgroups();
        let secrets = if is_a_steps { self.grants.for_program(&process.name()) } else { BTreeSet::new() };
        Holder::new(label(process), secrets, Some("the workflow".into()))
    }

    fn is_secret(&self, name: &str, value: &str) -> bool {
        !value.trim().is_empty()
            && !self.grants.spells_out(name, value)
            && (self.grants.fills(name) || self.removed.are_in(name, value, |text| self.grants.is_written(text)))
    }
}
