//! The last stage: the process that becomes the user's command.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{execve, setsid};
use protocol::{Cause, Channel, Failure, INHERITED_LIMITS, Plan, Route, Step, Streams};
use rustix::fs::Mode;
use rustix::process::{self, Pid, Resource, Rlimit};
use rustix::thread::{self, CpuSet};
use sys::privilege::install_seccomp;
use sys::process::Fork;

use crate::cgroups::Cgroups;
use crate::init::Context;
use crate::reaper::Reaper;
use crate::seccomp;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The command's process, which has run nothing of the user's yet.
pub struct Waiting {
    pid: Pid,
    /// Closes when the command starts, and otherwise says why it did not.
    channel: Channel<(), Failure>,
    signals: SignalFd,
}

impl Waiting {
    pub fn start(self) -> Result<Reaper, Failure> {
        // If the process has failed already, its message is waiting.
        _ = self.channel.send(&());
        self.channel.receive().map_or(Ok(Reaper::new(self.pid, self.signals)), Err)
    }
}

/// gVisor does not shield its pid 1 from signals, so all that can be are caught.
pub fn catch_signals() -> Result<SignalFd, Failure> {
    let (all, flags) = (SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
    all.thread_set_mask().and_then(|()| SignalFd::with_flags(&all, flags)).step("watch for children")
}

pub fn spawn(context: &Context<'_>, cgroups: &Cgroups) -> Result<Waiting, Failure> {
    let signals = catch_signals()?;
    let (channel, parent) = Channel::pair().step("create a socket")?;
    match cgroups.fork().step("start the command's process")? {
        Fork::Parent(pid) => Ok(Waiting { pid, channel, signals }),
        Fork::Child => {
            drop(channel);
            let Err(failure) = confine_and_execute(context, cgroups, &parent);
            _ = parent.send(&failure);
            sys::process::exit(failure.exit_code().into())
        }
    }
}

/// The order of these steps is the security argument.
fn confine_and_execute(
    context: &Context<'_>,
    cgroups: &Cgroups,
    parent: &Channel<Failure, ()>,
) -> Result<Infallible, Failure> {
    let plan = context.plan;
    cgroups.join_v1().step("enter the capped cgroup")?;
    setsid().step("start a new session")?;
    connect_streams(&context.streams)?;
    sys::process::restore_default_signals().step("reset signals")?;
    inherit_from_caller(plan);
    apply_caps(context, cgroups)?;
    context.drop_privileges().step("drop privilege")?;
    // Now, and not on exec: the kernel finds a program and its interpreter first, and could do so through a folder's.
    sys::process::close_extra_descriptors_but(parent.as_fd()).step("close inherited descriptors")?;
    let pins_cpus = plan.caps.cpus.is_some() && cgroups.groups.cpus.is_none();
    install_seccomp(&seccomp::filter(pins_cpus, plan.caps.largest_allocation)).step("install the seccomp filter")?;
    parent.receive().step("wait until the first process is protected")?;
    // The kernel audit is surely attached by now, and learns the command's folder from this call.
    process::chdir(&plan.cwd).step(format_args!("enter {} in the sandbox", plan.cwd.display()))?;
    Err(execute(&plan.command, &plan.environment))
}

/// For the leader of a new session.
pub fn connect_streams(Streams { stdin, stdout, stderr }: &Streams) -> Result<(), Failure> {
    let null = || std::fs::File::open("/dev/null").map(Into::into);
    let stdin = &stdin.as_ref().map_or_else(null, |given| given.0.try_clone()).step("open the command's input")?;
    rustix::stdio::dup2_stdin(stdin)
        .and_then(|()| rustix::stdio::dup2_stdout(stdout))
        .and_then(|()| rustix::stdio::dup2_stderr(stderr))
        .step("connect the command's streams")?;
    // It is then one that the supervisor made for the tests alone.
    if rustix::termios::isatty(stdin) {
        process::ioctl_tiocsctty(stdin).step("take the tests' terminal")?;
    }
    Ok(())
}

pub fn inherit_from_caller(plan: &Plan) {
    process::umask(Mode::from_raw_mode(plan.caller.umask));
    for (resource, &(current, maximum)) in INHERITED_LIMITS.into_iter().zip(&plan.caller.limits) {
        // sudo may have lowered a hard limit that even root cannot raise here. The lower one then stays.
        _ = process::setrlimit(resource, Rlimit { current, maximum });
    }
}

fn apply_caps(context: &Context<'_>, cgroups: &Cgroups) -> Result<(), Failure> {
    let caps = &context.plan.caps;
    if cgroups.groups.processes.is_none() {
        // The kernel counts by user namespace and exempts root. The supervisor's count names the cap, and the slack
        // keeps that count above it even when the shells that could not fork have died.
        if context.is_on_other_kernel || (context.route != Route::Root && context.plan.caller.uid != 0) {
            let with_slack = caps.processes.value.saturating_add(caps.processes.value / 8 + 32);
            lower(Resource::Nproc, with_slack).step("cap the number of processes")?;
        } else if caps.processes.required {
            let text = "cannot enforce the cap on processes: as root it needs a cgroup with the pids controller";
            return Err(Failure::new(Cause::Other, text));
        }
    }
    caps.cpus.map(pin).transpose().step("cap the number of CPUs")?;
    // Should the machine run out of memory, the tests go first. This is a preference, and no control.
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    Ok(())
}

fn lower(resource: Resource, to: u64) -> rustix::io::Result<()> {
    let Rlimit { current, maximum } = process::getrlimit(resource);
    let lowered = |limit: Option<u64>| Some(limit.map_or(to, |limit| limit.min(to)));
    process::setrlimit(resource, Rlimit { current: lowered(current), maximum: lowered(maximum) })
}

/// Runners size their worker pools by the affinity. Counting from the current CPU spreads parallel runs.
pub fn pin(cpus: f64) -> rustix::io::Result<()> {
    let (allowed, first, mut chosen) = (thread::sched_getaffinity(None)?, thread::sched_getcpu(), CpuSet::new());
    let all = (0..CpuSet::MAX_CPU).map(|offset| (first + offset) % CpuSet::MAX_CPU);
    all.filter(|cpu| allowed.is_set(*cpu)).take(cpus.ceil() as usize).for_each(|cpu| chosen.set(cpu));
    thread::sched_setaffinity(None, &chosen)
}

/// Searches the tests' own `PATH`, as a shell would.
pub fn execute(command: &[OsString], variables: &[(OsString, OsString)]) -> Failure {
    let c_string = |bytes: &[u8]| CString::new(bytes).unwrap_or_default();
    let arguments: Vec<_> = command.iter().map(|word| c_string(word.as_bytes())).collect();
    let environment: Vec<_> =
        variables.iter().map(|(name, value)| c_string(&[name.as_bytes(), b"=", value.as_bytes()].concat())).collect();
    let program = Path::new(command.first().map_or(OsStr::new(""), |word| word));
    let search = variables.iter().find(|(name, _)| name == "PATH");
    let candidates: Vec<PathBuf> = match program.as_os_str().as_bytes().contains(&b'/') {
        true => vec![program.into()],
        false => std::env::split_paths(search.map_or(OsStr::new(DEFAULT_PATH), |(_, value)| value))
            .map(|folder| folder.join(program))
            .collect(),
    };
    let execute = |program: &CStr, arguments: &[CString], environment: &[CString]| {
        let Err(error) = execve(program, arguments, environment);
        io::Error::from(error)
    };
    let mut refusal = None;
    for candidate in candidates {
        let path = c_string(candidate.as_os_str().as_bytes());
        let mut error = execute(&path, &arguments, &environment);
        if error.raw_os_error() == Some(libc::ENOEXEC) {
            let script = [&[c"sh".into(), path], arguments.get(1..).unwrap_or_default()].concat();
            error = execute(c"/bin/sh", &script, &environment);
        }
        if candidate.exists() {
            refusal.get_or_insert(error);
        }
    }
    let program = program.display();
    match refusal {
        None => {
            let hint = if program.to_string().contains(' ') { "; a shell line needs `bash -c` before it" } else { "" };
            Failure::new(Cause::CommandNotFound, format!("{program}: command not found in the sandbox{hint}"))
        }
        Some(error) if error.kind() == io::ErrorKind::NotFound => Failure::new(
            Cause::CommandNotRunnable,
            format!("cannot run {program}: its interpreter is not in the sandbox; --allow-read can show it"),
        ),
        Some(error) => Failure::new(Cause::CommandNotRunnable, format!("cannot run {program}: {error}")),
    }
}
