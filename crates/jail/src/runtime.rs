//! Starts a backend's runtime: in the sandbox's namespaces and cgroups, as the root of a user namespace of its own.
//!
//! That namespace does not own the network's, so even the runtime cannot change the firewall.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use protocol::{Cause, Channel, Failure, RUNTIME_STATE as STATE, RUNTIME_VIEW as VIEW, Route, Runtime, Step};
use rustix::mount::{self, MountFlags};
use rustix::process::{self, Pid};
use rustix::thread::{self, Uid};
use sys::process::Fork;
use sys::{Beneath, mounts, privilege};

use crate::cgroups::Cgroups;
use crate::command;
use crate::init::Context;
use crate::namespaces::unchanged;
use crate::view::kernel_folders;
use crate::view::mounting::{HARMLESS, READ_ONLY, attach, new_mount, open_source};

type Parent = Channel<Result<(), Failure>, ()>;

/// Gives this mount namespace what a runtime expects of a machine, and returns its `/proc`.
pub fn furnish(context: &Context<'_>, view: &Beneath) -> io::Result<Beneath> {
    let proc = kernel_folders::plain_proc(&open_source(Path::new("/proc"))?, context.plan)?;
    // With these read-only, and systemd out of sight, it cannot leave the capped cgroups.
    let cgroups = mounts::table()?.into_iter().filter(|mount| mount.kind.starts_with("cgroup"));
    for hierarchy in cgroups.filter_map(|mount| open_source(&mount.point).ok()) {
        mounts::restrict(hierarchy, READ_ONLY, false)?;
    }
    attach(new_mount("tmpfs", &[("mode", "777")], HARMLESS)?, &open_source(Path::new("/run"))?)?;
    fs::create_dir(VIEW)?;
    attach(view.as_fd().try_clone_to_owned()?, &open_source(Path::new(VIEW))?)?;
    Ok(proc)
}

/// `channel` is for its first process, and `log` takes what it prints.
pub fn spawn(
    runtime: &Runtime,
    context: &Context<'_>,
    cgroups: &Cgroups,
    channel: OwnedFd,
    log: &File,
) -> Result<Pid, Failure> {
    let (reporter, news) = Parent::pair().step("create a socket")?;
    let pid = match cgroups.fork().step("start the runtime's process")? {
        Fork::Parent(pid) => pid,
        Fork::Child => {
            drop(news);
            let Err(failure) = enter(context, cgroups, &reporter).and_then(|()| execute(runtime, channel, log));
            _ = reporter.send(&Err(failure));
            sys::process::exit(1)
        }
    };
    drop(reporter);
    news.receive().step("hear from the runtime's process")??;
    write_maps(runtime, pid).step(format_args!("map ids for {}", runtime.name))?;
    news.send(&()).step("start the runtime")?;
    // The socket closes when the runtime starts.
    news.receive().unwrap_or(Ok(())).map(|()| pid)
}

fn write_maps(runtime: &Runtime, pid: Pid) -> io::Result<()> {
    [("uid_map", &runtime.uid_map), ("gid_map", &runtime.gid_map)].into_iter().try_for_each(|(name, map)| {
        fs::write(format!("/proc/{pid}/{name}"), map.clone().map_or_else(|| unchanged(name), Ok)?)
    })
}

/// The order of these steps is the security argument.
fn enter(context: &Context<'_>, cgroups: &Cgroups, parent: &Parent) -> Result<(), Failure> {
    let (plan, caller) = (context.plan, &context.plan.caller);
    cgroups.join_v1().step("enter the capped cgroup")?;
    plan.caps.cpus.map(command::pin).transpose().step("cap the number of CPUs")?;
    process::setsid().step("start a new session")?;
    if context.route == Route::Sudo {
        // The namespace then belongs to the caller, whose supervisor may look into it.
        thread::set_thread_groups(&[]).step("drop groups")?;
        privilege::become_user(caller.uid, caller.gid).step("become the caller")?;
    }
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS).step("create the runtime's namespaces")?;
    parent.send(&Ok(())).and_then(|()| parent.receive()).step("get the runtime's ids")?;
    thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT).step("become the runtime's root")?;
    thread::set_no_new_privs(true).step("give up new privileges")
}

fn execute(runtime: &Runtime, channel: OwnedFd, log: &File) -> Result<Infallible, Failure> {
    let start = || -> io::Result<Infallible> {
        process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        fs::create_dir(STATE)?;
        mount::mount("tmpfs", STATE, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=711")?;
        sys::process::close_extra_descriptors_on_exec()?;
        sys::process::restore_default_signals()?;
        runtime.files.iter().try_for_each(|(name, text)| fs::write(Path::new(STATE).join(name), text))?;
        let mut command = Command::new(&runtime.program);
        command.args(&runtime.arguments).env_clear().envs(runtime.environment.clone());
        command.current_dir("/").stdin(channel).stdout(log.try_clone()?).stderr(log.try_clone()?);
        sys::process::pass_input_as_third_descriptor(&mut command);
        Err(command.exec())
    };
    start().map_err(|error| Failure::new(Cause::Other, error.to_string()))
}
