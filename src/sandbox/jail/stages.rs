//! The supervisor's side of the talk with the setup stage and with init.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use protocol::{
    Access, Caller, Cause, Channel, Content, Ending, Failure, Fd, FromInit, FromSetup, Leftovers, Plan, Route, Sidecar,
    Spec, Step, ToInit, ToSetup,
};
use rustix::fs::StatxAttributes;
use sys::{Beneath, Claim};

use super::engine::{Engine, Running};
use super::identities::Subordinate;
use super::setup::{Setup, readable};
use crate::engine::{FromEngine, ToEngine};
use crate::sandbox::backend::{Built, Ends, Inbound, Inside, Request, Sandbox};
use crate::sandbox::changes::Changes;
use crate::sandbox::network::{self, Network};
use crate::trace::OrTrace;

struct Jailed {
    /// Declared before the stages, which wait when they are dropped, so that its mounts are let go first.
    inside: Arc<Inside>,
    firewall: OwnedFd,
    stages: Stages,
    caps_cpus: bool,
    engine: Option<Running>,
    lead_inward: fn(Rc<dyn Inbound>) -> Rc<dyn Inbound>,
}

/// Dropping them kills the sandbox, and waits until nothing of it is left.
struct Stages {
    setup: Setup,
    init: Channel<ToInit, FromInit>,
    scratch: Claim,
    leftovers: Leftovers,
    caller: Caller,
}

pub async fn build(
    spec: Spec,
    runtime: Option<&dyn super::Runtime>,
    extra_ids: Option<&Subordinate>,
    engine: Option<&Engine>,
    request: &Request<'_>,
    had_namespaces: &Cell<bool>,
) -> Result<Built, Failure> {
    let described = engine.map(|engine| engine.describe(spec.route, &spec.plan.caller)).transpose();
    let (sidecar, running) = described.step("create the Docker engine's sockets")?.unzip();
    let (plan, mut stages) = (request.plan, Stages::spawn(spec, request.streams, sidecar).await?);
    if let Some(ids) = extra_ids {
        let FromSetup::NeedsIds = stages.setup.next().await? else { return Err(Failure::out_of_turn()) };
        ids.grant(&plan.caller, stages.setup.pid())?;
        stages.setup.send(&ToSetup::IdsMapped)?;
    }
    let FromSetup::Network(sockets) = stages.setup.next().await? else { return Err(Failure::out_of_turn()) };
    had_namespaces.set(true);
    let Network { wiring, probes, firewall, warning, devices } =
        network::set_up(sockets, request.near_networks).await?;
    stages.tell_init(&ToInit::NetworkReady);
    let FromSetup::Ready { groups, tracer } = stages.setup.next().await? else { return Err(Failure::out_of_turn()) };
    readable(stages.init.as_fd()).await?;
    let FromInit::Ready(view) = stages.hear_init()? else { return Err(Failure::out_of_turn()) };

    let mut workspace = Beneath::from(view.workspace.0);
    let mut inside = Inside {
        inner_mounts: hold_inner_mounts(&mut workspace, plan),
        workspace,
        scratch: view.scratch.0.into(),
        scratch_path: stages.scratch.path.clone(),
        built_at: SystemTime::now(),
        proc: view.proc.0.into(),
        engine_proc: None,
        other_kernel: view.other_kernel,
        brokered: None,
        groups,
        skipped: view.skipped,
        tracer,
    };
    if let Some((engine, running)) = engine.zip(running.as_ref()) {
        inside.engine_proc = Some(engine.start(running, plan, &inside, &devices).await?);
    }
    let lead_inward = runtime.map_or(std::convert::identity as _, |runtime| runtime.lead_inward());
    let warnings = warning.into_iter().chain(runtime.and_then(|runtime| runtime.warning())).collect();
    let jailed = Jailed {
        engine: running,
        inside: inside.into(),
        firewall,
        stages,
        caps_cpus: plan.caps.cpus.is_some(),
        lead_inward,
    };
    Ok(Built { sandbox: Box::new(jailed), wiring, probes, warnings })
}

/// Mounts come apart when the sandbox ends, so each needs a descriptor of its own.
fn hold_inner_mounts(workspace: &mut Beneath, plan: &Plan) -> Vec<PathBuf> {
    let overlays =
        plan.mounts.iter().filter(|it| matches!(it.content, Content::Folder { access: Access::Throwaway, .. }));
    let mut held = Vec::new();
    for place in overlays.filter_map(|mount| mount.path.strip_prefix(&plan.workspace).ok()) {
        // They are optional, and a read-only workspace comes without them.
        if place != Path::new("")
            && workspace.statx(place).is_ok_and(|facts| facts.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
            && let Ok(overlay) = workspace.folder(place)
        {
            workspace.graft(place.into(), overlay);
            held.push(place.into());
        }
    }
    held
}

fn interrupted() -> Failure {
    Failure::new(Cause::Other, "the run was interrupted: one of the sandbox's own processes was killed")
}

impl Stages {
    async fn spawn(mut spec: Spec, streams: Ends<'_>, sidecar: Option<Box<Sidecar>>) -> Result<Self, Failure> {
        let mut setup = Setup::spawn(spec.route)?;
        let FromSetup::Started = setup.next().await? else { return Err(Failure::out_of_turn()) };
        let (init, inits_end) = Channel::pair().step("create a socket")?;
        let parent = &spec.plan.scratch.path;
        let scratch =
            Claim::new(parent, 0o700).step(format_args!("create a scratch folder in {}", parent.display()))?;
        spec.plan.scratch.path.clone_from(&scratch.path);
        let stages = Self { setup, init, scratch, leftovers: spec.leftovers(), caller: spec.plan.caller.clone() };
        let streams = streams.copy()?;
        stages.setup.send(&ToSetup::Build { spec: spec.into(), init: Fd(inits_end.into()), streams, sidecar })?;
        Ok(stages)
    }

    fn clean_up(&self) -> Result<(), Failure> {
        let setup = Setup::spawn(self.setup.route)?;
        // A container's files can be removed only by who holds its ids.
        let ids = (self.setup.route == Route::Rootless).then(|| Subordinate::of(&self.caller)).flatten();
        setup.send(&ToSetup::CleanUp { leftovers: self.leftovers.clone(), needs_extra_ids: ids.is_some() })?;
        let Some(ids) = ids else { return Ok(()) };
        setup.until_it_needs_ids()?;
        ids.grant(&self.caller, setup.pid())?;
        setup.send(&ToSetup::IdsMapped)
    }

    /// If init has gone, its answer or the lack of one says why.
    fn tell_init(&self, message: &ToInit) {
        self.init.send(message).or_trace("reach the sandbox's first process");
    }

    fn hear_init(&self) -> Result<FromInit, Failure> {
        loop {
            match self.init.receive().or_trace("hear from the sandbox's first process").ok_or_else(interrupted)? {
                FromInit::Steps(steps) => steps.iter().for_each(|step| tracing::debug!("init: {step}")),
                FromInit::Failed(failure) => return Err(failure),
                message => return Ok(message),
            }
        }
    }
}

impl Drop for Stages {
    fn drop(&mut self) {
        self.init.hang_up();
        self.setup.finish();
        // Setup removes the scratch folder after the cgroups, so if it is still there, setup was killed or never ran.
        if std::fs::remove_dir(&self.scratch.path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
            self.scratch.folder.unlock().or_trace("release the scratch folder");
            self.clean_up().or_trace("clean up after setup");
            sys::remove_tree(&self.scratch.path).or_trace("remove the scratch folder once more");
        } else if self.setup.route == Route::Rootless
            && self.scratch.path.parent().is_some_and(|it| Claim::abandoned(it, self.caller.uid).next().is_some())
        {
            self.clean_up().or_trace("clean up after a run with containers");
        }
    }
}

impl Sandbox for Jailed {
    fn docker(&self) -> Option<&Channel<ToEngine, FromEngine>> {
        self.engine.as_ref().map(|engine| &engine.channel)
    }

    fn start(&self) -> Result<(), Failure> {
        // Setup may have died, and the kernel audit with it, before init was tied to it.
        if self.stages.setup.has_ended() {
            return Err(interrupted());
        }
        self.stages.init.send(&ToInit::Start).step("start the command")
    }

    fn signal(&self, signal: i32, grace: Duration) {
        self.stages.tell_init(&ToInit::Stop { signal, grace });
    }

    /// Init dies with the setup stage, so this covers both.
    fn ended(&self) -> BorrowedFd<'_> {
        self.stages.init.as_fd()
    }

    fn wait(&self) -> Result<Ending, Failure> {
        let FromInit::Ended(ending) = self.stages.hear_init()? else { return Err(Failure::out_of_turn()) };
        self.engine.iter().try_fold(ending, |ending, engine| engine.end_with(ending))
    }

    fn changes<'a>(&'a self, workspace: &Path, masked: &'a [PathBuf]) -> io::Result<Changes<'a>> {
        Changes::new(&self.inside, workspace, masked)
    }

    /// The command does not start unless the view, the network, the filter and a cap on CPUs are in place.
    fn controls(&self) -> Vec<(&'static str, bool)> {
        let Inside { groups, other_kernel, .. } = &*self.inside;
        // With no cgroup, the cap on processes is counted inside, or is a limit that root is exempt from.
        let processes = groups.processes.is_some() || other_kernel.is_some() || self.stages.leftovers.uid != 0;
        let caps = [("memory", groups.memory.is_some()), ("processes", processes)];
        let certain = ["files", "network", "syscalls"].into_iter().chain(self.caps_cpus.then_some("cpus"));
        certain.map(|name| (name, true)).chain(caps).collect()
    }

    fn route(&self) -> Option<Route> {
        Some(self.stages.setup.route)
    }

    fn inside(&self) -> &Arc<Inside> {
        &self.inside
    }

    fn inbound(&self) -> Result<Rc<dyn Inbound>, Failure> {
        Ok((self.lead_inward)(Rc::new(network::inbound::Helper::start(self.firewall.as_fd())?)))
    }
}
