//! The backend that needs no privilege, seen from the supervisor. The `broker` crate has its other side.

mod copy;
mod rights;
mod view;

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use broker::{Aliases, FromBroker, ToBroker, audit};
use futures_util::future::LocalBoxFuture;
use protocol::{Cause, Channel, Ending, Failure, Fd, Mount, Route, Step};
use sys::sockets::Transport;
use sys::{Beneath, Claim};
use tokio::net::TcpStream;

use super::backend::{Backend, Brokered, Built, Inbound, Inside, Request, Sandbox};
use super::changes::Changes;
use super::image::Image;
use super::jail::{OwnProgram, readable, this_program};
use crate::attribution::hooks;
use crate::trace::OrTrace;
use crate::wiring::{self, Probes, Rendezvous, Wiring};
pub use copy::{Copied, Differences};

/// The second bytes of loopback that runs choose from. Others are in use, as 127.0.0.53 is.
const NETWORKS: std::ops::RangeInclusive<u8> = 64..=250;

const NO_TERMINALS: &str = "The tests cannot open new terminals, because Landlock could not keep them from the ones that \
    are open in /dev/pts.";

pub struct Landlock;

impl Backend for Landlock {
    fn image(&self) -> Option<&Image> {
        None
    }

    fn placeholders(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn can_pass_a_terminal(&self) -> bool {
        true
    }

    fn show_this_program(&self, mounts: &mut Vec<Mount>) -> Result<Vec<OsString>, Failure> {
        Ok(OwnProgram::find(false).step("find this program's files")?.show(mounts))
    }

    fn build<'a>(&'a self, request: Request<'a>) -> LocalBoxFuture<'a, Result<Built, Failure>> {
        Box::pin(build(request))
    }
}

struct Confined {
    inside: Arc<Inside>,
    broker: Broker,
    copied: Copied,
    aliases: Aliases,
    /// Keeps other runs from choosing the same aliases.
    _claim: UnixDatagram,
    caps_cpus: bool,
}

/// Dropping it kills the tests, and waits until the scratch folder has gone.
struct Broker {
    channel: Channel<ToBroker, FromBroker>,
    process: Child,
    scratch: Claim,
}

async fn build(Request { plan, streams, .. }: Request<'_>) -> Result<Built, Failure> {
    if plan.caps.cpus.is_some_and(|cpus| cpus.fract() != 0.0) {
        let text = "cannot enforce the cap on cpus: the landlock backend has no cgroup, so it needs a whole number";
        return Err(Failure::new(Cause::Other, text));
    }
    let broker = Broker::spawn(&plan.scratch.path)?;
    let built_at = SystemTime::now();
    let view::View { layout, workspace, copied, inner_mounts, skipped, bytes, has_terminals } =
        view::build(plan, &broker.scratch.path)?;
    let (aliases, claim) = claim_aliases().step("choose the sandbox's part of loopback")?;
    let (questions, its_end) = Channel::pair().step("create a socket")?;
    let (its_plan, its_layout, gateway) = (plan.clone().into(), layout.clone().into(), Fd(its_end.into()));
    let journal = broker.scratch.path.join(hooks::SCRATCH).join(hooks::JOURNAL);
    let (records, audit) = audit::pair(journal).step("create a pipe")?;
    let (streams, audit) = (streams.copy()?, audit.into());
    let order = ToBroker::Build { plan: its_plan, layout: its_layout, aliases, streams, gateway, audit };
    broker.channel.send(&order).step("plan the sandbox")?;
    drop(order);
    readable(broker.channel.as_fd()).await?;
    let FromBroker::Ready = broker.hear()? else { return Err(Failure::out_of_turn()) };

    let inside = Inside {
        workspace,
        inner_mounts,
        scratch: Beneath::open(&broker.scratch.path).step("open the scratch folder")?,
        scratch_path: broker.scratch.path.clone(),
        built_at,
        proc: Beneath::open(Path::new("/proc")).step("open /proc")?,
        engine_proc: None,
        other_kernel: None,
        brokered: Some(Brokered { pid: broker.process.id(), copied_bytes: bytes, records }),
        groups: Default::default(),
        skipped,
        tracer: None,
    };
    let rendezvous = Rc::new(Rendezvous::new(aliases, layout));
    let probes = probes(&rendezvous).step("open the observers' sockets")?;
    let caps_cpus = plan.caps.cpus.is_some();
    let sandbox = Confined { inside: inside.into(), broker, copied, aliases, _claim: claim, caps_cpus };
    Ok(Built {
        sandbox: Box::new(sandbox),
        wiring: Wiring::Broker { questions, rendezvous },
        probes,
        warnings: Vec::from_iter((!has_terminals).then(|| NO_TERMINALS.into())),
    })
}

fn claim_aliases() -> io::Result<(Aliases, UnixDatagram)> {
    let first = usize::from(sys::random::bytes::<1>()[0]);
    let claim = |number: u8| {
        UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(format!("contain-tests-loopback/{number}"))?)
    };
    let mut free =
        NETWORKS.cycle().skip(first).take(NETWORKS.len()).filter_map(|it| Some((Aliases(it), claim(it).ok()?)));
    free.next().ok_or_else(|| io::Error::other(format!("{} runs are under way here", NETWORKS.len())))
}

fn probes(rendezvous: &Rc<Rendezvous>) -> io::Result<Probes> {
    let diagnostics = sys::netlink::socket(Some(rustix::net::netlink::SOCK_DIAG))?;
    let asker = wiring::asker(UnixDatagram::unbound()?.into(), &rendezvous.aliases.prefix())?;
    Ok(Probes { diagnostics, asker, rendezvous: Some(rendezvous.clone()) })
}

impl Broker {
    /// It starts before anything is copied, so that the copy goes however this process ends.
    fn spawn(parent: &Path) -> Result<Self, Failure> {
        let uid = rustix::process::geteuid().as_raw();
        Claim::abandoned(parent, uid)
            .for_each(|old| _ = sys::remove_tree(&old.path).or_trace("remove what a killed run left"));
        let (channel, its_end) = Channel::pair().step("create a socket")?;
        let mut command = this_program(Route::Rootless, broker::ARGUMENT)?;
        command.stdin(OwnedFd::from(its_end)).stdout(Stdio::null()).stderr(Stdio::null());
        let scratch =
            Claim::new(parent, 0o700).step(format_args!("create a scratch folder in {}", parent.display()))?;
        let process =
            command.spawn().inspect_err(|_| _ = std::fs::remove_dir(&scratch.path)).step("start the broker")?;
        let broker = Self { channel, process, scratch };
        broker.channel.send(&ToBroker::Own(broker.scratch.path.clone())).step("reach the broker").map(|()| broker)
    }

    fn hear(&self) -> Result<FromBroker, Failure> {
        match self.channel.receive().or_trace("hear from the broker") {
            Some(FromBroker::Failed(failure)) => Err(failure),
            Some(message) => Ok(message),
            None => Err(Failure::new(
                Cause::Other,
                "the run was interrupted: one of the sandbox's own processes was killed",
            )),
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.channel.hang_up();
        if !self.process.wait().or_trace("wait for the broker").is_some_and(|status| status.success()) {
            sys::remove_tree(&self.scratch.path).or_trace("remove the scratch folder");
        }
    }
}

impl Sandbox for Confined {
    fn backend(&self) -> Option<policy::Backend> {
        Some(policy::Backend::Landlock)
    }

    fn start(&self) -> Result<(), Failure> {
        self.broker.channel.send(&ToBroker::Start).step("start the command")
    }

    /// If the broker has gone, so have the tests.
    fn signal(&self, signal: i32, grace: Duration) {
        self.broker.channel.send(&ToBroker::Stop { signal, grace }).or_trace("reach the broker");
    }

    fn ended(&self) -> BorrowedFd<'_> {
        self.broker.channel.as_fd()
    }

    fn wait(&self) -> Result<Ending, Failure> {
        let FromBroker::Ended(ending) = self.broker.hear()? else { return Err(Failure::out_of_turn()) };
        Ok(ending)
    }

    fn changes<'a>(&'a self, workspace: &Path, masked: &'a [PathBuf]) -> io::Result<Changes<'a>> {
        Changes::of_copy(&self.inside, workspace, masked, &self.copied)
    }

    /// Memory and processes are watched, and the tests are killed when they pass a cap. The broker reports paths as the
    /// observer in the kernel would, but sees no refused call.
    fn controls(&self) -> Vec<(&'static str, bool)> {
        let all = ["files", "network", "syscalls", "memory", "processes"].into_iter();
        all.chain(self.caps_cpus.then_some("cpus")).map(|name| (name, true)).chain([("kernel-audit", false)]).collect()
    }

    fn route(&self) -> Option<Route> {
        None
    }

    fn inside(&self) -> &Arc<Inside> {
        &self.inside
    }

    fn inbound(&self) -> Result<Rc<dyn Inbound>, Failure> {
        Ok(Rc::new(self.aliases))
    }
}

impl Inbound for Aliases {
    fn connect(&self, to: SocketAddr) -> LocalBoxFuture<'_, io::Result<TcpStream>> {
        Box::pin(async move {
            let own = self.own_socket(Transport::Tcp, to)?.ok_or(io::ErrorKind::ConnectionRefused)?;
            let stream = TcpStream::connect(own).await?;
            stream.set_nodelay(true).map(|()| stream)
        })
    }
}
