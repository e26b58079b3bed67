//! Pid 1 of the tests' namespace in a microVM. It does what a runtime's first process does.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use microvm::messages::{Boot, out_of_turn};
use protocol::{Channel, Ending, Fd, FromInit, Step, Streams, ToInit};

const OWN_THREADS: u64 = 2;

pub fn run(boot: Boot, twins: Vec<OwnedFd>, first: &Channel<(), [u64; 2]>, answer: fn(OwnedFd)) -> io::Result<()> {
    let Boot { route, plan, mut groups, .. } = boot;
    let mut twins = twins.into_iter();
    let mut next = || twins.next().ok_or_else(out_of_turn);
    let (monitor, questions) = (Channel::<FromInit, ToInit>::from(next()?), next()?);
    let streams = Streams { stdout: Fd(next()?), stderr: Fd(next()?), stdin: next().ok().map(Fd) };
    microvm::system::enter_view(&plan)?;
    first.send(&())?;
    let ToInit::Start = monitor.receive()? else { return Ok(()) };

    // The runner's cgroup sees none of the tests' threads, and lets the guest's kernel run out of memory first.
    groups.processes = None;
    let (most_threads, mut had_too_many_threads) = (plan.caps.processes.value.saturating_add(OWN_THREADS), false);
    let mut is_over_a_cap = || {
        // The quick count includes the kernel's own.
        had_too_many_threads |= u64::from(rustix::system::sysinfo().procs) > most_threads && threads() > most_threads;
        had_too_many_threads || has_run_out_of_memory()
    };
    let ending = jail::start_in_runtime(route, &plan, groups, streams, true).and_then(|reaper| {
        std::thread::Builder::new().spawn(move || answer(questions)).step("start the observer")?;
        reaper.supervise(&monitor, Some(&mut is_over_a_cap))
    });
    // For what was written through a mapping.
    rustix::fs::sync();
    first.send(&())?;
    let (packets_dropped, ran_out_of_memory) = (first.receive()?, has_run_out_of_memory());
    let ending = ending.map(|ending| Ending { had_too_many_threads, ran_out_of_memory, packets_dropped, ..ending });
    monitor.send(&ending.map_or_else(FromInit::Failed, FromInit::Ended))
}

fn threads() -> u64 {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let processes = entries("/proc".as_ref()).filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit());
    processes.flat_map(|process| entries(&process.path().join("task"))).count() as u64
}

fn has_run_out_of_memory() -> bool {
    sys::read_small("/proc/vmstat").is_ok_and(|text| text.contains("\noom_kill ") && !text.contains("\noom_kill 0\n"))
}
