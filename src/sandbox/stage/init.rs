//! The sandbox's pid 1: builds the file view, starts the command, drops privilege and reaps.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::{self, LinkNameSpaceType, UnshareFlags};

use super::{command, root};
use crate::sandbox::cgroup::Cgroups;
use crate::sandbox::channel::{Channel, Ending, InitDone, InitReady, Route, ToInit};
use crate::sandbox::failure::{Failure, Step};
use crate::sandbox::plan::Plan;
use crate::sys::process::{enter_new_namespaces, reaped_usage, signal_descriptor, signal_namespace};
use crate::sys::{privilege, read_small};

/// How long helpers get to notice that the command has ended, before they count as left over.
const SETTLING: Duration = Duration::from_millis(250);
const MOST_PROGRAMS_LISTED: usize = 100;

pub struct Context<'a> {
    pub route: Route,
    pub plan: &'a Plan,
    pub user_namespace: Option<OwnedFd>,
    pub streams: [OwnedFd; 3],
}

impl Context<'_> {
    /// Leaves this process with the caller's uid and no capability, for good.
    pub fn drop_privilege(&self) -> io::Result<()> {
        // Outside the user namespace that owns the network, the caller's uid has full rights over it.
        if let Some(namespace) = &self.user_namespace {
            thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;
        }
        // An unprivileged user namespace may not drop groups.
        if self.route != Route::Rootless && !process::getgroups()?.is_empty() {
            thread::set_thread_groups(&[])?;
        }
        privilege::become_user(self.plan.caller.uid, self.plan.caller.gid)?;
        privilege::drop_capabilities()
    }
}

pub fn main(context: Context<'_>, cgroups: Cgroups, supervisor: &Channel) {
    let view = match prepare(&context) {
        Ok(view) => view,
        Err(failure) => return drop(supervisor.send(&InitReady::Err(failure), &[])),
    };
    let shown = [view.workspace.as_fd(), view.scratch.as_fd(), view.proc.as_fd()];
    if supervisor.send(&InitReady::Ok(view.skipped.clone()), &shown).is_err() {
        return;
    }
    drop(view);
    if let Ok((ToInit::Start, _)) = supervisor.receive() {
        let done: InitDone = run(context, cgroups, supervisor);
        _ = supervisor.send(&done, &[]);
    }
}

fn prepare(context: &Context<'_>) -> Result<root::View, Failure> {
    // The supervisor learns of setup's death from its socket closing, so our copies of that must go.
    let null = File::options().read(true).write(true).open("/dev/null").step("open /dev/null")?;
    rustix::stdio::dup2_stdin(&null)
        .and_then(|()| rustix::stdio::dup2_stderr(&null))
        .and_then(|()| rustix::stdio::dup2_stdout(&null))
        .step("detach from the setup stage")?;
    enter_new_namespaces(UnshareFlags::NEWNS | UnshareFlags::NEWIPC).step("create mount and ipc namespaces")?;
    root::build(context.route, context.plan)
}

fn run(context: Context<'_>, cgroups: Cgroups, supervisor: &Channel) -> InitDone {
    let children = signal_descriptor(&[libc::SIGCHLD]).step("watch for children")?;
    // The view was built with the caller's rights over files, and those do not reach to entering a version 2 cgroup.
    privilege::set_file_identity(process::geteuid().as_raw(), process::getegid().as_raw());
    let launch = command::spawn(&context, &cgroups)?;
    context.drop_privilege().step("drop privilege")?;
    // Both are reset by a change of identity. Not dumpable: the tests can neither trace us nor open our descriptors.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("protect the first process")?;
    process::set_parent_process_death_signal(Some(Signal::KILL)).step("tie the sandbox to the setup stage")?;
    drop((context, cgroups));
    let command = launch.confirm()?;
    let (status, left) =
        Reaper { command, status: None }.supervise(supervisor, &children).step("wait for the command")?;
    let (cpu_time, largest_process) = reaped_usage();
    Ok(Ending { status, left, cpu_time, largest_process })
}

struct Reaper {
    command: Pid,
    status: Option<u8>,
}

impl Reaper {
    fn supervise(mut self, supervisor: &Channel, children: &OwnedFd) -> io::Result<(u8, Vec<(String, u64)>)> {
        let (mut deadline, mut stopping, mut left) = (None::<Instant>, false, Vec::new());
        while self.reap(WaitOptions::NOHANG) {
            if self.status.is_some() {
                deadline.get_or_insert_with(|| Instant::now() + SETTLING);
            }
            let patience = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if patience == Some(Duration::ZERO) {
                if !stopping {
                    left = programs();
                }
                signal_namespace(libc::SIGKILL);
                self.reap(WaitOptions::empty());
                break;
            }
            let mut events = [PollFd::new(supervisor, PollFlags::IN), PollFd::new(children, PollFlags::IN)];
            _ = poll(&mut events, patience.and_then(|patience| Timespec::try_from(patience).ok()).as_ref());
            _ = rustix::io::read(children, &mut [0; 1024]);
            if !events[0].revents().is_empty()
                && let (ToInit::Stop { signal, grace }, _) = supervisor.receive()?
            {
                // To every process, since a shell that runs a script passes no signal on.
                signal_namespace(signal);
                let end = Instant::now() + grace;
                (deadline, stopping) = (Some(deadline.map_or(end, |earlier| earlier.min(end))), true);
            }
        }
        Ok((self.status.ok_or(Errno::CHILD)?, left))
    }

    /// Collects the dead, and says whether any child still lives.
    fn reap(&mut self, options: WaitOptions) -> bool {
        loop {
            match process::wait(options) {
                Ok(Some((pid, status))) if pid == self.command => {
                    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    self.status = code.map(|code| code as u8).or(self.status);
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

/// The names of the other processes in the sandbox.
fn programs() -> Vec<(String, u64)> {
    let mut counts = BTreeMap::new();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()).filter(|pid| *pid != 1) {
        if let Ok(name) = read_small(format!("/proc/{pid}/comm")) {
            let name = name.trim_end();
            let listed = counts.len() < MOST_PROGRAMS_LISTED || counts.contains_key(name);
            *counts.entry(if listed { name } else { "other programs" }.to_owned()).or_default() += 1;
        }
    }
    counts.into_iter().collect()
}
