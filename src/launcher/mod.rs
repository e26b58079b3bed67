//! The sandbox's command when there is an app: it starts the app, then the tests, and stops the app after them.
//!
//! It is as confined as they are, and a backend need not know of it. Its standard input is a socket to the supervisor,
//! and its output is the app's log. It exits with the tests' status.

mod script;
mod spawn;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use protocol::{Channel, Failure, Step, Streams};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use script::Script;

/// Its only argument.
pub const ARGUMENT: &str = "__launcher";
/// Set for the start scripts alone, so that the hooks can tell the app from the tests.
const APP_VARIABLE: &str = "CONTAIN_TESTS_APP";
const NO_TESTS_RAN: u8 = 125;
/// Nothing announces the end of a process that is not our child.
const WHILE_WATCHING: Duration = Duration::from_millis(40);
const WHILE_STOPPING: Duration = Duration::from_millis(5);

type Environment = Vec<(OsString, OsString)>;

#[derive(Serialize, Deserialize)]
pub enum ToLauncher {
    StartApp {
        scripts: Vec<PathBuf>,
        environment: Environment,
    },
    RunTests {
        command: Vec<OsString>,
        streams: Streams,
    },
    /// Kills what remains after `grace`.
    StopApp {
        has_had_sigterm: bool,
        grace: Duration,
    },
}

#[derive(Serialize, Deserialize)]
pub enum FromLauncher {
    AppStarted,
    /// A script has failed, or nothing that it started is left.
    ScriptEnded {
        index: usize,
        status: u8,
    },
    /// A script or the tests' command could not be executed.
    Failed(Failure),
    TestsEnded,
    AppKilled,
}

struct Launcher {
    supervisor: Channel<FromLauncher, ToLauncher>,
    /// Readable when a child has died.
    signals: SignalFd,
    environment: Environment,
    scripts: Vec<Script>,
    tests: Option<Pid>,
    status: Option<u8>,
}

pub fn main() -> ExitCode {
    Launcher::new().and_then(Launcher::serve).map_or_else(
        |error| {
            eprintln!("contain-tests: the app's launcher failed: {error}");
            NO_TESTS_RAN.into()
        },
        ExitCode::from,
    )
}

impl Launcher {
    fn new() -> io::Result<Self> {
        // So that neither the app nor the tests can trace it, or take its socket.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        // A signal that ends the run reaches every process by itself, so none is passed on.
        SigSet::all().thread_set_mask()?;
        let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let supervisor = Channel::from(sys::process::take_inherited(0)?);
        Ok(Self { supervisor, signals, environment: Vec::new(), scripts: Vec::new(), tests: None, status: None })
    }

    fn serve(mut self) -> io::Result<u8> {
        loop {
            self.reap()?;
            for (index, script) in self.scripts.iter_mut().enumerate() {
                if let Some(status) = script.take_ending() {
                    self.supervisor.send(&FromLauncher::ScriptEnded { index, status })?;
                }
            }
            let patience = self.scripts.iter().any(Script::is_in_background).then_some(WHILE_WATCHING);
            if !self.wait_for_an_order(patience) {
                continue;
            }
            let done = match self.supervisor.receive()? {
                ToLauncher::StartApp { scripts, environment } => self.start_app(&scripts, environment),
                ToLauncher::RunTests { command, streams } => {
                    // The tests' orphans go to the first process, as they do with no app.
                    adopt_orphans(false);
                    spawn::tests(&command, &self.environment, &streams).map(|pid| self.tests = Some(pid))
                }
                ToLauncher::StopApp { has_had_sigterm, grace } => {
                    self.stop_app(has_had_sigterm, grace)?;
                    return Ok(self.status.unwrap_or(NO_TESTS_RAN));
                }
            };
            done.or_else(|failure| self.supervisor.send(&FromLauncher::Failed(failure)))?;
        }
    }

    fn start_app(&mut self, scripts: &[PathBuf], environment: Environment) -> Result<(), Failure> {
        self.environment = environment.into_iter().filter(|(name, _)| name != APP_VARIABLE).collect();
        let environment = [&self.environment[..], &[(APP_VARIABLE.into(), "1".into())]].concat();
        adopt_orphans(true);
        for (path, mark) in scripts.iter().zip(script::marks()) {
            self.scripts.push(Script::new(spawn::script(path, &environment, mark)?, mark));
        }
        self.supervisor.send(&FromLauncher::AppStarted).step("answer the supervisor")
    }

    fn stop_app(&mut self, has_had_sigterm: bool, grace: Duration) -> io::Result<()> {
        // A second SIGTERM would cut short what the first began.
        let signals = [Signal::TERM, Signal::CONT].into_iter().skip(has_had_sigterm.into());
        signals.for_each(|signal| self.scripts.iter().for_each(|script| script.signal(signal)));
        let (deadline, mut was_killed) = (Instant::now() + grace, false);
        loop {
            self.reap()?;
            self.scripts.retain_mut(Script::is_alive);
            if self.scripts.is_empty() {
                return if was_killed { self.supervisor.send(&FromLauncher::AppKilled) } else { Ok(()) };
            }
            if Instant::now() >= deadline {
                was_killed = true;
                self.scripts.iter().for_each(|script| script.signal(Signal::KILL));
            }
            std::thread::sleep(WHILE_STOPPING);
        }
    }

    fn reap(&mut self) -> io::Result<()> {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let status = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            let status = status.unwrap_or_default() as u8;
            if self.tests.take_if(|tests| *tests == pid).is_some() {
                self.status = Some(status);
                self.supervisor.send(&FromLauncher::TestsEnded)?;
            }
            self.scripts.iter_mut().for_each(|script| script.hear_of_death(pid, status));
        }
        Ok(())
    }

    /// Also returns, with false, when a child has died or the time is up.
    fn wait_for_an_order(&self, patience: Option<Duration>) -> bool {
        let mut events = [PollFd::new(&self.supervisor, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
        // Whatever ends the wait, the caller looks at everything again.
        _ = poll(&mut events, patience.and_then(|patience| Timespec::try_from(patience).ok()).as_ref());
        _ = rustix::io::read(&self.signals, &mut [0; 1024]);
        !events[0].revents().is_empty()
    }
}

/// Adopting a server that was put in the background gives us its exit status. Older releases of gVisor refuse, and
/// then only its end is known.
fn adopt_orphans(is_on: bool) {
    _ = process::set_child_subreaper(is_on.then(process::getpid));
}
