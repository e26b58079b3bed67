//! The sandbox's pid 1: builds the file view, forks the command, drops privilege, lets the command start and reaps.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use protocol::{Cause, Channel, Ending, Failure, Fd, FromInit, Groups, Plan, Route, Spec, Step, Streams, ToInit};
use rustix::process::{self, Signal};
use rustix::thread::{self, LinkNameSpaceType};
use sys::privilege;

use crate::cgroups::Cgroups;
use crate::log::OrLog;
use crate::reaper::Reaper;
use crate::setup::RuntimeIsUp;
use crate::{command, log, monitor, view};

pub type Supervisor = Channel<FromInit, ToInit>;

pub struct Context<'a> {
    pub route: Route,
    pub plan: &'a Plan,
    pub user_namespace: Option<OwnedFd>,
    pub streams: Streams,
    pub is_in_runtime: bool,
    pub is_on_other_kernel: bool,
}

impl<'a> Context<'a> {
    pub fn outside(Spec { route, plan, .. }: &'a Spec, user_namespace: Option<OwnedFd>, streams: Streams) -> Self {
        Self { route: *route, plan, user_namespace, streams, is_in_runtime: false, is_on_other_kernel: false }
    }

    /// Leaves this process with the caller's uid and no capability, for good.
    pub fn drop_privileges(&self) -> io::Result<()> {
        if self.is_in_runtime {
            return privilege::confirm_none();
        }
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

    /// For a pid 1. It also stops being dumpable, so the tests can neither trace it nor open its descriptors.
    pub fn protect_init(&self) -> Result<(), Failure> {
        self.drop_privileges().step("drop privilege")?;
        // A change of identity resets this.
        let signal = (!self.is_in_runtime).then_some(Signal::KILL);
        process::set_parent_process_death_signal(signal).step("tie the sandbox to the setup stage")
    }
}

/// The view is built with the caller's rights over files, and those do not reach to entering a version 2 cgroup.
pub fn resume_own_identity() {
    privilege::set_file_identity(process::geteuid().as_raw(), process::getegid().as_raw());
}

pub fn main(
    spec: &Spec,
    user_namespace: Option<OwnedFd>,
    streams: Streams,
    cgroups: Cgroups,
    supervisor: &Supervisor,
    setup: Channel<RuntimeIsUp, ()>,
    sidecar: Option<Channel<Fd, ()>>,
) {
    let (plan, context) = (&spec.plan, Context::outside(spec, user_namespace, streams));
    let serve = || {
        detach()?;
        let root = view::build(spec)?;
        if let (Some(shown), Some(capped)) = (&plan.shown_cgroup, &cgroups.groups.memory) {
            root.show_instead(shown, &capped.path).or_log("show the caller's cgroup");
        }
        let ToInit::NetworkReady = next(supervisor)? else { return Err(Failure::out_of_turn()) };
        sidecar.map(|it| it.send(&root.copy()?)).transpose().step("share the file view")?;
        match &spec.runtime {
            Some(runtime) => monitor::run(runtime, context, cgroups, root, supervisor, &setup),
            None => {
                drop(setup);
                run(context, cgroups, root, supervisor)
            }
        }
    };
    // If the supervisor has gone, setup ends the sandbox.
    _ = tell(supervisor, serve().map_or_else(FromInit::Failed, FromInit::Ended));
}

pub fn tell(supervisor: &Supervisor, message: FromInit) -> Result<(), Failure> {
    supervisor.send(&FromInit::Steps(log::take())).and(supervisor.send(&message)).step("answer the supervisor")
}

fn next(supervisor: &Supervisor) -> Result<ToInit, Failure> {
    match supervisor.receive().step("hear from the supervisor")? {
        ToInit::Stop { signal, .. } => Err(Failure::new(Cause::Cancelled(signal), "the run was stopped")),
        message => Ok(message),
    }
}

pub fn detach() -> Result<(), Failure> {
    // The supervisor learns of setup's death from its socket closing, so our copies of that must go.
    let null = File::options().read(true).write(true).open("/dev/null").step("open /dev/null")?;
    rustix::stdio::dup2_stdin(&null)
        .and_then(|()| rustix::stdio::dup2_stderr(&null))
        .and_then(|()| rustix::stdio::dup2_stdout(&null))
        .step("detach from the setup stage")?;
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC).step("create mount and ipc namespaces")
}

/// The order of these steps is the security argument.
fn run(context: Context<'_>, cgroups: Cgroups, root: view::Root, supervisor: &Supervisor) -> Result<Ending, Failure> {
    let proc = root.enter()?;
    resume_own_identity();
    let command = fork_and_drop_privileges(context, cgroups)?;
    tell(supervisor, FromInit::Ready(root.into_view(proc, None)))?;
    let ToInit::Start = next(supervisor)? else { return Err(Failure::out_of_turn()) };
    command.start()?.supervise(supervisor, None)
}

/// For a runtime's first process, which has no privilege, and is in the view and the `groups` already.
pub fn start_in_runtime(
    route: Route,
    plan: &Plan,
    groups: Groups,
    streams: Streams,
    is_on_other_kernel: bool,
) -> Result<Reaper, Failure> {
    let context = Context { route, plan, user_namespace: None, streams, is_in_runtime: true, is_on_other_kernel };
    fork_and_drop_privileges(context, Cgroups::around(groups))?.start()
}

/// Takes its arguments for good, so that pid 1 keeps neither the command's streams nor a way into a cgroup.
fn fork_and_drop_privileges(context: Context<'_>, cgroups: Cgroups) -> Result<command::Waiting, Failure> {
    let command = command::spawn(&context, &cgroups)?;
    context.protect_init().map(|()| command)
}
