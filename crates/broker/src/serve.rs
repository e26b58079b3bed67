//! The broker's life: it starts the command, serves its calls, passes signals on, and leaves nothing behind.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use protocol::{Cause, Channel, Ending, Failure, Step};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Resource, Rlimit};
use sys::notify::Listener;
use sys::process::Fork;

use crate::call::State;
use crate::command::{self, News};
use crate::files::{self, View};
use crate::messages::{FromBroker, ToBroker};
use crate::network::Network;
use crate::region;
use crate::threads::Threads;

type Supervisor = Channel<FromBroker, ToBroker>;

/// After so many stops in a row it listens to the supervisor and the gateway.
const MOST_STOPS_IN_A_ROW: usize = 64;
const WHILE_KILLING: Duration = Duration::from_millis(50);

pub fn main() -> ExitCode {
    let Ok(supervisor) = sys::process::take_inherited(0).map(Supervisor::from) else { return ExitCode::FAILURE };
    let Ok(ToBroker::Own(scratch)) = supervisor.receive() else { return ExitCode::FAILURE };
    let outcome = build(&supervisor).and_then(|mut broker| broker.serve(&supervisor));
    // If the supervisor has gone, all that is left to do is to clean up.
    _ = supervisor.send(&outcome.map_or_else(FromBroker::Failed, FromBroker::Ended));
    while supervisor.receive().is_ok() {}
    if sys::remove_tree(&scratch).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn build(supervisor: &Supervisor) -> Result<Broker, Failure> {
    let ToBroker::Build { plan, layout, aliases, streams, gateway, audit } =
        supervisor.receive().step("hear from the supervisor")?
    else {
        return Err(Failure::out_of_turn());
    };
    // It makes some calls for the tests, so it has no more rights than they do.
    sys::privilege::drop_what_is_held().step("drop capabilities")?;
    process::set_child_subreaper(Some(process::getpid())).step("adopt the tests' orphans")?;
    let (all, flags) = (SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
    let children = all.thread_set_mask().and_then(|()| SignalFd::with_flags(&all, flags)).step("watch for children")?;
    let network = Network::new(aliases).step("list the sockets (it needs the kernel modules tcp_diag and udp_diag)")?;
    // A rule holds for one inode, and `/proc` makes a new one for a file that nobody has open.
    let in_proc = layout.rights.iter().map(|(path, _)| Path::new(path)).filter(|path| path.starts_with("/proc"));
    let _in_proc = in_proc.filter_map(|path| Some(files::pin(path, false).ok()?.0)).collect();
    let (news, broker) = Channel::<(), News>::pair().step("create a socket")?;
    let command = match sys::process::fork().step("start the command's process")? {
        Fork::Parent(pid) => pid.as_raw_nonzero().get(),
        Fork::Child => {
            let Err(failure) = command::confine_and_execute(&plan, &layout, &streams, &broker);
            _ = broker.send(&News::Failed(failure.clone()));
            sys::process::exit(failure.exit_code().into())
        }
    };
    drop((broker, streams));
    // It keeps one for each thread.
    let limit = process::getrlimit(Resource::Nofile);
    process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).step("allow more descriptors")?;
    let state = State {
        view: View::new(*layout),
        network,
        objects: Default::default(),
        members: Default::default(),
        deadlines: Default::default(),
        timeouts: Default::default(),
        audit: *audit,
        free_slots: (0..region::SLOTS).rev().collect(),
        counter: 0,
        terminals: Default::default(),
        breach: None,
    };
    let threads = Threads::new(state, Channel::from(gateway.0), command);
    Ok(Broker {
        threads,
        children,
        news: Some(news),
        listener: None,
        most_threads: plan.caps.processes.value,
        _in_proc,
    })
}

/// Dropping it kills all that is left.
struct Broker {
    threads: Threads,
    /// Readable when a thread has stopped or died.
    children: SignalFd,
    /// Until the command has started.
    news: Option<Channel<(), News>>,
    listener: Option<Listener>,
    most_threads: u64,
    _in_proc: Vec<OwnedFd>,
}

impl Broker {
    fn serve(&mut self, supervisor: &Supervisor) -> Result<Ending, Failure> {
        let (mut deadline, mut is_stopping, mut ending) = (None::<Instant>, false, Ending::default());
        while let Some(is_busy) = self.attend().step("trace the tests")? {
            if let Some(breach) = self.threads.state.breach {
                return Err(Failure::new(Cause::Other, format!("the tests were stopped: {breach}")));
            }
            if self.threads.are_more_than(self.most_threads) {
                (deadline, is_stopping, ending.had_too_many_threads) = (Some(Instant::now()), true, true);
            }
            if self.threads.status.is_some() {
                deadline.get_or_insert_with(|| Instant::now() + jail::SETTLING);
            }
            let patience = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if patience == Some(Duration::ZERO) {
                ending.left = if is_stopping { Vec::new() } else { jail::programs(self.threads.processes()) };
                self.kill_all();
                break;
            }
            let limits = [patience, self.threads.state.deadlines.ring(), is_busy.then_some(Duration::ZERO)];
            let [order, answer, news, call] = self.wait(supervisor, limits.into_iter().flatten().min());
            if let Some(listener) = self.listener.as_ref().filter(|_| call) {
                // It fails only for a thread that a signal has taken away meanwhile.
                _ = self.threads.answer(listener);
            }
            if answer {
                self.threads.hear_gateway().step("hear from the gateway")?;
            }
            if news {
                self.hear_command(supervisor)?;
            }
            match order.then(|| supervisor.receive()).transpose().step("hear from the supervisor")? {
                Some(ToBroker::Start) => self.tell_command()?,
                Some(ToBroker::Stop { signal, grace }) => {
                    self.threads.signal_all(signal);
                    let end = Instant::now() + grace;
                    (deadline, is_stopping) = (Some(deadline.map_or(end, |earlier| earlier.min(end))), true);
                }
                Some(_) => return Err(Failure::out_of_turn()),
                None => {}
            }
        }
        while self.news.is_some() {
            self.hear_command(supervisor)?;
        }
        let status = self.threads.status.ok_or_else(Failure::out_of_turn)?;
        jail::with_usage(Ending { status, ..ending }).step("measure the tests")
    }

    /// Says whether more stops may wait. Nothing, once no process is left.
    fn attend(&mut self) -> io::Result<Option<bool>> {
        for _ in 0..MOST_STOPS_IN_A_ROW {
            match sys::ptrace::next_stop() {
                Ok(Some((thread, stop))) => self.threads.attend(thread, stop),
                Ok(None) => return Ok(Some(false)),
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Ok(Some(true))
    }

    /// Says whether the supervisor, the gateway and the command have spoken, and whether a call waits for an answer.
    fn wait(&self, supervisor: &Supervisor, patience: Option<Duration>) -> [bool; 4] {
        let (news, listener) = (self.news.as_ref().map(AsFd::as_fd), self.listener.as_ref().map(AsFd::as_fd));
        let sources = [Some(supervisor.as_fd()), Some(self.threads.gateway.as_fd()), news, listener, None];
        let mut events = sources.map(|it| PollFd::from_borrowed_fd(it.unwrap_or(self.children.as_fd()), PollFlags::IN));
        // Whatever ends the wait, the caller looks at everything again.
        _ = poll(&mut events, patience.and_then(|patience| Timespec::try_from(patience).ok()).as_ref());
        let [order, answer, has_news, call, children] = events.map(|event| event.revents());
        if !children.is_empty() {
            _ = rustix::io::read(&self.children, &mut [0; 1024]);
        }
        let has_call = listener.is_some() && call.contains(PollFlags::IN);
        [!order.is_empty(), !answer.is_empty(), news.is_some() && !has_news.is_empty(), has_call]
    }

    fn hear_command(&mut self, supervisor: &Supervisor) -> Result<(), Failure> {
        match self.news.as_ref().map(Channel::receive) {
            Some(Ok(News::MayBeTraced)) => {
                self.threads.seize_command().map_err(|error| {
                    let needs = "ptrace of its own children: `kernel.yama.ptrace_scope` below 2, and no debugger";
                    Failure::new(
                        Cause::Other,
                        format!("cannot trace the command ({error}); the landlock backend needs {needs}"),
                    )
                })?;
                self.tell_command()
            }
            Some(Ok(News::Confined { listener })) => {
                self.listener = listener.map(|listener| Listener::new(listener.0));
                supervisor.send(&FromBroker::Ready).step("answer the supervisor")
            }
            Some(Ok(News::Failed(failure))) => Err(failure),
            // The socket closes when the program starts.
            _ => {
                self.news = None;
                Ok(())
            }
        }
    }

    fn tell_command(&self) -> Result<(), Failure> {
        self.news.as_ref().ok_or_else(Failure::out_of_turn)?.send(&()).step("start the command")
    }

    /// A thread that is being made is killed when it first stops.
    fn kill_all(&mut self) {
        self.threads.end_all();
        while let Ok(Some(is_busy)) = self.attend() {
            let patience = Timespec::try_from(if is_busy { Duration::ZERO } else { WHILE_KILLING }).ok();
            _ = poll(&mut [PollFd::new(&self.children, PollFlags::IN)], patience.as_ref());
            _ = rustix::io::read(&self.children, &mut [0; 1024]);
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill_all();
    }
}
