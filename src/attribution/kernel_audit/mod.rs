//! Reads the records of the observer in the kernel, in step with the hooks' journal.

mod benign;
mod judge;
mod process_tree;
mod progress;
mod refusals;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use sys::bpf_record::{EXECUTIONS, PATH_CALLS, Record};
use sys::bpf_ring::Ring;

use super::Attribution;
use crate::events::Event;
use process_tree::{Member, ProcessTree, absolute};
use progress::Progress;

const LOST: &str = "kernel records";

type Predicate = Box<dyn Fn(&Path) -> bool>;

/// What has to be known of the sandbox to judge a failed call.
pub struct Scope {
    /// Whether a path is a credential that the runner has and the tests cannot see.
    pub is_hidden_credential: Predicate,
    pub is_writable: Predicate,
    /// Whether a path lies in one of the runner's folders, and the runner lacks it too.
    pub is_absent: Predicate,
    pub has_docker: bool,
    pub workspace: PathBuf,
    pub repository: PathBuf,
}

pub enum Source {
    Kernel(Ring),
    /// Under Landlock, the broker stands in.
    Broker(broker::audit::Reader),
}

pub struct KernelAudit {
    source: RefCell<Source>,
    scope: Scope,
    process_tree: RefCell<ProcessTree>,
    progress: Cell<Progress>,
    lost: Cell<u64>,
}

impl KernelAudit {
    pub fn new(source: Source, scope: Scope) -> Self {
        let (process_tree, progress, lost) = Default::default();
        Self { source: RefCell::new(source), scope, process_tree, progress, lost }
    }

    /// The records, each with the journal's length if the source knows it, and how many have been lost in all.
    fn drain(&self) -> (Vec<(Record, Option<u64>)>, u64) {
        match &mut *self.source.borrow_mut() {
            Source::Kernel(ring) => {
                let mut records = Vec::new();
                ring.drain(|bytes| records.extend(Record::parse(bytes).map(|record| (record, None))));
                (records, ring.lost())
            }
            Source::Broker(pipe) => {
                let records = pipe.drain().into_iter().map(|(record, written)| (record, Some(written)));
                (records.collect(), self.lost.get() + pipe.newly_lost())
            }
        }
    }

    pub(super) fn parent(&self, pid: u32) -> Option<u32> {
        self.process_tree.borrow().get(pid)?.parent
    }

    pub(super) fn program(&self, pid: u32) -> Option<String> {
        self.process_tree.borrow().get(pid)?.program.clone()
    }

    /// Each record is judged with the journal read just as far as it had been written then. Otherwise a test would
    /// have ended, and its claims with it, by the time that we hear of what it did.
    pub(super) fn catch_up(&self, attribution: &Attribution) {
        let before = attribution.journal.borrow().length();
        let ((records, lost), mut progress) = (self.drain(), self.progress.get());
        let parents: HashMap<_, _> =
            records.iter().filter_map(|(record, _)| Some((record.child()?, record.pid))).collect();
        for (record, written) in &records {
            if record.number == libc::SYS_write && record.result > 0 {
                progress.length += record.result as u64;
                continue;
            }
            let find_parent = || parents.get(&record.pid).copied().or_else(|| attribution.processes.parent(record.pid));
            let member = self.process_tree.borrow_mut().member(record.pid, find_parent).clone();
            self.take(
                record,
                &member,
                &judge::Case { attribution, scope: &self.scope, record, written: written.unwrap_or(progress.length) },
            );
        }
        attribution.read_journal(before);
        progress.correct([before, attribution.journal.borrow().length()], lost > self.lost.get(), Instant::now());
        self.progress.set(progress);
        if lost > self.lost.get() {
            self.process_tree.borrow_mut().forget_folders();
            if self.lost.replace(lost) == 0 {
                attribution.recorder.event(&Event::Dropped { of: LOST, count: None });
            }
        }
    }

    fn take(&self, record: &Record, member: &Member, case: &judge::Case<'_>) {
        let path = record.path();
        if let Some(child) = record.child() {
            self.process_tree.borrow_mut().forked(record.pid, child);
        } else if record.result == -libc::EPERM {
            case.refused_call();
        } else if record.number == libc::SYS_connect {
            if !self.scope.has_docker && path.is_some_and(|path| path.ends_with("/run/docker.sock")) {
                case.missed_docker();
            }
        } else if let Some(call) = PATH_CALLS.iter().find(|call| call.number == record.number) {
            if let Some(path) = path {
                let starts_here = call.folder.is_none_or(|index| record.arguments[index] as i32 == libc::AT_FDCWD);
                let whole = absolute(member.folder.as_deref().filter(|_| starts_here), &path);
                case.failed_on_path(call, &path, whole.as_deref());
            }
        } else if EXECUTIONS.contains(&record.number) {
            let name = path.as_deref().and_then(|path| path.rsplit('/').next()).map(String::from);
            self.process_tree.borrow_mut().member(record.pid, || None).program = name.or_else(|| Some(record.name()));
            let path = path.unwrap_or_else(|| record.name());
            let whole = absolute(member.folder.as_deref(), &path).filter(|_| !path.starts_with('…'));
            case.executed(&whole.map_or(path, |whole| whole.to_string_lossy().into_owned()), member.parent);
        } else {
            self.process_tree.borrow_mut().member(record.pid, || None).enter(path.as_deref());
        }
    }

    /// Ends the log with the number of records that a flood left no room for, and returns it.
    pub(super) fn finish(&self, attribution: &Attribution) -> u64 {
        let lost = self.lost.get();
        if lost > 0 {
            attribution.recorder.event(&Event::Dropped { of: LOST, count: Some(lost) });
        }
        lost
    }
}
