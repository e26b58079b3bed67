//! Keeps signals, limits and priorities among the tests' own processes.

use std::collections::{BTreeSet, HashMap};

use rustix::io::Errno;
use rustix::process::{self, Pid};

use crate::call::{Call, Outcome, Step};

/// The tests' threads, each with its process once that has been looked up.
#[derive(Default)]
pub struct Members(HashMap<i32, Option<i32>>);

fn status(pid: i32) -> String {
    sys::read_small(format!("/proc/{pid}/status")).unwrap_or_default()
}

/// The process that traces this one, or 0.
pub fn tracer_of(pid: i32) -> i32 {
    field(&status(pid), "TracerPid:")
}

pub fn has_handler(thread: i32, signal: i32) -> bool {
    let caught =
        status(thread).lines().rev().find_map(|line| u64::from_str_radix(line.strip_prefix("SigCgt:\t")?, 16).ok());
    caught.is_some_and(|signals| signals >> (signal - 1) & 1 != 0)
}

/// The last, though the kernel escapes the line breaks in a name.
fn field(status: &str, name: &str) -> i32 {
    status.lines().rev().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0)
}

impl Members {
    pub fn add(&mut self, thread: i32) {
        self.0.entry(thread).or_default();
    }

    pub fn remove(&mut self, thread: i32) {
        self.0.remove(&thread);
    }

    pub fn process_of(&mut self, thread: i32) -> i32 {
        let look_up = || Some(field(&status(thread), "Tgid:")).filter(|pid| *pid > 0).unwrap_or(thread);
        self.0.get_mut(&thread).map_or(thread, |known| *known.get_or_insert_with(look_up))
    }

    pub fn processes(&mut self) -> BTreeSet<i32> {
        Vec::from_iter(self.0.keys().copied()).into_iter().map(|thread| self.process_of(thread)).collect()
    }

    /// Nothing, if that is the broker.
    pub fn parent_of(&self, id: i32) -> Option<i32> {
        Some(field(&status(id), "PPid:")).filter(|parent| self.0.contains_key(parent))
    }

    /// One that has not stopped yet is traced already. Its id is nobody else's until the broker has heard of its end.
    fn is_alive(&self, id: i32) -> bool {
        self.0.contains_key(&id) || (id > 0 && tracer_of(id) == process::getpid().as_raw_nonzero().get())
    }

    /// A child that has ended counts until its parent has collected it.
    pub fn has(&self, id: i32) -> bool {
        self.is_alive(id) || (id > 0 && self.parent_of(id).is_some())
    }

    /// The tests' sessions are their own, so a group with one of them has nobody else.
    fn has_group(&self, group: i32) -> bool {
        let group_of = |id: i32| process::getpgid(Pid::from_raw(id)).ok().map(|it| it.as_raw_nonzero().get());
        self.is_alive(group) || self.0.keys().any(|id| group_of(*id) == Some(group))
    }

    /// For an id as `kill` takes it. 0 stands for the caller or its group.
    fn check(&self, id: i32) -> Outcome {
        let is_ours =
            id == 0 || if id > 0 { self.is_alive(id) } else { id.checked_neg().is_some_and(|it| self.has_group(it)) };
        if is_ours { Ok(Step::Run) } else { Err(Errno::SRCH) }
    }
}

pub fn kill(call: &mut Call<'_>) -> Outcome {
    let (pid, signal, members) = (call.int(0), call.int(1), &mut call.state.members);
    match pid {
        -1 => {
            let own = members.process_of(call.thread);
            let others = members.processes().into_iter().filter(|pid| *pid != own);
            let reached = others.filter(|pid| sys::process::signal(*pid, signal).is_ok()).count();
            if reached > 0 { Ok(Step::Answer(0)) } else { Err(Errno::SRCH) }
        }
        _ => members.check(pid).or_else(|errno| if members.has(pid) { Ok(Step::Answer(0)) } else { Err(errno) }),
    }
}

/// For a call whose argument of this number names a process or a thread.
pub fn only_ours<const INDEX: usize>(call: &mut Call<'_>) -> Outcome {
    let (id, members) = (call.int(INDEX), &call.state.members);
    // A descriptor for a child that has ended is how some programs wait for it, and it lets them do nothing else.
    let only_waits = call.number == libc::SYS_pidfd_open && members.has(id);
    if id == 0 || members.is_alive(id) || only_waits { Ok(Step::Run) } else { Err(Errno::SRCH) }
}

/// `PROCESS` is the first argument that means one process, and the next means a group. A user would be the runner's.
pub fn set_priority<const PROCESS: i32>(call: &mut Call<'_>) -> Outcome {
    match (call.int(0).wrapping_sub(PROCESS), call.int(1)) {
        (0, id @ 0..) => call.state.members.check(id),
        (1, id @ 0..) => call.state.members.check(-id),
        _ => Err(Errno::PERM),
    }
}

/// A descriptor's owner gets its signals. A lease would stall whoever writes the file outside.
pub fn set_owner(call: &mut Call<'_>) -> Outcome {
    if call.int(1) == libc::F_SETOWN { call.state.members.check(call.int(2)) } else { Err(Errno::INVAL) }
}
