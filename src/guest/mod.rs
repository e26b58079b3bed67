//! The first process of a microVM. It stays outside the tests' sight, and joins them to the sandbox around the machine.

mod init;
mod network;

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;

use microvm::link::{Link, Pairs, Side};
use microvm::messages::{Boot, Message, out_of_turn};
use microvm::{Doing, system};
use nix::sched::{CloneFlags, unshare};
use protocol::Channel;
use sys::process::Fork;

use network::Network;

/// Its only argument.
pub const ARGUMENT: &str = "__guest";

/// To the tests' init. That speaks once when it is ready and once when they have ended, and then hears how many
/// packets were dropped.
type Init = Channel<[u64; 2], ()>;

/// `answer` serves the supervisor's questions about processes.
pub fn main(answer: fn(OwnedFd)) -> ExitCode {
    let Err(error) = run(answer);
    eprintln!("the guest failed: {error}");
    ExitCode::FAILURE
}

fn run(answer: fn(OwnedFd)) -> io::Result<Infallible> {
    // Only the kernel starts a process with no `/proc`.
    if !rustix::process::getpid().is_init() || std::path::Path::new("/proc/self").exists() {
        return Err(io::Error::other("it is not a machine's first process"));
    }
    let port = system::start()?;
    Message::Hello(jail::kernel_name()).write(&port)?;
    let Message::Boot(boot) = Message::read(&port)? else { return Err(out_of_turn()) };
    system::furnish(&boot)?;
    let (uid, gid) = (boot.plan.caller.uid, boot.plan.caller.gid);
    let ((pairs, twins), (init, inits_end)) = (Pairs::new(&boot.twins, uid, gid)?, Init::pair()?);
    unshare(CloneFlags::CLONE_NEWPID)?;
    if let Fork::Child = sys::process::fork()? {
        drop((port, pairs, init));
        let outcome = init::run(*boot, twins, &inits_end, answer);
        sys::process::exit(outcome.inspect_err(|error| eprintln!("the guest's init failed: {error}")).is_err().into());
    }
    drop((twins, inits_end));
    let events = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&events, async {
        let link = Link::new(port.into(), Side::Guest(uid, gid))?;
        pairs.carry(&link);
        serve(&link, &boot, &init).await
    })
}

async fn serve(link: &std::rc::Rc<Link>, boot: &Boot, init: &Init) -> io::Result<Infallible> {
    let network = Network::set_up(link, &boot.near_networks).await?;
    init.receive().doing("start the tests' init")?;
    link.send(&Message::Ready, &[]);
    let relay = link.serve(|message, payload| network.take(message, payload));
    // The machine is killed as soon as the ending is out, so all else must leave first.
    let settle = async {
        drop(sys::sockets::watch(init.as_fd().try_clone_to_owned()?)?.readable().await?);
        init.receive().doing("hear from the tests' init")?;
        let dropped = network.finish();
        system::flush_files().await?;
        link.flush(boot.twins[0].stream).await;
        init.send(&dropped)
    };
    tokio::try_join!(relay, settle).map(|(never, ())| never)
}
