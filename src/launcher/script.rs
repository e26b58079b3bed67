//! One start script, and all the processes that come of it.
//!
//! A daemon leaves its parent, its group and its session, and may overwrite its environment. It keeps its resource
//! limits, so each script is marked with its own value of one that Linux does not enforce.

use std::collections::HashSet;

use rustix::process::{self, Pid, Resource, Rlimit, Signal};

const MARKED: Resource = Resource::Rss;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mark(u64);

/// They are too large to worry a program that reads the limit.
pub fn marks() -> impl Iterator<Item = Mark> {
    let largest = process::getrlimit(MARKED).maximum.unwrap_or(u64::MAX).min(1 << 62);
    let own = u64::from_str_radix(&sys::random::hex::<3>(), 16).unwrap_or_default();
    (1..).map(move |index| Mark(largest.saturating_sub(own + index)))
}

impl Mark {
    /// Marks this process and its future descendants.
    pub fn put_on(self) -> rustix::io::Result<()> {
        process::setrlimit(MARKED, Rlimit { current: Some(self.0), ..process::getrlimit(MARKED) })
    }

    fn is_on(self, pid: Pid) -> bool {
        sys::process::soft_limit_of(pid, MARKED).is_ok_and(|limit| limit == self.0)
    }

    fn bearers(self) -> Vec<Pid> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        // Asking for the first process's limits is refused, and would be reported.
        pids.filter(|pid| !pid.is_init() && self.is_on(*pid)).collect()
    }
}

pub struct Script {
    /// Until it ends.
    shell: Option<Pid>,
    mark: Mark,
    /// What the shell has left behind, when we last looked.
    background: Vec<Pid>,
    /// The shell's if that failed, or else that of the last process in the background.
    status: u8,
    has_failed: bool,
    is_reported: bool,
}

impl Script {
    pub fn new(shell: Pid, mark: Mark) -> Self {
        Self { shell: Some(shell), mark, background: Vec::new(), status: 0, has_failed: false, is_reported: false }
    }

    pub fn hear_of_death(&mut self, pid: Pid, status: u8) {
        if self.shell.take_if(|shell| *shell == pid).is_some() {
            (self.status, self.has_failed) = (status, status != 0);
            self.background = self.mark.bearers();
        } else if self.background.contains(&pid) && !self.has_failed {
            self.status = status;
        }
    }

    pub fn is_in_background(&self) -> bool {
        self.shell.is_none() && !self.is_reported
    }

    /// Its status, once: when the shell has failed, or when nothing is left.
    pub fn take_ending(&mut self) -> Option<u8> {
        let has_ended = !self.is_reported && (self.has_failed || !self.is_alive());
        self.is_reported |= has_ended;
        has_ended.then_some(self.status)
    }

    pub fn is_alive(&mut self) -> bool {
        if self.shell.is_some() || self.background.iter().any(|pid| self.mark.is_on(*pid)) {
            return true;
        }
        // One look can miss a daemon that forks and exits meanwhile.
        self.background = (0..3).map(|_| self.mark.bearers()).find(|found| !found.is_empty()).unwrap_or_default();
        !self.background.is_empty()
    }

    /// By groups, so that a process that is being forked gets it too. The tests are in sessions of their own.
    pub fn signal(&self, signal: Signal) {
        let members = self.mark.bearers().into_iter().chain(self.shell);
        for group in members.filter_map(|pid| process::getpgid(Some(pid)).ok()).collect::<HashSet<_>>() {
            // It fails if the group has ended meanwhile.
            _ = process::kill_process_group(group, signal);
        }
    }
}
