//! A runtime's first process. It does there what init does in the default backend, and never holds a privilege.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitCode;

use protocol::{Channel, Fd, FromInit, FromInner, OtherKernel, Step, Streams, ToInit, ToInner};
use sys::process::take_inherited;

use super::census::Census;

/// Its first argument. The second is the number of its socket.
pub const ARGUMENT: &str = "__inner";
const OWN_THREADS: u64 = 2;

/// Where the supervisor cannot see the processes, `answer` serves its questions about them on the given socket.
pub fn main(answer: fn(OwnedFd)) -> ExitCode {
    match serve(answer) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("the sandbox's first process failed: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Where two streams are one pipe, gVisor takes the second for a non-blocking one.
pub fn make_blocking(Streams { stdin, stdout, stderr }: &Streams) -> rustix::io::Result<()> {
    stdin.iter().chain([stdout, stderr]).try_for_each(|stream| rustix::io::ioctl_fionbio(stream, false))
}

fn serve(answer: fn(OwnedFd)) -> io::Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("it is not pid 1"));
    }
    let number = std::env::args().nth(2).and_then(|number| number.parse().ok()).ok_or(io::ErrorKind::InvalidInput)?;
    let monitor = Channel::from(take_inherited(number)?);
    monitor.send(&FromInner::Started { kernel: jail::kernel_name() })?;
    let ToInner::Prepare { route, plan, mut groups, streams, other_kernel } = monitor.receive()?;
    make_blocking(&streams)?;
    let open = |path| File::open(path).map(|file| Fd(file.into()));
    monitor.send(&match other_kernel {
        Some(_) => FromInner::ReadyOnOtherKernel,
        None => FromInner::Ready { proc: open("/proc")?, pid_namespace: open("/proc/1/ns/pid")? },
    })?;
    let monitor = Channel::from(OwnedFd::from(monitor));
    let ToInit::Start = monitor.receive()? else { return Ok(()) };

    // The runner's cgroup counts that kernel's own threads, so the tests' are counted here.
    groups.processes.take_if(|_| other_kernel.is_some());
    let ending = jail::start_in_runtime(route, &plan, groups, streams, other_kernel.is_some()).and_then(|reaper| {
        let Some(OtherKernel { questions, tally }) = other_kernel else { return reaper.supervise(&monitor, None) };
        std::thread::Builder::new().spawn(move || answer(questions.0)).step("start the observer")?;
        let mut census = Census::new(plan.caps.processes.value.saturating_add(OWN_THREADS), tally.0.into());
        reaper.supervise(&monitor, Some(&mut || census.finds_too_many_threads()))
    });
    monitor.send(&ending.map_or_else(FromInit::Failed, FromInit::Ended))
}
