//! The supervisor's side of a sandbox: finds a route to privilege, starts the setup stage, and talks to init.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::cgroup::Meters;
use super::channel::{Channel, Ending, FromSetup, InitDone, InitReady, OtherKernel, Route, ToInit, ToSetup};
use super::claim::Claim;
use super::failure::{Cause, Failure, Step};
use super::plan::Plan;
use super::{scratch, stage};
use crate::sys::Beneath;
use crate::sys::wiring::{self, Probes, Wiring};

/// Never looked up on the `PATH`, which may lead into the checkout.
const SUDO: [&str; 4] = ["/usr/bin/sudo", "/bin/sudo", "/usr/local/bin/sudo", "/run/wrappers/bin/sudo"];

const HOW_TO_GRANT: &str = "The sandbox needs one of these:
  - root with CAP_SYS_ADMIN and CAP_NET_ADMIN: in a container job add `options: --privileged`, in a pod \
`securityContext.privileged: true`
  - passwordless sudo for this user (--elevate auto or sudo)
  - unprivileged user namespaces: on Ubuntu 24.04 and later, an AppArmor profile that grants `userns` to this program";

/// The supervisor's windows into the sandbox. They keep working after its processes have ended.
pub struct Inside {
    pub workspace: Beneath,
    pub scratch: Beneath,
    /// In another kernel's case, it shows that kernel's own processes.
    pub proc: Beneath,
    pub other_kernel: Option<OtherKernel>,
    pub meters: Meters,
    /// Optional mounts that could not be made.
    pub skipped: Vec<Failure>,
    /// The kernel observer's ring buffer and its count of lost records, where there is one.
    pub trace: Option<[OwnedFd; 2]>,
}

/// Dropping it kills what runs in it, and waits until nothing of it is left.
pub struct Sandbox {
    pub route: Route,
    setup: Setup,
    init: Channel,
    scratch: Claim,
    uid: u32,
}

impl Sandbox {
    /// Builds the sandbox on the first route that works. Every route gives the same isolation.
    ///
    /// A runtime may be slow to start, so `until_readable` does the waiting, and may give up.
    pub async fn build(
        plan: &Plan,
        routes: &[Route],
        streams: [BorrowedFd<'_>; 3],
        mut until_readable: impl AsyncFnMut(BorrowedFd<'_>) -> Result<(), Failure>,
    ) -> Result<(Self, Inside, (Wiring, Probes)), Failure> {
        let mut refusals = String::new();
        for &route in routes {
            match Self::attempt(plan, route, streams, &mut until_readable).await {
                Err(Failure { cause: Cause::Privilege, text }) => refusals += &format!("\n  {}: {text}", route.name()),
                outcome => return outcome,
            }
        }
        Err(Failure::new(Cause::Privilege, format!("no sandbox can be built here.{refusals}\n{HOW_TO_GRANT}")))
    }

    async fn attempt(
        plan: &Plan,
        route: Route,
        streams: [BorrowedFd<'_>; 3],
        until_readable: &mut impl AsyncFnMut(BorrowedFd<'_>) -> Result<(), Failure>,
    ) -> Result<(Self, Inside, (Wiring, Probes)), Failure> {
        let setup = Setup::spawn(route)?;
        let (init, inits_end) = Channel::pair().step("create a socket")?;
        let parent = &plan.scratch.path;
        let scratch =
            Claim::new(parent, 0o700).step(format_args!("create a scratch folder in {}", parent.display()))?;
        let mut plan = Box::new(plan.clone());
        plan.scratch.path.clone_from(&scratch.path);
        let mut sandbox = Self { route, setup, init, scratch, uid: plan.caller.uid };
        let sent =
            sandbox.setup.channel.send(&ToSetup::Run { route, plan }, &[&streams[..], &[inits_end.as_fd()]].concat());
        drop(inits_end);
        if let Some(error) = sent.as_ref().err().filter(|error| error.kind() == io::ErrorKind::InvalidData) {
            let text = format!("cannot plan the sandbox: {error}; rename the file or folder whose name is not UTF-8");
            return Err(Failure::new(Cause::Other, text));
        }
        if sent.is_ok() {
            until_readable(sandbox.setup.channel.as_fd()).await?;
        }
        let ((meters, is_traced), mut sockets) = match sent.and_then(|()| sandbox.setup.channel.receive::<FromSetup>())
        {
            Ok((meters, sockets)) => (meters?, sockets),
            Err(_) => return Err(sandbox.setup.last_words()),
        };
        let trace = is_traced.then(|| sockets.split_off(sockets.len().saturating_sub(2)).try_into().ok()).flatten();
        let (skipped, mut folders) =
            sandbox.init.receive::<InitReady>().step("hear from the sandbox's first process")?;
        let other_kernel = OtherKernel::split_off(&mut folders);
        let skipped = skipped?;
        let parts = <[OwnedFd; 3]>::try_from(folders).ok().zip(wiring::from_descriptors(sockets));
        let (folders, wiring) = parts.ok_or(io::ErrorKind::InvalidData).step("receive the sandbox's descriptors")?;
        let [workspace, scratch, proc] = folders.map(Beneath::from);
        Ok((sandbox, Inside { workspace, scratch, proc, other_kernel, meters, skipped, trace }, wiring))
    }

    pub fn start(&self) -> Result<(), Failure> {
        self.init.send(&ToInit::Start, &[]).step("start the command")
    }

    pub fn stop(&self, signal: i32, grace: Duration) {
        // If init is gone, `ending` says so.
        _ = self.init.send(&ToInit::Stop { signal, grace }, &[]);
    }

    /// Becomes readable when [`Self::ending`] would not block. Init dies with the setup stage, so this covers both.
    pub fn news(&self) -> BorrowedFd<'_> {
        self.init.as_fd()
    }

    pub fn ending(&self) -> Result<Ending, Failure> {
        let lost =
            |_| Failure::new(Cause::Other, "the run was interrupted: one of the sandbox's own processes was killed");
        self.init.receive::<InitDone>().map_err(lost)?.0
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.init.hang_up();
        self.setup.finish();
        // Setup removes the scratch folder last, so if that is still there, setup was killed or never ran.
        if std::fs::remove_dir(&self.scratch.path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            _ = self.scratch.folder.unlock();
            if let Ok(mut sweeper) = Setup::spawn(self.route) {
                _ = sweeper.channel.send(&ToSetup::Sweep { scratch: self.scratch.path.clone(), uid: self.uid }, &[]);
                sweeper.finish();
            }
            _ = scratch::remove(&self.scratch.path);
        }
    }
}

/// Starts this program again on `route`, with one argument and an empty environment.
pub fn this_program(route: Route, argument: &str) -> Result<Command, Failure> {
    let mut command = if route == Route::Sudo {
        let sudo = SUDO.iter().map(Path::new).find(|path| path.exists());
        let mut command = Command::new(sudo.ok_or_else(|| Failure::new(Cause::Privilege, "sudo is not installed"))?);
        command.args(["-n", "--"]).arg(std::env::current_exe().step("find this program's path")?);
        command
    } else {
        let mut command = Command::new("/proc/self/exe");
        command.arg0(std::env::current_exe().unwrap_or_default());
        command
    };
    command.arg(argument).env_clear().current_dir("/");
    // Either way a Ctrl-C reaches it only through us. sudo would also take over a terminal that it found.
    if route == Route::Sudo {
        crate::sys::process::detach_from_terminal(&mut command);
    } else {
        command.process_group(0);
    }
    Ok(command)
}

struct Setup {
    process: Child,
    channel: Channel,
}

impl Setup {
    fn spawn(route: Route) -> Result<Self, Failure> {
        let mut command = this_program(route, stage::ARGUMENT)?;
        let (channel, its_end) = Channel::pair().step("create a socket")?;
        command.stdin(OwnedFd::from(its_end)).stdout(Stdio::null()).stderr(Stdio::piped());
        Ok(Self { process: command.spawn().step("start the setup stage")?, channel })
    }

    /// Why a setup stage that never answered has ended: as a rule, sudo refused.
    fn last_words(&mut self) -> Failure {
        // One that is still alive keeps its standard error open until we hang up.
        self.channel.hang_up();
        let mut words = String::new();
        self.process.stderr.take().into_iter().for_each(|stderr| _ = stderr.take(4096).read_to_string(&mut words));
        let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
        Failure::new(
            Cause::Privilege,
            if words.is_empty() { "the setup stage ended without a word".into() } else { words },
        )
    }

    fn finish(&mut self) {
        self.channel.hang_up();
        // The stage goes on even if sudo has been killed, so wait for its socket as well.
        while self.channel.receive::<FromSetup>().is_ok() {}
        _ = self.process.wait();
    }
}
