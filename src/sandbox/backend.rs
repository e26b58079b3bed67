//! What a run needs of a backend. To add one, implement [`Backend`] and [`Sandbox`], and give it an arm in [`find`].

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::LocalBoxFuture;
use policy::Policy;
use protocol::{
    Caller, Cause, Ending, Failure, Fd, Groups, Mount, OtherKernel, Plan, Route, Step, Streams, TracerMaps,
};
use sys::Beneath;
use tokio::net::TcpStream;

use super::changes::Changes;
use super::image::Image;
use super::jail::{Engine, Jail, MicroVm, Podman, Runsc};
use super::landlock::Landlock;
use super::programs::Search;
use crate::engine::{FromEngine, ToEngine};
use crate::wiring::{Probes, Wiring};

/// A kind of boundary whose programs have been found.
pub trait Backend {
    /// What takes the place of the runner's system folders.
    fn image(&self) -> Option<&Image>;

    /// Empty files that it needs in the view.
    fn placeholders(&self) -> Vec<PathBuf>;

    /// Whether a terminal still is one when it is given to the tests as a stream.
    fn can_pass_a_terminal(&self) -> bool;

    /// Adds what it takes to run this very program in the sandbox, and returns the words that do so.
    fn show_this_program(&self, mounts: &mut Vec<Mount>) -> Result<Vec<OsString>, Failure>;

    /// Builds a sandbox in which nothing of the user's runs yet. Dropping the future undoes all of it.
    fn build<'a>(&'a self, request: Request<'a>) -> LocalBoxFuture<'a, Result<Built, Failure>>;
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub plan: &'a Plan,
    /// The networks that the preset allows.
    pub near_networks: &'a [&'a str],
    pub streams: Ends<'a>,
}

/// The command's ends of its streams.
#[derive(Clone, Copy)]
pub struct Ends<'a> {
    /// With none, it reads the sandbox's `/dev/null`.
    pub stdin: Option<BorrowedFd<'a>>,
    pub stdout: BorrowedFd<'a>,
    pub stderr: BorrowedFd<'a>,
}

impl Ends<'_> {
    pub fn copy(self) -> Result<Streams, Failure> {
        let copy = |end| Fd::copy(end).step("pass the command's streams");
        Ok(Streams { stdin: self.stdin.map(copy).transpose()?, stdout: copy(self.stdout)?, stderr: copy(self.stderr)? })
    }
}

pub struct Built {
    pub sandbox: Box<dyn Sandbox>,
    pub wiring: Wiring,
    pub probes: Probes,
    /// What the tests will miss, in sentences for the report.
    pub warnings: Vec<String>,
}

/// Dropping it kills what runs in it, and waits until nothing of it is left.
pub trait Sandbox {
    /// Which one it is, where `auto` may have chosen it.
    fn backend(&self) -> Option<policy::Backend> {
        None
    }

    /// Where the tests' Docker engine tells of its refusals.
    fn docker(&self) -> Option<&protocol::Channel<ToEngine, FromEngine>> {
        None
    }

    fn start(&self) -> Result<(), Failure>;

    /// Signals all of its processes, and kills those that remain after `grace`.
    fn signal(&self, signal: i32, grace: Duration);

    /// Becomes readable when [`Self::wait`] would not block.
    fn ended(&self) -> BorrowedFd<'_>;

    fn wait(&self) -> Result<Ending, Failure>;

    /// What the tests did to the workspace. They saw something else than the runner has at the `masked` paths.
    fn changes<'a>(&'a self, workspace: &Path, masked: &'a [PathBuf]) -> io::Result<Changes<'a>>;

    /// The controls that are its to give, each with whether it was enforced.
    fn controls(&self) -> Vec<(&'static str, bool)>;

    /// How it got its privilege, if it needs any.
    fn route(&self) -> Option<Route>;

    fn inside(&self) -> &Arc<Inside>;

    /// Only a run that needs it asks for it.
    fn inbound(&self) -> Result<Rc<dyn Inbound>, Failure>;
}

/// Connects to the sandbox's own servers, and never to the runner's. The gateway sees nothing of it.
pub trait Inbound {
    fn connect(&self, to: SocketAddr) -> LocalBoxFuture<'_, io::Result<TcpStream>>;
}

/// The supervisor's windows into the sandbox. They keep working after its processes have ended.
pub struct Inside {
    pub workspace: Beneath,
    /// The overlays of the mounts in the workspace, relative to it. Parents come before their children.
    pub inner_mounts: Vec<PathBuf>,
    pub scratch: Beneath,
    /// The scratch folder on the runner's own mount.
    pub scratch_path: PathBuf,
    /// The command starts after this.
    pub built_at: SystemTime,
    /// In another kernel's case, it shows that kernel's own processes.
    pub proc: Beneath,
    pub engine_proc: Option<Beneath>,
    pub other_kernel: Option<OtherKernel>,
    pub brokered: Option<Brokered>,
    pub groups: Groups,
    /// Optional mounts that could not be made.
    pub skipped: Vec<Failure>,
    pub tracer: Option<TracerMaps>,
}

/// For tests that share `/proc` with the runner, and have copies in place of overlays.
pub struct Brokered {
    pub pid: u32,
    pub copied_bytes: u64,
    pub records: broker::audit::Reader,
}

impl Inside {
    /// It is ours, and collects the tests' orphans.
    pub fn first_process(&self) -> u32 {
        self.brokered.as_ref().map_or(1, |broker| broker.pid)
    }

    /// Whether a process that `proc` lists is in the sandbox.
    pub fn has_process(&self, pid: u32) -> bool {
        self.brokered.as_ref().is_none_or(|broker| broker::tracer_of(pid as i32) == broker.pid as i32)
    }
}

// No policy has keys for these, since a pull request could then name what runs outside the sandbox.
#[derive(clap::Args)]
pub struct RuntimeOptions {
    /// For gvisor, the path of runsc; for podman, the OCI runtime; for microvm, QEMU [default: found on the PATH]
    #[arg(long, value_name = "PROGRAM", help_heading = "Backend")]
    pub runtime: Option<PathBuf>,

    /// For microvm, the guest's kernel, whose modules are in lib/modules/VERSION beside its boot folder [default: the
    /// runner's own]
    #[arg(long, value_name = "FILE", help_heading = "Backend")]
    pub kernel: Option<PathBuf>,

    /// For microvm, emulate the machine if KVM cannot be used, which is slow and a weaker boundary
    #[arg(long, help_heading = "Backend")]
    pub allow_emulation: bool,
}

/// What choosing a backend depends on, besides the policy.
pub struct Machine<'a> {
    pub caller: &'a Caller,
    /// In the order in which to try them.
    pub routes: Vec<Route>,
    pub parent_groups: Groups,
    pub runtime: &'a RuntimeOptions,
    pub search: Search<'a>,
    pub workspace: &'a Path,
    pub engine: Option<Engine>,
}

pub fn find(policy: &Policy, machine: Machine<'_>) -> Result<Box<dyn Backend>, Failure> {
    let Machine { caller, routes, parent_groups, runtime: options, search, workspace, engine } = machine;
    let runtime = options.runtime.as_deref();
    if *policy.backend != policy::Backend::MicroVm && (options.kernel.is_some() || options.allow_emulation) {
        let text = format!("--kernel and --allow-emulation are for --backend microvm, not {}", *policy.backend);
        return Err(Failure::new(Cause::Other, text));
    }
    let jail = Jail::new(routes, parent_groups).with_engine(engine);
    tracing::debug!("the backend is {}, from {}", *policy.backend, policy.backend.origin);
    let jail = match (*policy.backend, runtime) {
        (policy::Backend::Auto, None) => jail.or_with_no_route(Landlock),
        (policy::Backend::Namespaces, None) => jail,
        (policy::Backend::Landlock, None) => return Ok(Box::new(Landlock)),
        (policy::Backend::Auto | policy::Backend::Namespaces | policy::Backend::Landlock, Some(_)) => {
            let text = format!(
                "--runtime: the {} backend uses none; choose gvisor, podman or microvm with --backend",
                *policy.backend
            );
            return Err(Failure::new(Cause::Other, text));
        }
        (policy::Backend::MicroVm, _) => {
            jail.with_runtime(MicroVm::find(options, policy.network.preset.ranges(), &search)?)
        }
        (policy::Backend::Gvisor, _) => jail.with_runtime(Runsc::find(runtime, &search)?),
        (policy::Backend::Podman, _) => jail.with_runtime(Podman::find(runtime, caller, &search)?),
    };
    let prefers_podman = *policy.backend == policy::Backend::Podman;
    let image = policy.image.as_ref().map(|image| Image::find(image, prefers_podman, workspace, &search));
    Ok(Box::new(jail.with_image(image.transpose()?)))
}
