//! The tests' Docker engine: this program again, as root of a user namespace beside the sandbox.
//!
//! It gives `dockerd` a root folder and a network of their own, loads the images, and is then the tests' only way to it.
//! It stays in the sandbox's network itself, where it opens the published ports.

mod client;
mod container;
mod daemon;
mod fields;
mod filter;
mod mounts;
mod ports;
mod root;
mod rootlesskit;
mod routes;
mod syscalls;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use policy::finding::{Culprit, Finding, Level, Rule};
use protocol::{Channel, Fd};
use serde::{Deserialize, Serialize};

pub use client::Client;

/// Its only argument.
pub const ARGUMENT: &str = "__engine";

#[derive(Serialize, Deserialize)]
pub enum ToEngine {
    Start(Box<Order>),
    /// The refusal is on record, so the client may hear of it.
    Noted,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The name by which `dockerd` knows each, and its real path.
    pub programs: Vec<(String, PathBuf)>,
    /// For images, containers and volumes.
    pub store: PathBuf,
    /// The size of a memory file system to use instead.
    pub in_memory: Option<u64>,
    pub images: Vec<Image>,
    /// Where the tests connect.
    pub listener: Fd,
    pub workspace: PathBuf,
    /// Whether a container's root is the machine's uid 0.
    pub is_real_root: bool,
    /// What holds the caps where no cgroup does.
    pub most_threads: Option<u64>,
    pub pins_cpus: bool,
    pub largest_allocation: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    /// An archive does not keep the digest that a name may end in, so the filter puts this in its place.
    pub id: String,
}

#[derive(Serialize, Deserialize)]
pub enum FromEngine {
    /// Its network namespace has no link yet.
    Started {
        network: Fd,
        routing: Fd,
        proc: Fd,
        archives: Fd,
    },
    Ready,
    /// Why Docker does not take an image.
    Unloadable(String),
    Refused {
        refusal: Refusal,
        client: Fd,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    Image(String),
    /// A path that is not among the tests' files.
    Mount(String),
    /// A field of a request, with its value where that matters.
    Setting(String),
    /// A method and a path.
    Call(String),
}

impl Refusal {
    /// What was asked for, in words that follow "asked for".
    pub fn wish(&self) -> String {
        match self {
            Self::Image(name) => format!("the image {name}, which the engine was not given"),
            Self::Mount(path) => format!("a mount of {path}, which is not among the tests' files"),
            Self::Setting(name) => format!("{name}, which is more than a plain container"),
            Self::Call(call) => format!("{call}, which the engine does not offer"),
        }
    }
}

type Supervisor = Channel<FromEngine, ToEngine>;

pub fn main() -> ExitCode {
    let Ok(supervisor) = sys::process::take_inherited(0).map(Supervisor::from) else { return ExitCode::FAILURE };
    let Err(error) = serve(&supervisor);
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn serve(supervisor: &Supervisor) -> io::Result<std::convert::Infallible> {
    let ToEngine::Start(order) = supervisor.receive()? else { return Err(io::ErrorKind::InvalidInput.into()) };
    // One at a time, since a message holds only so many descriptors.
    let (archives, their_end) = Channel::<(), Fd>::pair()?;
    // Only that thread enters the new network and gets the seccomp filter.
    let start = || daemon::start(&order, supervisor, Fd(their_end.into()));
    let started =
        std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, start).map(|it| it.join()));
    let (mut dockerd, questions) = started?.map_err(|_| io::Error::other("a thread has panicked"))??;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let pid = rustix::process::Pid::from_child(&dockerd);
        let ended = sys::sockets::watch(rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::NONBLOCK)?)?;
        tokio::task::spawn_local(rootlesskit::serve(questions.try_into()?));
        let work = async {
            daemon::until_ready().await?;
            for Image { name, .. } in &order.images {
                if let Err(why) = daemon::load(archives.receive()?.0.into()).await {
                    supervisor.send(&FromEngine::Unloadable(format!("Docker cannot load the image {name}: {why}")))?;
                    return Err(why);
                }
            }
            let filter = filter::Filter::new(&order, supervisor.try_clone()?).await?;
            supervisor.send(&FromEngine::Ready)?;
            filter.serve(order.listener.0.try_clone()?.into()).await
        };
        tokio::select! {
            biased;
            _ = ended.readable() => Err(io::Error::other(format!("dockerd ended with {}", dockerd.wait()?))),
            failure = work => failure,
        }
    })
}

/// For tests that have no engine. It is only a warning, since many suites look, and go on without.
pub fn missed(by: Culprit) -> Finding {
    let finding = Finding::new(Rule::DockerDenied, "docker.sock", by.did("looked for Docker, and the tests have none"));
    let fix =
        "Give them an engine of their own, with --docker-image NAME for each image, or use the job's `services:`.";
    Finding { level: Level::Warning, ..finding }.with_fix(fix).by(by)
}
