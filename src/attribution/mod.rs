//! Which process, test and line is behind what the kernel saw. An unknown stays unknown: it is never guessed.

mod ask;
mod brokered;
mod claims;
mod connections;
mod fallback;
pub mod hooks;
mod inspector;
mod journal;
mod kernel_audit;
mod native;
mod outcomes;
mod pages;
mod process;
mod remote;
mod requests;
mod rust_tests;
mod stack;
mod take;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;

use policy::finding::Culprit;
use sys::sockets::Transport;
use wire::journal::Origin;

use crate::events::{Activity, Attributor, Recorder};
use claims::Claims;
use connections::Connections;
use journal::Journal;
pub use kernel_audit::{KernelAudit, Scope, Source};
pub use native::NativeTest;
pub use outcomes::{Miss, Outcomes, Skip};
pub use process::Processes;
pub use remote::answer_questions;

const MOST_LOOKS: usize = 4;
const MOST_ANCESTORS: usize = 16;
const MOST_PATHS_REMEMBERED: usize = 4096;

/// Looks things up in the workspace's files. All paths that it returns are relative to the repository's root.
pub trait Locate {
    /// The existing file that a hook mentions.
    fn file(&self, path: &str) -> Option<String>;
    /// That file's source.
    fn text(&self, path: &str) -> Option<String>;
    /// The test and its definition, if only one fits.
    fn test(&self, test: &NativeTest) -> Option<Culprit>;
}

/// A test that has begun: its pid, name and file.
type Running = (u32, Option<String>, Option<String>);

/// Runs on the gateway's thread.
pub struct Attribution {
    recorder: Arc<Recorder>,
    processes: Processes,
    locate: Box<dyn Locate>,
    located: RefCell<HashMap<String, Option<String>>>,
    /// The secret-looking variables that were stripped.
    secrets: Vec<String>,
    /// By a secret's name, and the file and line that read it: whether that code has a fallback.
    fallbacks: RefCell<HashMap<(String, String, u32), bool>>,
    running: RefCell<BTreeSet<Running>>,
    journal: RefCell<Journal>,
    claims: RefCell<Claims>,
    connections: RefCell<Connections>,
    /// The pid and the descriptor of each connection whose client does not announce its requests.
    holders: RefCell<HashMap<connections::Key, Option<(u32, u32)>>>,
    /// The requests that a server has named and not answered.
    being_served: RefCell<HashSet<(u16, u64)>>,
    pages: RefCell<pages::Pages>,
    outcomes: RefCell<Outcomes>,
    kernel: Option<KernelAudit>,
    stacks: RefCell<stack::Stacks>,
    /// The runners that a test has started. Their tests do not count.
    inner_runners: RefCell<HashSet<u32>>,
}

impl Attribution {
    pub fn new(
        recorder: Arc<Recorder>,
        processes: Processes,
        journal: File,
        locate: Box<dyn Locate>,
        secrets: Vec<String>,
    ) -> Self {
        Self {
            recorder,
            processes,
            locate,
            located: RefCell::default(),
            secrets,
            fallbacks: RefCell::default(),
            running: RefCell::default(),
            journal: RefCell::new(Journal::new(journal)),
            claims: RefCell::default(),
            connections: RefCell::default(),
            holders: RefCell::default(),
            being_served: RefCell::default(),
            pages: RefCell::default(),
            outcomes: RefCell::default(),
            kernel: None,
            stacks: RefCell::default(),
            inner_runners: RefCell::default(),
        }
    }

    pub fn with_kernel(self, kernel: Option<KernelAudit>) -> Self {
        Self { kernel, ..self }
    }

    /// The kernel's records also know the parents of the dead.
    fn parent_of(&self, pid: u32) -> Option<u32> {
        self.kernel.as_ref().and_then(|kernel| kernel.parent(pid)).or_else(|| self.processes.parent(pid))
    }

    fn culprit(&self, pid: u32, own: Origin) -> Culprit {
        self.culprit_behind(pid, own, 0)
    }

    /// What a process's own hook does not know, the line that started it or one of its ancestors may tell.
    /// `servers` counts the requests that were followed back to get here.
    fn culprit_behind(&self, pid: u32, own: Origin, servers: usize) -> Culprit {
        let client = |origin: &Origin| self.client_of(pid, origin.serving.as_ref()?, servers);
        if let Some(client) = client(&own) {
            return client;
        }
        let process = self.name_of(pid);
        if own.test.is_some() {
            return Culprit { process, ..self.checked(&own) };
        }
        let lineage = std::iter::successors(Some((pid, self.parent_of(pid))), |(_, parent)| {
            parent.map(|parent| (parent, self.parent_of(parent)))
        });
        let mut starters: Vec<_> =
            lineage.take(MOST_ANCESTORS).filter_map(|(child, parent)| self.starter(child, parent)).collect();
        let nearest = starters.iter().find(|starter| starter.serving.is_some() || starter.test.is_some());
        if let Some(client) = nearest.and_then(client) {
            return Culprit { is_child: true, ..client };
        }
        starters.retain(|starter| starter.test.is_some() || (own.file.is_none() && starter.file.is_some()));
        match starters.iter().find(|starter| starter.test.is_some()).or(starters.first()) {
            // A forked child runs the test file's own code, and knows a nearer line than the one that started it.
            Some(starter) if own.file.is_some() && own.file == starter.test_file => {
                let nearer = Origin { file: own.file, line: own.line, ..starter.clone() };
                Culprit { process, is_child: true, ..self.checked(&nearer) }
            }
            Some(starter) => Culprit { process, is_child: true, ..self.checked(starter) },
            None => Culprit { process, ..self.checked(&own) },
        }
    }

    fn starter(&self, child: u32, parent: Option<u32>) -> Option<Origin> {
        let claims = self.claims.borrow();
        let by_thread =
            |parent| claims.starter_by_thread(child, parent, |it| self.processes.has_child(parent, it, child));
        claims.starter(child, parent).or_else(|| by_thread(parent?))
    }

    /// `is_first` is given for bytes on a connection that is open already.
    fn behind_claim(
        &self,
        transport: Transport,
        from: SocketAddr,
        to: SocketAddr,
        activity: Activity<'_>,
        is_first: Option<bool>,
    ) -> Culprit {
        let holder = self.sender_between(transport, from, to, activity);
        let claimant = self.claims.borrow().sole_claimant(activity);
        let Some(pid) = holder.map(|(pid, _)| pid).or(claimant) else { return Culprit::default() };
        let fd = holder.map(|(_, fd)| fd);
        // A server shares its connections among requests, so only the first bytes are surely the opener's.
        let claimed = match is_first.filter(|_| self.claims.borrow().is_shared(pid)) {
            Some(is_first) => fd.filter(|_| is_first).and_then(|fd| self.claims.borrow().agreed(pid, fd, activity)),
            None => self.claims.borrow_mut().take(pid, fd, activity),
        };
        // The sender of a datagram does not wait. By now it may work for a later test, or have left its port to another.
        let is_waiting = !matches!(activity, Activity::Connect { is_held: false, .. });
        let is_in_doubt = || claimant.is_some() || holder.is_some_and(|(pid, fd)| self.may_have_inherited(pid, fd));
        if !is_waiting && claimed.is_none() && is_in_doubt() {
            return Culprit::default();
        }
        let origin =
            claimed.or_else(|| holder.filter(|_| is_waiting).and_then(|(pid, fd)| self.processes.ask(pid, fd)));
        let culprit = self.culprit(pid, origin.unwrap_or_default());
        if culprit.test.is_some() { culprit } else { self.native_test(pid, fd).unwrap_or(culprit) }
    }

    /// Who is behind a request of a process that waits for the answer.
    pub fn behind_process(&self, pid: u32) -> Culprit {
        self.catch_up();
        let own = match &Vec::from_iter(self.running.borrow().iter().filter(|(runner, ..)| *runner == pid))[..] {
            [(_, test, file)] => {
                Origin { test: test.clone(), test_file: file.clone(), file: file.clone(), ..Origin::default() }
            }
            _ => Origin::default(),
        };
        let culprit = self.culprit(pid, own);
        if culprit.test.is_some() { culprit } else { self.native_test(pid, None).unwrap_or(culprit) }
    }

    /// The pid and the descriptor. A child that is starting may close its copy while we look, and is then passed over.
    fn sender_between(
        &self,
        transport: Transport,
        from: SocketAddr,
        to: SocketAddr,
        activity: Activity<'_>,
    ) -> Option<(u32, u32)> {
        let mut last = None;
        let holders = std::iter::from_fn(|| self.processes.holder(transport, from, to)).take(MOST_LOOKS);
        let mut senders = holders.map(|(pid, fd)| (self.sender(pid, fd, activity), fd)).inspect(|it| last = Some(*it));
        senders.find(|(pid, fd)| self.holds_a_socket(*pid, *fd)).or(last)
    }

    fn holds_a_socket(&self, pid: u32, fd: u32) -> bool {
        self.processes.link(pid, &format!("fd/{fd}")).is_some_and(|it| it.starts_with("socket:"))
    }

    /// A forked child holds its parent's sockets too, and may belong to a later test.
    fn sender(&self, holder: u32, fd: u32, activity: Activity<'_>) -> u32 {
        let socket = |pid: u32| self.processes.link(pid, &format!("fd/{fd}"));
        let lineage = std::iter::successors(Some(holder), |child| {
            self.processes
                .parent(*child)
                .filter(|parent| socket(*parent).is_some_and(|own| Some(own) == socket(*child)))
        });
        let mut oldest = holder;
        let claimant = lineage
            .take(MOST_ANCESTORS)
            .inspect(|pid| oldest = *pid)
            .find(|pid| self.claims.borrow().has(*pid, activity));
        claimant.unwrap_or(oldest)
    }

    /// Whether a hooked process's fork holds the socket, or did until it ran a program just now. It may have it from
    /// before its own test, and its hook would have claimed a datagram that it sent.
    fn may_have_inherited(&self, pid: u32, fd: u32) -> bool {
        let Some(parent) = self.parent_of(pid) else { return false };
        self.claims.borrow().starter(pid, Some(parent)).is_some()
            && (self.processes.link(pid, "exe") == self.processes.link(parent, "exe") || !self.holds_a_socket(pid, fd))
    }

    /// Without a stack, a child is put down to a test only if that test has its parent process to itself.
    fn native_test(&self, pid: u32, socket: Option<u32>) -> Option<Culprit> {
        if let Some(culprit) = self.on_rust_stack(pid, socket) {
            return Some(culprit);
        }
        let lineage = std::iter::successors(Some(pid), |child| self.processes.parent(*child)).take(MOST_ANCESTORS);
        let (runner, test) =
            lineage.filter_map(|one| Some((one, native::running_in(&self.processes, one, one == pid)?))).next()?;
        Some(Culprit { process: self.name_of(pid), is_child: runner != pid, ..self.locate.test(&test)? })
    }

    fn name_of(&self, pid: u32) -> Option<String> {
        self.processes.name(pid).map(|name| self.recorder.redact(&name).into_owned())
    }

    /// Keeps only paths that exist in the workspace.
    fn checked(&self, origin: &Origin) -> Culprit {
        let file = origin.file.as_deref().and_then(|path| self.in_repository(path));
        let test = origin.test.as_ref().map(|name| {
            match origin.test_file.as_deref().and_then(|path| self.in_repository(path)) {
                Some(file) => format!("{file}::{name}"),
                None => name.clone(),
            }
        });
        Culprit { test, line: origin.line.filter(|line| *line > 0 && file.is_some()), file, ..Culprit::default() }
    }

    fn in_repository(&self, path: &str) -> Option<String> {
        let mut located = self.located.borrow_mut();
        if located.len() == MOST_PATHS_REMEMBERED {
            located.clear();
        }
        located.entry(path.into()).or_insert_with(|| self.locate.file(path)).clone()
    }

    /// Reads what the hooks and the kernel have written since the last call.
    pub fn catch_up(&self) {
        match &self.kernel {
            Some(kernel) => kernel.catch_up(self),
            None => self.read_journal(u64::MAX),
        }
    }

    fn read_journal(&self, limit: u64) {
        self.journal.borrow_mut().catch_up(limit, |message, position| self.take(message, position));
    }

    /// Call this when the tests have ended.
    pub fn finish(&self) -> Outcomes {
        self.catch_up();
        let kernel_records_lost = self.kernel.as_ref().map(|kernel| kernel.finish(self));
        let (has_gaps, unfinished) = (self.journal.borrow().has_gaps, self.unfinished_tests());
        Outcomes { kernel_records_lost, has_gaps, unfinished, ..self.outcomes.take() }
    }
}

impl Attributor for Attribution {
    fn behind_socket(&self, transport: Transport, from: SocketAddr, to: SocketAddr, activity: Activity<'_>) -> Culprit {
        if from.ip() == crate::wiring::ENGINE_V4 {
            return Culprit { process: Some("A container".into()), ..Culprit::default() };
        }
        self.catch_up();
        let has_browser = !self.pages.borrow().is_empty();
        let holder = has_browser.then(|| self.processes.holder(transport, from, to)).flatten();
        if let Some(page) = holder.and_then(|(pid, _)| self.behind_page(pid, activity)) {
            return page;
        }
        match activity {
            Activity::Request { address, name, port, is_first } => {
                self.behind_request(from, to, Activity::Connect { address, name, port, is_held: true }, is_first)
            }
            Activity::Data { address, name, port, is_first } => {
                self.behind_last_request(from, to).unwrap_or_else(|| {
                    let opening = Activity::Connect { address, name, port, is_held: true };
                    self.behind_claim(transport, from, to, opening, Some(is_first))
                })
            }
            _ => self.behind_claim(transport, from, to, activity, None),
        }
    }
}
