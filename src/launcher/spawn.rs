//! Starts the scripts and the tests' command, each as the leader of a session.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use protocol::{Cause, Channel, Failure, Step, Streams};
use rustix::process::Pid;
use sys::process::Fork;

use super::Environment;
use super::script::Mark;
use crate::sandbox::inner;

/// An image may lack the first.
const SHELLS: [&[&str]; 2] = [&["bash", "--noprofile", "--norc", "-eo", "pipefail"], &["sh", "-e"]];

pub fn script(path: &Path, environment: &Environment, mark: Mark) -> Result<Pid, Failure> {
    spawn(|| {
        mark.put_on().step("mark the app's processes")?;
        File::open("/dev/null").and_then(|null| Ok(rustix::stdio::dup2_stdin(null)?)).step("open /dev/null")?;
        for shell in SHELLS {
            let command: Vec<OsString> = shell.iter().map(Into::into).chain([path.into()]).collect();
            let failure = jail::execute(&command, environment);
            if failure.cause != Cause::CommandNotFound {
                return Err(Failure::new(Cause::Other, format!("--start: {failure}")));
            }
        }
        Err(Failure::new(Cause::Other, "--start needs bash or sh, and the sandbox's PATH has neither"))
    })
}

pub fn tests(command: &[OsString], environment: &Environment, streams: &Streams) -> Result<Pid, Failure> {
    spawn(|| {
        inner::make_blocking(streams).step("connect the command's streams")?;
        jail::connect_streams(streams)?;
        Err(jail::execute(command, environment))
    })
}

fn spawn(execute: impl FnOnce() -> Result<Infallible, Failure>) -> Result<Pid, Failure> {
    let (news, reporter) = Channel::<(), Failure>::pair().step("create a socket")?;
    match sys::process::fork().step("start a process in the sandbox")? {
        Fork::Parent(pid) => {
            drop(reporter);
            // The socket closes when the program starts.
            news.receive().map_or(Ok(pid), Err)
        }
        Fork::Child => {
            let Err(failure) = nix::unistd::setsid()
                .step("start a new session")
                .and_then(|_| sys::process::restore_default_signals().step("reset signals"))
                .and_then(|()| execute());
            _ = reporter.send(&failure);
            sys::process::exit(failure.exit_code().into())
        }
    }
}
