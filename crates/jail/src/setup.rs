//! The setup stage. It outlives the sandbox, outside its caps, and cleans up when the supervisor's socket closes:
//! that works after SIGKILL too, which sudo cannot pass on.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;

use nix::sys::signal::{
    SigSet,
    Signal::{SIGHUP, SIGINT, SIGTERM},
};
use protocol::{Channel, Failure, Fd, FromSetup, Leftovers, Route, Sidecar, Spec, Step, Streams, ToSetup};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};
use sys::Claim;
use sys::process::{Fork, exit, fork, fork_as_init};

use crate::cgroups::{self, Cgroups, Share};
use crate::log::{self, OrLog};
use crate::tracer::Tracer;
use crate::{init, namespaces, sidecar, sockets};

const WHILE_STARTING: Share = Share { memory: 1 << 30, threads: 1024 };

/// The monitor's word that the runtime is up, with its pid namespace if that is one of this kernel's.
pub type RuntimeIsUp = Option<Fd>;

pub fn main() -> ExitCode {
    let request = supervisor().and_then(|channel| channel.send(&FromSetup::Started).and_then(|()| channel.receive()));
    let served = request.and_then(|request| match request {
        ToSetup::Build { spec, init, streams, sidecar } => run(&spec, init, streams, sidecar),
        ToSetup::CleanUp { leftovers, needs_extra_ids } => {
            if needs_extra_ids {
                namespaces::enter_with_extra_ids().or_log("take the subordinate ids");
            }
            clean_up(&leftovers);
            Ok(())
        }
        ToSetup::IdsMapped => Err(io::ErrorKind::InvalidInput.into()),
    });
    // After a SIGKILL nobody is left to read these.
    _ = tell(FromSetup::Steps(Vec::new()));
    served.inspect_err(|error| eprintln!("the setup stage failed: {error}")).map_or(ExitCode::FAILURE, |()| 0.into())
}

/// The socket is our standard input, since sudo closes all other descriptors. A copy lives for one message only,
/// so that init inherits none.
pub fn supervisor() -> io::Result<Channel<FromSetup, ToSetup>> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub fn tell(message: FromSetup) -> Result<(), Failure> {
    let send = |channel: Channel<_, _>| channel.send(&FromSetup::Steps(log::take())).and(channel.send(&message));
    supervisor().and_then(send).step("answer the supervisor")
}

fn run(spec: &Spec, init: Fd, streams: Streams, sidecar: Option<Box<Sidecar>>) -> io::Result<()> {
    // A signal to all of our processes must end the run in order, through the supervisor.
    SigSet::from_iter([SIGINT, SIGTERM, SIGHUP]).thread_set_mask()?;
    let parent = process::getppid().and_then(|pid| process::pidfd_open(pid, PidfdFlags::empty()).or_log("watch sudo"));
    let (scratch, mut sandbox) = (&spec.plan.scratch.path, Sandbox::default());
    match sandbox.build(spec, init, streams, sidecar) {
        Ok(()) => clean_up(&spec.leftovers()),
        Err(failure) => _ = tell(FromSetup::Failed(failure)).or_log("report a failure"),
    }
    wait_for_the_supervisor(parent.as_ref());
    sandbox.end();
    wait_for_the_supervisor(None);
    sys::remove_tree(scratch).or_log("remove the scratch folder");
    Ok(())
}

/// Returns when the supervisor hangs up, or when `parent` dies: a run whose sudo was killed must not go on to pass.
fn wait_for_the_supervisor(parent: Option<&OwnedFd>) {
    let watched = [rustix::stdio::stdin()].into_iter().chain(parent.map(AsFd::as_fd));
    let mut events: Vec<_> = watched.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)).collect();
    while poll(&mut events, None).is_err() {}
}

/// Removes what the runs that were killed have left.
fn clean_up(Leftovers { uid, scratch, parent_groups }: &Leftovers) {
    cgroups::remove_abandoned(parent_groups);
    for claim in scratch.parent().into_iter().flat_map(|parent| Claim::abandoned(parent, *uid)) {
        sys::remove_tree(&claim.path).or_log(format_args!("remove {}", claim.path.display()));
    }
}

/// What has been made so far, and must be taken down.
#[derive(Default)]
struct Sandbox {
    cgroups: Cgroups,
    inits: Vec<Pid>,
    tracer: Option<Tracer>,
}

impl Sandbox {
    /// Init starts nothing of the user's before the supervisor has heard from both of us.
    fn build(
        &mut self,
        spec: &Spec,
        channel: Fd,
        streams: Streams,
        sidecar: Option<Box<Sidecar>>,
    ) -> Result<(), Failure> {
        let user_namespace = namespaces::enter(spec, spec.runtime.as_ref().or(sidecar.as_ref().map(|it| &it.runtime)))?;
        let share = if spec.runtime.is_some() { WHILE_STARTING } else { Share::default() };
        self.cgroups.apply(&spec.parent_groups, &spec.plan.caps, share)?;
        let mut to_sidecar = None;
        if let Some(sidecar) = sidecar {
            let (ours, view) = Channel::pair().step("create a socket")?;
            let Fork::Parent(pid) = fork_as_init().step("start the sidecar's first process")? else {
                drop((ours, channel, user_namespace));
                let context = init::Context::outside(spec, None, streams);
                sidecar::main(*sidecar, context, std::mem::take(&mut self.cgroups), view);
                exit(0)
            };
            self.inits.push(pid);
            to_sidecar = Some(ours);
        }
        namespaces::renumber_children()?;
        tell(FromSetup::Network(sockets::open().step("open sockets in the sandbox's network")?))?;

        let (monitor, monitors_end) = Channel::pair().step("create a socket")?;
        match fork().step("start the sandbox's first process")? {
            Fork::Parent(pid) => self.inits.push(pid),
            Fork::Child => {
                drop(monitor);
                let cgroups = std::mem::take(&mut self.cgroups);
                init::main(spec, user_namespace, streams, cgroups, &channel.0.into(), monitors_end, to_sidecar);
                exit(0)
            }
        }
        drop((channel, streams, monitors_end, to_sidecar));

        let pid_namespace = match &spec.runtime {
            Some(runtime) => self.await_runtime(&monitor, spec, runtime.has_own_kernel)?,
            None => File::open("/proc/self/ns/pid_for_children").or_log("open the sandbox's pid namespace"),
        };
        // Only an observer: without it the run goes on, and the report says so.
        let observed = pid_namespace.filter(|_| spec.route != Route::Rootless);
        let (tracer, maps) = observed.and_then(|it| Tracer::attach(it).or_log("attach the kernel audit")).unzip();
        self.tracer = tracer;
        tell(FromSetup::Ready { groups: self.cgroups.groups.clone(), tracer: maps })
    }

    /// Waits for the runtime to start, then leaves the tests their caps on top of what it holds.
    fn await_runtime(
        &self,
        monitor: &Channel<(), RuntimeIsUp>,
        spec: &Spec,
        has_own_kernel: bool,
    ) -> Result<Option<File>, Failure> {
        // The monitor tells the supervisor why it failed.
        let Ok(pid_namespace) = monitor.receive() else { return Ok(None) };
        let (caps, mut share) = (&spec.plan.caps, self.cgroups.share_held());
        share.memory = share.memory.min(WHILE_STARTING.memory);
        if has_own_kernel {
            // It takes several threads to run one, so the cap itself is counted inside, and this is a backstop.
            share.threads = WHILE_STARTING.threads.saturating_add(caps.processes.value.saturating_mul(3));
        }
        self.cgroups.limit(caps, share).map(|()| pid_namespace.map(|it| it.0.into()))
    }

    /// When pid 1 has died, the kernel has killed every other process in its namespace.
    fn end(self) {
        for init in self.inits {
            process::kill_process(init, Signal::KILL).or_log("kill the first process");
            rustix::io::retry_on_intr(|| process::waitpid(Some(init), WaitOptions::empty())).or_log("wait for it");
        }
        self.cgroups.remove();
    }
}
