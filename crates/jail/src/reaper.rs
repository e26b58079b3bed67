//! A pid 1's wait for the command: it collects the dead, passes signals on, and kills what is left.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::time::TimeValLike;
use protocol::{Ending, Failure, Step, ToInit};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions};
use sys::read_small;

use crate::init::Supervisor;

/// How long helpers get to notice that the command has ended, before they count as left over.
pub const SETTLING: Duration = Duration::from_millis(250);
const MOST_PROGRAMS_LISTED: usize = 100;
const CENSUS_INTERVAL: Duration = Duration::from_millis(50);

/// Asked many times a second, where no cgroup can count them, whether the tests have too many threads.
pub type Census<'a> = &'a mut dyn FnMut() -> bool;

pub struct Reaper {
    command: Pid,
    /// Readable when a child has died.
    children: SignalFd,
    status: Option<u8>,
}

impl Reaper {
    pub fn new(command: Pid, children: SignalFd) -> Self {
        Self { command, children, status: None }
    }

    pub fn supervise(mut self, supervisor: &Supervisor, census: Option<Census<'_>>) -> Result<Ending, Failure> {
        self.wait(supervisor, census).and_then(with_usage).step("wait for the command")
    }

    fn wait(&mut self, supervisor: &Supervisor, mut census: Option<Census<'_>>) -> io::Result<Ending> {
        let (mut deadline, mut stopping, mut ending) = (None::<Instant>, false, Ending::default());
        while self.reap() {
            if census.as_mut().is_some_and(|finds_too_many| finds_too_many()) {
                (deadline, stopping, ending.had_too_many_threads) = (Some(Instant::now()), true, true);
            }
            if self.status.is_some() {
                deadline.get_or_insert_with(|| Instant::now() + SETTLING);
            }
            let patience = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if patience == Some(Duration::ZERO) {
                if !stopping {
                    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
                    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
                    ending.left = programs(pids.filter(|pid| *pid != 1));
                }
                self.kill_all();
                break;
            }
            let patience = patience.into_iter().chain(census.as_ref().map(|_| CENSUS_INTERVAL)).min();
            let mut events = [PollFd::new(supervisor, PollFlags::IN), PollFd::new(&self.children, PollFlags::IN)];
            // Whatever ends the wait, the loop looks at everything again.
            _ = poll(&mut events, patience.and_then(|patience| Timespec::try_from(patience).ok()).as_ref());
            self.clear_signals();
            if !events[0].revents().is_empty()
                && let ToInit::Stop { signal, grace } = supervisor.receive()?
            {
                // To every process, since a shell that runs a script passes no signal on.
                signal_namespace(signal);
                let end = Instant::now() + grace;
                (deadline, stopping) = (Some(deadline.map_or(end, |earlier| earlier.min(end))), true);
            }
        }
        Ok(Ending { status: self.status.ok_or(Errno::CHILD)?, ..ending })
    }

    /// Again and again, since under gVisor a process that is being forked can miss the signal.
    fn kill_all(&mut self) {
        let patience = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
        signal_namespace(libc::SIGKILL);
        while self.reap() {
            if poll(&mut [PollFd::new(&self.children, PollFlags::IN)], Some(&patience)) == Ok(0) {
                signal_namespace(libc::SIGKILL);
            }
            self.clear_signals();
        }
    }

    fn clear_signals(&self) {
        _ = rustix::io::read(&self.children, &mut [0; 1024]);
    }

    /// Collects the dead, and says whether any child still lives.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.command => {
                    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    self.status = code.map(|code| code as u8).or(self.status);
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

/// Signals every other process. Refuses anywhere but in pid 1, where that means the own pid namespace alone.
pub fn signal_namespace(signal: i32) {
    if process::getpid().is_init() {
        // It fails if no process is left.
        _ = Signal::try_from(signal).and_then(|signal| kill(nix::unistd::Pid::from_raw(-1), signal));
    }
}

/// Adds the CPU time of all reaped descendants, and the largest resident size among them.
pub fn with_usage(ending: Ending) -> io::Result<Ending> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu_time = Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64);
    Ok(Ending { cpu_time, largest_process: usage.max_rss() as u64 * 1024, ..ending })
}

/// The names of these processes, and how many have each.
pub fn programs(pids: impl Iterator<Item = i32>) -> Vec<(String, u64)> {
    let mut counts = BTreeMap::new();
    for pid in pids {
        if let Ok(name) = read_small(format!("/proc/{pid}/comm")) {
            // Node gives its first thread a name of its own.
            let arguments =
                name.ends_with("MainThread\n").then(|| read_small(format!("/proc/{pid}/cmdline")).ok()).flatten();
            let program = arguments.as_deref().and_then(|words| words.split('\0').next()?.rsplit('/').next());
            let name = program.filter(|program| (1..=64).contains(&program.len())).unwrap_or(name.trim_end());
            let listed = counts.len() < MOST_PROGRAMS_LISTED || counts.contains_key(name);
            *counts.entry(if listed { name } else { "other programs" }.to_owned()).or_default() += 1;
        }
    }
    counts.into_iter().collect()
}
