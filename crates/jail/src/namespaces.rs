//! The user, network and pid namespaces, on each route to privilege.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use protocol::{Caller, Cause, Channel, Failure, Fd, FromSetup, Route, Runtime, Spec, Step, ToSetup};
use rustix::fs::{Mode, OFlags, openat};
use rustix::process::{WaitOptions, waitpid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use sys::privilege::become_user;
use sys::process::{Fork, exit, fork};

use crate::log::{self, OrLog};
use crate::setup;

const USER_AND_NETWORK: CloneFlags = CloneFlags::CLONE_NEWUSER.union(CloneFlags::CLONE_NEWNET);

/// Enters a new network namespace. Returns a user namespace that the sandbox's processes must join before they drop
/// their capabilities.
pub fn enter(Spec { route, plan, .. }: &Spec, runtime: Option<&Runtime>) -> Result<Option<OwnedFd>, Failure> {
    let to_join = match runtime {
        Some(runtime) if runtime.needs_extra_ids && *route == Route::Rootless => enter_with_extra_ids().map(|()| None),
        _ => enter_network(*route, &plan.caller),
    };
    to_join.inspect(|_| log::step("made the network namespace")).map_err(lack_of_privilege)
}

/// Makes the next child pid 1 of a new pid namespace.
pub fn renumber_children() -> Result<(), Failure> {
    unshare(CloneFlags::CLONE_NEWPID).step("create a pid namespace").map_err(lack_of_privilege)
}

/// A quota of zero namespaces answers ENOSPC, and a kernel without them EINVAL: all are a lack of privilege.
pub fn lack_of_privilege(failure: Failure) -> Failure {
    Failure { cause: Cause::Privilege, ..failure }
}

/// Enters a new network namespace that the caller has rights over.
pub fn enter_network(route: Route, &Caller { uid, gid, .. }: &Caller) -> Result<Option<OwnedFd>, Failure> {
    match route {
        Route::Root => unshare(CloneFlags::CLONE_NEWNET).step("create a network namespace").map(|()| None),
        Route::Rootless => {
            unshare(USER_AND_NETWORK).step("create a user namespace")?;
            fs::write("/proc/self/setgroups", "deny")
                .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
                .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
                .step("map the user into a user namespace")
                .map(|()| None)
        }
        // Made under the caller's uid, but with the capabilities that exempt it from AppArmor's restriction. Each id
        // stands for itself, so that the tests see files' true owners.
        Route::Sudo => {
            let make = || become_user(uid, gid).and_then(|()| Ok(unshare(USER_AND_NETWORK)?));
            let maps = unchanged("uid_map").and_then(|users| Ok([users, unchanged("gid_map")?]));
            let [user, network] = maps.and_then(|maps| made_by_helper(make, maps)).step("create a user namespace")?;
            let joined = move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network));
            joined.step("join the helper's network namespace").map(|()| Some(user))
        }
    }
}

/// More ids than one's own can be mapped only from outside.
pub fn enter_with_extra_ids() -> Result<(), Failure> {
    unshare(USER_AND_NETWORK).step("create a user namespace")?;
    setup::tell(FromSetup::NeedsIds)?;
    match setup::supervisor().and_then(|channel| channel.receive()).step("wait for the ids")? {
        ToSetup::IdsMapped => Ok(()),
        _ => Err(Failure::out_of_turn()),
    }
}

/// Has a child `make` a user namespace, gives that the uid and gid `maps`, and returns it and the child's network's.
pub fn made_by_helper(make: impl FnOnce() -> io::Result<()>, maps: [String; 2]) -> io::Result<[OwnedFd; 2]> {
    let (ours, helpers) = Channel::<(), Result<Fd, i32>>::pair()?;
    let helper = match fork()? {
        Fork::Parent(pid) => pid,
        Fork::Child => {
            drop(ours);
            // The mounted `/proc` may number processes differently than we do, so the helper names itself.
            let itself = make().and_then(|()| File::open("/proc/self")).map(|folder| Fd(folder.into()));
            let answered = helpers.send(&itself.map_err(|error| error.raw_os_error().unwrap_or(libc::EINVAL)));
            exit(answered.and_then(|()| helpers.receive()).is_err().into())
        }
    };
    drop(helpers);
    let namespaces = ours.receive().and_then(|answer| {
        let process = answer.map_err(io::Error::from_raw_os_error)?;
        let open = |name, access| openat(&process, name, access | OFlags::CLOEXEC, Mode::empty());
        for (name, map) in ["uid_map", "gid_map"].into_iter().zip(maps) {
            rustix::io::write(open(name, OFlags::WRONLY)?, map.as_bytes())?;
        }
        Ok([open("ns/user", OFlags::RDONLY)?, open("ns/net", OFlags::RDONLY)?])
    });
    drop(ours);
    waitpid(Some(helper), WaitOptions::empty()).or_log("wait for a helper");
    namespaces
}

/// Maps each id in this process's `uid_map` or `gid_map` to itself.
pub fn unchanged(map: &str) -> io::Result<String> {
    let range = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // In one line, this would make runc believe that it is the machine's root.
        ["0", _, "4294967295"] => Some("0 0 1\n1 1 4294967294\n".into()),
        [first, _, count] => Some(format!("{first} {first} {count}\n")),
        _ => None,
    };
    Ok(sys::read_small(format!("/proc/self/{map}"))?.lines().filter_map(range).collect())
}
