//! Tells who is behind a listening socket, and which of the job's secrets it holds.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use sys::sockets::Server;

use super::docker::{self, Details, Running};
use super::env_files;
use super::processes::{self, Process};
use crate::engine::Client;
use crate::github::workflow::job::{Container, Grants, is_own_login};
use crate::report::listed;
use crate::secrets::RemovedSecrets;
use crate::trace::IfPresent;

const MOST_NAMED: usize = 8;
const REDIS_OWN_PASSWORD: &str = "--requirepass";
const IN_ARGUMENTS: &str = "a secret in its arguments";

pub struct JobSecrets {
    pub removed: RemovedSecrets,
    pub grants: Grants,
    /// In a job whose workflow cannot be read, nothing tells which values are from `secrets`.
    pub is_job_unknown: bool,
    pub docker: Client,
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
        let names = listed(self.variables.iter().cloned(), MOST_NAMED);
        write!(f, "{} runs outside the sandbox and holds {names}", self.who)?;
        self.source.iter().try_for_each(|source| write!(f, ", going by {source}"))
    }
}

impl Holder {
    fn new(who: String, variables: BTreeSet<String>, source: Option<String>) -> Option<Self> {
        (!variables.is_empty()).then_some(Self { who, variables, source })
    }

    fn unknown_container() -> Self {
        let variables = ["what neither the workflow nor Docker can be asked about".into()].into();
        Self { who: "a container".into(), variables, source: None }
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
        let inner =
            processes::forwards().into_iter().find(|forward| forward.port == port).map(|forward| forward.to.port());
        let published = self.publishing(port, inner);
        let known = published.iter().find_map(|container| Holder::of_container(container));
        let known = known.or_else(|| processes.iter().find_map(|process| self.in_process(*process, is_ours)));
        let known = known.or_else(|| processes.iter().find_map(|process| self.given_to(*process)));
        let is_in_the_job = processes.iter().any(|process| process.is_in_our_cgroups());
        if known.is_some() || (is_in_the_job && inner.is_none()) {
            return known;
        }
        let running = self.running_containers(Some(port)).unwrap_or_default();
        let (at_port, on_runner): (Vec<_>, Vec<_>) = running.iter().partition(|container| container.has_port);
        if !at_port.is_empty() || !published.is_empty() {
            return at_port.into_iter().find_map(|container| self.in_container(container));
        }
        let is_unread = is_out_of_sight || processes.iter().any(|process| !process.variables().are_whole);
        let known = on_runner.into_iter().filter(|_| is_unread).find_map(|it| self.in_container(it));
        known.or_else(|| match (self.is_job_unknown, inner) {
            (true, Some(_)) => Some(Holder::unknown_container()),
            (true, None) => (is_out_of_sight && !is_ours).then(|| self.under_sudo())?,
            (false, _) => self.going_by_the_workflow(first, is_ours && is_out_of_sight),
        })
    }

    /// `is_hidden` is for a program with file capabilities, which hides from its own user.
    fn going_by_the_workflow(&self, socket: &Server, is_hidden: bool) -> Option<Holder> {
        tracing::debug!("only the workflow can tell whether what listens at {} holds a secret", socket.address);
        let mut unplaced = self.grants.containers.iter().filter(|container| container.has_unknown_ports);
        unplaced.find_map(Holder::of_container).or_else(|| {
            let secrets = if is_hidden { self.grants.for_program("") } else { BTreeSet::new() };
            Holder::new("a process that cannot be inspected".into(), secrets, Some("the workflow".into()))
        })
    }

    /// The containers that hold secrets.
    pub fn at_own_addresses(&self) -> Vec<(IpAddr, Holder)> {
        let running = self.running_containers(None);
        let told = running.iter().flatten().flat_map(|container| {
            container.addresses.iter().filter_map(|address| Some((*address, self.in_container(container)?)))
        });
        let is_blind = self.is_job_unknown && running.is_none();
        let behind = |forward: processes::Forward| {
            let containers = self.publishing(forward.port, Some(forward.to.port()));
            let known = containers.into_iter().find_map(Holder::of_container);
            Some((forward.to.ip(), known.or_else(|| is_blind.then(Holder::unknown_container))?))
        };
        let may_tell = is_blind || self.grants.containers.iter().any(|container| !container.secrets.is_empty());
        told.chain(may_tell.then(processes::forwards).into_iter().flatten().filter_map(behind)).collect()
    }

    fn running_containers(&self, port: Option<u16>) -> Option<Vec<Running>> {
        docker::running(&self.docker, port).if_present("ask Docker for its containers")
    }

    fn in_container(&self, container: &Running) -> Option<Holder> {
        let Some(Details { name, image, variables, arguments }) = &container.details else {
            return self.is_job_unknown.then(Holder::unknown_container);
        };
        let kind = format!("{name} {image}").to_lowercase();
        let secrets =
            variables.iter().filter(|(name, value)| self.is_secret(name, value) && !is_own_login(&kind, name));
        let given = self.are_in_arguments(arguments).then(|| IN_ARGUMENTS.into());
        Holder::new(format!("the container {name}"), secrets.map(|(name, _)| name.clone()).chain(given).collect(), None)
    }

    /// Another user's process shows nothing, but every user can read the arguments of the `sudo` that started it.
    fn under_sudo(&self) -> Option<Holder> {
        let is_set = |word: &String| word.split_once('=').is_some_and(|(name, value)| self.is_secret(name, value));
        let sudo = processes::sudos().find(|sudo| sudo.keeps_variables() || sudo.arguments().iter().any(is_set))?;
        let source = Some(format!("the arguments of {}", label(sudo)));
        Holder::new("a process that cannot be inspected".into(), ["variables of its step".into()].into(), source)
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
        for ancestor in process.lineage() {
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

    /// By its arguments, or by an env file in its folder. There, a variable that it was started with wins.
    fn given_to(&self, process: Process) -> Option<Holder> {
        if self.are_in_arguments(&process.arguments()) {
            return Holder::new(label(process), [IN_ARGUMENTS.into()].into(), None);
        }
        let started_with = BTreeSet::from_iter(process.variables().pairs.into_iter().map(|(name, _)| name));
        env_files::read(&process.folder()).find_map(|(file, mut variables)| {
            variables.retain(|(name, value)| {
                let is_filled = self.grants.writes(name) && !value.is_empty() && !self.grants.is_written(value);
                let is_whole_file = self.grants.writes_a_whole_file() && self.removed.may_be(name, value);
                !started_with.contains(name) && (is_filled || is_whole_file || self.is_secret_value(name, value))
            });
            let names = variables.into_iter().map(|(name, _)| name).collect();
            Holder::new(label(process), names, Some(format!("the {file} in its folder")))
        })
    }

    fn are_in_arguments(&self, words: &[String]) -> bool {
        std::iter::once("").chain(words.iter().map(String::as_str)).zip(words).any(|(previous, word)| {
            let (option, value) = word.split_once('=').filter(|_| word.starts_with('-')).unwrap_or((previous, word));
            let may_be = self.is_job_unknown && option.starts_with('-') && self.removed.may_be(option, value);
            option != REDIS_OWN_PASSWORD && (may_be || self.removed.are_in("", word, |it| self.grants.is_written(it)))
        })
    }

    fn is_secret(&self, name: &str, value: &str) -> bool {
        let is_filled = self.grants.fills(name) && !value.trim().is_empty() && !self.grants.spells_out(name, value);
        is_filled || self.is_secret_value(name, value)
    }

    fn is_secret_value(&self, name: &str, value: &str) -> bool {
        let is_known = || self.removed.are_in(name, value, |text| self.grants.is_written(text));
        !self.grants.spells_out(name, value)
            && (is_known() || (self.is_job_unknown && self.removed.may_be(name, value)))
    }
}
