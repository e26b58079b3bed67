//! The app under test, seen from the supervisor: it tells [the launcher](crate::launcher) what to start and when.

mod endpoint;
mod log;
mod readiness;

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use protocol::{Cause, Channel, Failure, Plan, Step};
use sys::sockets;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

use super::decoys::OutputSearch;
use super::output::Heard;
use super::prepare::Prepared;
use super::supervise::{Context, Finished};
use crate::launcher::{self, FromLauncher, ToLauncher};
use crate::report::shorten;
use crate::sandbox::backend::Ends;
use crate::trace::OrTrace;
pub use endpoint::Endpoint;
use log::Log;
pub use readiness::Readiness;

/// From SIGTERM to SIGKILL, in which the app may write its coverage.
const GRACE: Duration = Duration::from_secs(5);
const GRACE_WITHOUT_TESTS: Duration = Duration::from_secs(1);
/// With nothing to wait for, a script that fails on the spot still keeps the tests from starting.
const FIRST_MOMENT: Duration = Duration::from_millis(80);
const LONGEST_SCRIPT_SHOWN: usize = 80;

/// What the options ask for.
pub struct App {
    pub scripts: Vec<String>,
    pub wait_for: Vec<Endpoint>,
    pub wait_timeout: Duration,
}

impl App {
    pub fn is_wanted(&self) -> bool {
        !self.scripts.is_empty() || !self.wait_for.is_empty()
    }

    /// The scripts, as files in the sandbox, since any user can read arguments.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, String)> {
        let path = |index: usize| format!("/.contain-tests/start-{}", index + 1).into();
        let clean = |text: &str| text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        self.scripts.iter().enumerate().map(move |(index, text)| (path(index), clean(text)))
    }
}

/// What the backend gets in place of the tests' command and streams.
pub struct Launch {
    pub plan: Plan,
    socket: OwnedFd,
    log: PipeWriter,
}

impl Launch {
    pub fn streams(&self) -> Ends<'_> {
        Ends { stdin: Some(self.socket.as_fd()), stdout: self.log.as_fd(), stderr: self.log.as_fd() }
    }
}

pub struct Session<'a> {
    context: &'a Context<'a>,
    plan: &'a Plan,
    launcher: Channel<ToLauncher, FromLauncher>,
    readable: AsyncFd<OwnedFd>,
    log: oneshot::Receiver<Log>,
    scripts_ended: usize,
    has_run_tests: bool,
    /// Why the tests did not start.
    failure: Option<Failure>,
    /// How the app ended under the tests.
    death: Option<String>,
}

impl<'a> Session<'a> {
    pub fn new(context: &'a Context<'a>, prepared: &'a Prepared, log: Option<File>) -> Result<(Self, Launch), Failure> {
        let mut plan = prepared.plan.clone();
        plan.command = prepared.backend.show_this_program(&mut plan.mounts)?;
        plan.command.push(launcher::ARGUMENT.into());
        // The tests' variables, such as `LD_PRELOAD`, are not meant for the launcher.
        plan.environment.clear();
        let (launcher, its_end) = Channel::pair().step("create a socket")?;
        let readable = launcher.as_fd().try_clone_to_owned().and_then(sockets::watch).step("watch the app")?;
        let (exit, entrance) = io::pipe().step("create the app's pipe")?;
        let search = prepared.decoys.as_ref().map(|it| OutputSearch::within("app.log".into(), it, context.recorder));
        let log = log
            .map_or_else(|| File::create("/dev/null"), Ok)
            .and_then(|file| Log::follow(exit, file, prepared.budget.output, context.redactor.clone(), search))
            .step("follow the app's output")?;
        let (scripts_ended, has_run_tests, failure, death) = Default::default();
        let session = Self {
            context,
            plan: &prepared.plan,
            launcher,
            readable,
            log,
            scripts_ended,
            has_run_tests,
            failure,
            death,
        };
        Ok((session, Launch { plan, socket: its_end.into(), log: entrance }))
    }

    /// Starts the app, and returns whether it became ready.
    pub async fn start(&mut self, readiness: &Readiness<'_>) -> bool {
        let app = self.context.app;
        let (scripts, environment) = (app.files().map(|(path, _)| path).collect(), self.plan.environment.clone());
        self.tell(&ToLauncher::StartApp { scripts, environment });
        let is_awaited = app.wait_for.iter().any(|endpoint| readiness.is_the_apps(endpoint));
        let ready = async {
            if app.wait_for.is_empty() {
                tokio::time::sleep(FIRST_MOMENT).await;
            }
            readiness.wait().await
        };
        self.failure = match self.next().await {
            FromLauncher::Failed(failure) => Some(failure),
            _ => {
                let outcome = tokio::select! {
                    biased;
                    death = self.until_it_dies(is_awaited) => Err(death),
                    ready = ready => ready,
                };
                outcome.err().map(|why| Failure::new(Cause::Other, format!("the tests did not start, since {why}.")))
            }
        };
        self.failure.is_none()
    }

    /// A script that only prepares something may end, as long as another is left to answer.
    async fn until_it_dies(&mut self, is_awaited: bool) -> String {
        loop {
            if let FromLauncher::ScriptEnded { index, status } = self.next().await {
                self.scripts_ended += 1;
                if status != 0 || (is_awaited && self.scripts_ended == self.context.app.scripts.len()) {
                    return format!("{} before it was ready", self.describe(index, status));
                }
            }
        }
    }

    pub fn run_tests(&mut self, streams: Ends<'_>) -> Result<(), Failure> {
        self.tell(&ToLauncher::RunTests { command: self.plan.command.clone(), streams: streams.copy()? });
        self.has_run_tests = true;
        Ok(())
    }

    /// Notes what becomes of the app meanwhile, unless the run `is_stopping`, which ends the app too. It may be dropped
    /// and called again.
    pub async fn until_the_tests_end(&mut self, is_stopping: bool) {
        loop {
            match self.next().await {
                FromLauncher::ScriptEnded { index, status } if !is_stopping && self.death.is_none() => {
                    self.death = Some(self.describe(index, status));
                }
                FromLauncher::Failed(failure) => return self.failure = Some(failure),
                FromLauncher::TestsEnded => return,
                _ => {}
            }
        }
    }

    /// A reloader, or a script's other processes, may outlive the server.
    pub async fn look_for_a_dead_server(&mut self, readiness: &Readiness<'_>) {
        if self.death.is_none() && self.failure.is_none() {
            self.death =
                readiness.first_closed().await.map(|endpoint| format!("the app stopped listening at {endpoint}"));
        }
    }

    pub fn stop(&self, has_had_sigterm: bool) {
        let grace = if self.has_run_tests { GRACE } else { GRACE_WITHOUT_TESTS };
        self.tell(&ToLauncher::StopApp { has_had_sigterm, grace });
    }

    /// Call this when the sandbox has ended.
    pub async fn finish(mut self, finished: &mut Finished) {
        let log = (&mut self.log).await.or_trace("finish the app's log");
        let failed_write = log.as_ref().and_then(|log| log.error.as_ref());
        finished.warnings.extend(failed_write.map(|error| format!("app.log is incomplete: {error}.")));
        let was_stopped = finished.cancelled_by.is_some() || !finished.limits.is_empty();
        if self.has_run_tests {
            self.hear_the_rest(was_stopped || finished.trouble.is_some(), &mut finished.warnings);
        }
        finished.has_run_tests = self.has_run_tests && self.failure.is_none();
        if self.has_run_tests {
            finished.trouble = finished.trouble.take().or(self.failure);
        } else if was_stopped {
            finished.warnings.push("The run ended while it waited for the app, so the tests did not start.".into());
        } else {
            let lost = || Failure::new(Cause::Other, "the tests did not start, since the app's launcher has died.");
            let mut failure = self.failure.unwrap_or_else(lost);
            if let Some(log) = log.filter(|log| !self.context.app.scripts.is_empty() || !log.tail.is_empty()) {
                failure.text += &format!("\n{}", log.excerpt(self.context.redactor));
                // The advice on removed variables and hidden files holds for the app too.
                finished.streams.push(Heard { tail: log.tail, ..Heard::default() });
            }
            finished.trouble.get_or_insert(failure);
        }
    }

    fn hear_the_rest(&mut self, was_stopped: bool, warnings: &mut Vec<String>) {
        while self.launcher.poll(Some(Duration::ZERO))
            && let Ok(message) = self.launcher.receive()
        {
            match message {
                // It came before the order to stop, so the last test may have caused it.
                FromLauncher::ScriptEnded { index, status } if !was_stopped && self.death.is_none() => {
                    self.death = Some(self.describe(index, status));
                }
                FromLauncher::AppKilled => warnings.push(format!(
                    "The app did not end within {} s of SIGTERM, and was killed. What it writes last may be missing.",
                    GRACE.as_secs()
                )),
                _ => {}
            }
        }
        warnings.extend(self.death.take().map(|it| format!("While the tests ran, {it}. Its output is in app.log.")));
    }

    fn describe(&self, index: usize, status: u8) -> String {
        let scripts = &self.context.app.scripts;
        let line = scripts.get(index).filter(|_| scripts.len() > 1).and_then(|script| script.trim().lines().next());
        let which =
            line.map(|line| format!(" (`{}`)", shorten(&self.context.redactor.text(line), LONGEST_SCRIPT_SHOWN)));
        let how = if status == 0 { String::new() } else { format!(" with status {status}") };
        format!("the app{} ended{how}", which.unwrap_or_default())
    }

    /// If the launcher has gone, the sandbox's end says why.
    fn tell(&self, order: &ToLauncher) {
        self.launcher.send(order).or_trace("reach the app's launcher");
    }

    /// Never returns once the launcher has gone, since the sandbox ends then.
    async fn next(&self) -> FromLauncher {
        while let Some(mut ready) = self.readable.readable().await.or_trace("watch the app's launcher") {
            if !self.launcher.poll(Some(Duration::ZERO)) {
                ready.clear_ready();
            } else if let Some(message) = self.launcher.receive().or_trace("hear from the app's launcher") {
                return message;
            } else {
                break;
            }
        }
        std::future::pending().await
    }
}
