//! Publishes a run that the step's `timeout-minutes` ends.
//!
//! The runner gives all the steps of a composite action one deadline, and interrupts a later step as it starts, even
//! with `always()`. So a process that has the token is started before the tests, and posts if the publish step cannot.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{DumpableBehavior, Signal, kill_process, set_dumpable_behavior};

use super::context::variable;
use crate::trace::{IfPresent, OrTrace};

const RUN_STEP: u8 = b'r';
/// How long the standby waits for the run step, and after it for the publish step.
const FOR_RUN_STEP: Duration = Duration::from_secs(60);
const FOR_PUBLISH_STEP: Duration = Duration::from_secs(5);
/// The runner kills an interrupted step after this long.
const INTERRUPTED_STEP: Duration = Duration::from_secs(10);

/// The action's private folder for this use.
fn folder() -> Option<PathBuf> {
    variable("CONTAIN_TESTS_FOLDER").map(PathBuf::from)
}

/// Goes through a descriptor, since the folder's path may be too long for a socket's address.
fn with_address<T>(act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder().ok_or(io::ErrorKind::NotFound)?)?;
    act(format!("/proc/self/fd/{}/standby", folder.as_raw_fd()))
}

/// Starts this program with `arguments`, to outlive the step. The runner ends it with the job.
pub fn start(arguments: &[OsString]) -> io::Result<()> {
    let listener = OwnedFd::from(with_address(UnixListener::bind)?);
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).env_remove("GITHUB_OUTPUT").env_remove("GITHUB_STEP_SUMMARY").process_group(0);
    command.stdin(listener).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}

/// The standby's turn to publish. The run step lasts, and so keeps the job alive, until this is dropped.
pub struct Turn {
    pub run_failed: bool,
    _run_step: Option<UnixStream>,
}

/// In the standby. `None` once the publish step has taken over.
pub fn wait_for_turn() -> Option<Turn> {
    // It holds the token while the tests run.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).or_trace("protect the token")?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned().or_trace("take over the socket")?);
    let accept = |patience| {
        socket2::SockRef::from(&listener).set_read_timeout(Some(patience))?;
        let (step, _) = listener.accept()?;
        step.set_read_timeout(None).map(|()| step)
    };
    let next_byte = |mut step: &UnixStream| {
        let mut byte = [0];
        step.read_exact(&mut byte).or_trace("hear from the run step").map(|()| byte[0])
    };
    let Some(step) = accept(FOR_RUN_STEP).or_trace("wait for the run step") else {
        return Some(Turn { run_failed: true, _run_step: None });
    };
    next_byte(&step).filter(|byte| *byte == RUN_STEP)?;
    interrupt_if_abandoned(&step, &listener).or_trace("watch the run step");
    match next_byte(&step) {
        Some(_) if accept(FOR_PUBLISH_STEP).is_ok() => None,
        status => Some(Turn { run_failed: status != Some(0), _run_step: Some(step) }),
    }
}

/// The runner's signals do not get into a job's container. So the publish step may start while the tests still run.
fn interrupt_if_abandoned(step: &UnixStream, listener: &UnixListener) -> io::Result<()> {
    let mut events = [PollFd::new(step, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut events, None))?;
    if events[0].revents().is_empty() {
        kill_process(socket_peercred(step)?.pid, Signal::INT)?;
    }
    Ok(())
}

/// The run step's line to the standby. If it closes with no status, the standby publishes at once.
pub struct Line(UnixStream);

impl Line {
    pub fn open() -> Option<Self> {
        let mut stream = with_address(UnixStream::connect).if_present("reach the standby")?;
        stream.write_all(&[RUN_STEP]).or_trace("greet the standby").map(|()| Self(stream))
    }

    pub fn ended(mut self, status: u8) {
        self.0.write_all(&[status]).or_trace("tell the standby the status");
    }

    pub fn interrupted(self) {
        self.0.set_read_timeout(Some(INTERRUPTED_STEP)).or_trace("limit the wait for the standby");
        wait_for_standby(self.0);
    }
}

fn wait_for_standby(mut stream: UnixStream) {
    stream.shutdown(Shutdown::Write).or_trace("hang up on the standby");
    stream.read(&mut [0]).or_trace("wait for the standby");
}

/// In the publish step: ends the standby, and tells whether that has posted the check.
pub fn take_over() -> bool {
    with_address(UnixStream::connect).map(wait_for_standby).if_present("reach the standby");
    folder().is_some_and(|folder| receipt(&folder).exists())
}

pub fn note_posted() {
    if let Some(folder) = folder() {
        File::create(receipt(&folder)).or_trace("note that the check is posted");
    }
}

fn receipt(folder: &Path) -> PathBuf {
    folder.join("posted")
}
