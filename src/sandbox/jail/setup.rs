//! The setup stage's process, as the supervisor starts it and waits for it.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use protocol::{Cause, Channel, Failure, FromSetup, Route, Step, ToSetup};

use crate::trace::OrTrace;

/// Never looked up on the `PATH`, which may lead into the checkout.
const SUDO: [&str; 4] = ["/usr/bin/sudo", "/bin/sudo", "/usr/local/bin/sudo", "/run/wrappers/bin/sudo"];

/// Starts this program again on `route`, with one argument and an empty environment.
pub fn this_program(route: Route, argument: &str) -> Result<Command, Failure> {
    let mut command = if route == Route::Sudo {
        let sudo = SUDO.iter().map(Path::new).find(|path| path.exists());
        let mut command = Command::new(sudo.ok_or_else(|| Failure::new(Cause::Privilege, "sudo is not installed"))?);
        command.args(["-n", "--"]).arg(std::env::current_exe().step("find this program's path")?);
        command
    } else {
        let mut command = Command::new("/proc/self/exe");
        command.arg0(std::env::current_exe().unwrap_or_default());
        command
    };
    command.arg(argument).env_clear().current_dir("/");
    // Either way a Ctrl-C reaches it only through us. sudo would also take over a terminal that it found.
    if route == Route::Sudo {
        sys::process::detach_from_terminal(&mut command);
    } else {
        command.process_group(0);
    }
    Ok(command)
}

pub async fn readable(socket: BorrowedFd<'_>) -> Result<(), Failure> {
    let socket = socket.try_clone_to_owned().and_then(sys::sockets::watch).step("watch the sandbox")?;
    socket.readable().await.map(drop).step("watch the sandbox")
}

/// It does nothing until it is told to. Dropping it waits for its end.
pub struct Setup {
    pub route: Route,
    channel: Channel<ToSetup, FromSetup>,
    process: Child,
}

impl Setup {
    pub fn spawn(route: Route) -> Result<Self, Failure> {
        let mut command = this_program(route, jail::ARGUMENT)?;
        let (channel, its_end) = Channel::pair().step("create a socket")?;
        command.stdin(OwnedFd::from(its_end)).stdout(Stdio::null()).stderr(Stdio::piped());
        Ok(Self { route, channel, process: command.spawn().step("start the setup stage")? })
    }

    /// Through sudo, this is sudo's.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// A stage that has gone is no error here: its answer, or the lack of one, says why it went.
    pub fn send(&self, message: &ToSetup) -> Result<(), Failure> {
        match self.channel.send(message) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                let advice = "rename a file or folder whose name is not UTF-8, or --hide a folder full of secrets";
                Err(Failure::new(Cause::Other, format!("cannot plan the sandbox: {error}; {advice}")))
            }
            sent => {
                sent.or_trace("reach the setup stage").unwrap_or_else(|| self.channel.hang_up());
                Ok(())
            }
        }
    }

    pub async fn next(&mut self) -> Result<FromSetup, Failure> {
        loop {
            readable(self.channel.as_fd()).await?;
            match self.channel.receive() {
                Ok(FromSetup::Steps(steps)) => trace(&steps),
                Ok(FromSetup::Failed(failure)) => return Err(failure),
                Ok(message) => return Ok(message),
                // As a rule, sudo has refused.
                Err(_) => {
                    let words = self.last_words().unwrap_or("the setup stage ended without a word".into());
                    return Err(Failure::new(Cause::Privilege, words));
                }
            }
        }
    }

    /// It blocks, for a caller that is being dropped.
    pub fn until_it_needs_ids(&self) -> Result<(), Failure> {
        while !matches!(self.channel.receive().step("hear from the setup stage")?, FromSetup::NeedsIds) {}
        Ok(())
    }

    /// Once it is ready, it says nothing more until its end.
    pub fn has_ended(&self) -> bool {
        self.channel.poll(Some(Duration::ZERO))
    }

    fn last_words(&mut self) -> Option<String> {
        // One that is still alive keeps its standard error open until we hang up.
        self.channel.hang_up();
        let words = io::read_to_string(self.process.stderr.take()?.take(4096)).or_trace("read setup's last words")?;
        Some(words.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|words| !words.is_empty())
    }

    pub fn finish(&mut self) {
        self.channel.hang_up();
        // The stage goes on even if sudo has been killed, so wait for its socket as well.
        while let Ok(message) = self.channel.receive() {
            if let FromSetup::Steps(steps) = message {
                trace(&steps);
            }
        }
        self.process.wait().or_trace("wait for the setup stage");
    }
}

fn trace(steps: &[String]) {
    steps.iter().for_each(|step| tracing::debug!("setup: {step}"));
}

impl Drop for Setup {
    fn drop(&mut self) {
        self.finish();
    }
}
