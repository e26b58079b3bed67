//! The jail's runtime: starts the machine, confines it and itself, and stands in for the guest's first process.

mod confine;
mod network;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::rc::Rc;
use std::time::SystemTime;

use protocol::{Caps, Channel, FromInner, OtherKernel, RUNTIME_STATE, Streams, ToInner};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mount::{OpenTreeFlags, open_tree};
use serde::{Deserialize, Serialize};

use crate::link::{Link, Side, Stream};
use crate::messages::{Boot, Kind, Message, out_of_turn};
use crate::monitor::{Machine, Monitor};
use crate::system::{FILES_PORT, LINK_PORT};
use crate::{Doing, Kernel, Qemu, files, initramfs};
pub use network::{DOOR, knock};

/// Its only argument.
pub const ARGUMENT: &str = "__microvm";
/// The name of the file, in the runtime's state folder, that holds its [`Orders`].
pub const ORDERS: &str = "microvm.json";
const MIB: u64 = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Orders {
    pub monitor: Qemu,
    pub kernel: Kernel,
    /// The files of the guest's first process: each one's path there, and here.
    pub files: Vec<(PathBuf, PathBuf)>,
    pub first_process: Vec<String>,
    pub near_networks: Vec<String>,
    /// The folder in the view whose files the supervisor changes too.
    pub shared_folder: PathBuf,
    /// The unix sockets that the policy allows.
    pub sockets: Vec<PathBuf>,
    pub caps: Caps,
}

pub fn main() -> ExitCode {
    let Err(error) = run();
    eprintln!("{error}");
    ExitCode::FAILURE
}

/// The jail ends it, once the guest has sent the command's ending.
fn run() -> io::Result<std::convert::Infallible> {
    let orders: Orders = serde_json::from_slice(&std::fs::read(format!("{RUNTIME_STATE}/{ORDERS}"))?)?;
    let jail = Channel::<FromInner, ToInner>::from(sys::process::take_inherited(0)?);
    let (link, files) = start_machine(&orders)?;
    let Message::Hello(kernel) = Message::read(&link).doing("boot the guest")? else { return Err(out_of_turn()) };
    // A mount of its own, since the folder's parents would lead to the runner's root.
    let apart = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let own_descriptors = open_tree(rustix::fs::CWD, "/proc/self/fd", apart)?;
    let read_only = confine::read_only_parts()?;
    confine::enter_view().doing("confine the machine to the view")?;
    confine::this_thread(&orders.caps).doing("drop privilege")?;

    // It may be the very kernel that the runner has booted.
    jail.send(&FromInner::Started { kernel: format!("{kernel}, in a machine of its own") })?;
    let ToInner::Prepare { route, plan, groups, streams, other_kernel } = jail.receive()?;
    let OtherKernel { questions, tally } = other_kernel.ok_or_else(out_of_turn)?;
    files::serve(files, own_descriptors, plan.caller.uid, &orders.shared_folder, tally.0.into())?;
    let events = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&events, async {
        let link = Link::new(link.into(), Side::Host)?;
        let Streams { stdin, stdout, stderr } = streams;
        let descriptors = [questions, stdout, stderr].into_iter().chain(stdin).map(|it| it.0);
        let (control, twin) = link.reserve(Kind::Channel);
        let boot = Boot {
            twins: [vec![twin], link.export(descriptors.collect())?].concat(),
            near_networks: orders.near_networks.clone(),
            host_name: rustix::system::uname().nodename().to_string_lossy().into(),
            since_1970: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            plan: *plan,
            route,
            groups,
            read_only,
        };
        link.send(&Message::Boot(boot.into()), &[]);
        let network = network::Network::new(&link).doing("open the way into the guest")?;
        let (Message::Ready, _) = link.receive().await? else { return Err(out_of_turn()) };
        jail.send(&FromInner::ReadyOnOtherKernel)?;
        tokio::try_join!(
            link.serve(|message, payload| network.take(message, payload)),
            pass_orders_on(&link, control, jail.into(), &orders)
        )
        .map(|(never, ())| never)
    })
}

/// Returns our ends of the link and of the files' port.
fn start_machine(orders: &Orders) -> io::Result<(UnixStream, UnixStream)> {
    sys::process::close_extra_descriptors_on_exec()?;
    let initramfs = initramfs::build(&orders.files, &orders.kernel.modules)?;
    let ((link, its_link), (files, its_files)) = (UnixStream::pair()?, UnixStream::pair()?);
    let (program, arguments) = orders.first_process.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = orders.monitor.command(&Machine {
        kernel: &orders.kernel.image,
        initramfs: format!("/proc/self/fd/{}", initramfs.as_raw_fd()).as_ref(),
        // The observer reads the whole table of connections at each question. As under a cgroup, memory counts when
        // it is used, and not when it is asked for.
        kernel_arguments: &format!(
            "loglevel=1 panic=-1 random.trust_cpu=on cryptomgr.notests thash_entries=4096 \
             sysctl.vm.overcommit_memory=1 rdinit={program} -- {}",
            arguments.join(" ")
        ),
        memory_mib: memory(orders.caps.memory.value, initramfs.metadata()?.len()) / MIB,
        cpus: rustix::thread::sched_getaffinity(None)?.count() as usize,
        ports: [(LINK_PORT, its_link.as_raw_fd()), (FILES_PORT, its_files.as_raw_fd())],
    });
    let inherited: [OwnedFd; 3] = [initramfs.into(), its_link.into(), its_files.into()];
    inherited.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::empty()))?;
    // On a thread of its own, since we still need the capabilities that it must not have.
    let start = || confine::this_thread(&orders.caps).and_then(|()| command.stdin(Stdio::null()).spawn());
    let started = std::thread::scope(|scope| scope.spawn(start).join()).map_err(|_| io::ErrorKind::Other)?;
    started.doing(format_args!("start {}", orders.monitor.program.display())).map(|_| (link, files))
}

/// The guest's caches are memory that the runner cannot take back, so they must run out before the cgroup's limit
/// does. That is the cap plus what the boot has used, which is more than the guest holds on to.
fn memory(cap: u64, initramfs: u64) -> u64 {
    (cap - cap / 64 + initramfs + 64 * MIB).max(128 * MIB + initramfs * 5 / 2)
}

/// The supervisor makes its own sockets in the view just before it orders the start.
async fn pass_orders_on(link: &Rc<Link>, control: Stream, jail: OwnedFd, orders: &Orders) -> io::Result<()> {
    let jail = sys::sockets::watch(jail)?;
    drop(jail.readable().await?);
    let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let candidates = entries(orders.shared_folder.clone()).flat_map(entries).chain(orders.sockets.iter().cloned());
    let is_socket =
        |path: &PathBuf| rustix::fs::lstat(path).is_ok_and(|it| it.st_mode & libc::S_IFMT == libc::S_IFSOCK);
    for path in std::collections::BTreeSet::from_iter(candidates.filter(is_socket)) {
        link.send(&Message::Socket(path), &[]);
    }
    control.carry(jail.into_inner(), Kind::Channel);
    Ok(())
}
