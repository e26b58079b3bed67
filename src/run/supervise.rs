//! Runs the command: serves the gateway, and ends the run on a signal, a cap or a fault.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::Policy;
use protocol::{Cause, Ending, Failure, Step};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sys::sockets;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::Outer;
use super::app::{App, Readiness, Session};
use super::databases::{Databases, Shared};
use super::decoys::OutputSearch;
use super::expose::Exposed;
use super::limits::Limit;
use super::output::{Heard, Streams};
use super::places::Places;
use super::prepare::Prepared;
use super::signals::Signals;
use super::watch::{Used, Watch};
use super::{observe, resets, variables};
use crate::attribution::Outcomes;
use crate::events::Recorder;
use crate::gateway::{Extras, Gateway, LONGEST_DRAIN, Proxies};
use crate::sandbox::Sandbox;
use crate::sandbox::backend::{Built, Request};
use crate::secrets::Redactor;
use crate::trace::OrTrace;

/// The Actions runner waits 7.5 s after its first signal, and the report must be written by then.
const GRACE_WHEN_CANCELLED: Duration = Duration::from_secs(4);
const GRACE_WHEN_LIMITED: Duration = Duration::from_secs(2);
/// How long the rest of the output, and of what the tests sent, may take once the run has been ended early.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

pub struct Context<'a> {
    pub policy: &'a Policy,
    pub app: &'a App,
    pub recorder: &'a Arc<Recorder>,
    pub redactor: &'a Arc<Redactor>,
    pub outer: &'a Outer,
    pub places: &'a Places,
    pub databases: &'a [Shared],
}

/// What was opened early, so that an error would come before any work.
pub struct Opened {
    pub app_log: Option<File>,
    /// The exposed ports.
    pub listeners: Vec<TcpListener>,
}

/// What the other threads tell this one.
pub enum News {
    Limit(Limit),
    Trouble(Failure),
    StreamEnded(Box<Heard>),
}

pub struct Finished {
    pub sandbox: Box<dyn Sandbox>,
    pub ending: Option<Ending>,
    /// False if the app kept the command from starting.
    pub has_run_tests: bool,
    pub cancelled_by: Option<i32>,
    pub limits: Vec<Limit>,
    /// A fault of ours or of the machine, which makes the verdict `error`.
    pub trouble: Option<Failure>,
    pub streams: Vec<Heard>,
    pub output_is_stuck: bool,
    pub wall_time: Duration,
    pub used: Used,
    pub packets_unhandled: u64,
    /// Closed names whose addresses could not be closed.
    pub still_open: Vec<String>,
    pub outcomes: Outcomes,
    pub warnings: Vec<String>,
}

impl Finished {
    fn new(sandbox: Box<dyn Sandbox>, gateway: &Gateway, warnings: Vec<String>) -> Self {
        Self {
            sandbox,
            ending: None,
            has_run_tests: true,
            cancelled_by: None,
            limits: Vec::new(),
            trouble: None,
            streams: Vec::new(),
            output_is_stuck: false,
            wall_time: Duration::ZERO,
            used: Used::default(),
            packets_unhandled: 0,
            still_open: gateway.still_open.clone(),
            outcomes: Outcomes::default(),
            warnings: [warnings, gateway.warnings()].concat(),
        }
    }

    /// The runtime shares the tests' caps, so one that is hit may kill it too.
    fn account_for_a_lost_runtime(&mut self) {
        let lost = self.ending.as_mut().and_then(|ending| ending.lost.take());
        if let Some(text) = lost.filter(|_| self.limits.is_empty()) {
            self.trouble.get_or_insert(Failure::new(Cause::Other, text));
        }
    }
}

pub fn supervise(context: &Context<'_>, prepared: &mut Prepared, opened: Opened) -> Result<Finished, Failure> {
    // Each relayed connection takes three descriptors.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).or_trace("allow more descriptors");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().step("start the event loop")?;
    tokio::task::LocalSet::new().block_on(&runtime, run_with_databases(context, prepared, opened))
}

async fn run_with_databases(
    context: &Context<'_>,
    prepared: &mut Prepared,
    opened: Opened,
) -> Result<Finished, Failure> {
    let mut signals = Signals::new().step("catch signals")?;
    let mut databases = Databases::default();
    let result = async {
        databases.open(context, &prepared.plan.scratch.path, &mut signals).await?;
        databases.apply(prepared);
        run(context, prepared, opened, &databases, &mut signals).await
    };
    match result.await {
        Ok(mut finished) => {
            let closed = databases.close(&mut signals, &mut finished.cancelled_by).await;
            finished.warnings.append(&mut prepared.variable_warnings);
            finished.warnings.append(databases.warnings.get_mut());
            match closed {
                Err(text) if finished.cancelled_by.is_some() => finished.warnings.push(format!("The run {text}.")),
                Err(text) => _ = finished.trouble.get_or_insert(Failure::new(Cause::Other, text)),
                Ok(()) => {}
            }
            Ok(finished)
        }
        Err(mut failure) => {
            let mut cancelled_by = if let Cause::Cancelled(signal) = failure.cause { Some(signal) } else { None };
            if let Err(text) = databases.close(&mut signals, &mut cancelled_by).await {
                failure.text += &format!("; and {text}");
            }
            Err(failure)
        }
    }
}

async fn run(
    context: &Context<'_>,
    prepared: &Prepared,
    Opened { app_log, listeners }: Opened,
    databases: &Databases,
    signals: &mut Signals,
) -> Result<Finished, Failure> {
    let (sender, news) = mpsc::unbounded_channel();
    let streams = Streams::new(context.outer.under_actions(), prepared.backend.can_pass_a_terminal());
    let streams = streams.step("create the command's pipes")?;
    let app = context.app.is_wanted().then(|| Session::new(context, prepared, app_log));
    let (mut app, launch) = app.transpose()?.unzip();
    let near_networks = context.policy.network.preset.ranges();
    let request = match &launch {
        Some(launch) => Request { plan: &launch.plan, near_networks, streams: launch.streams() },
        None => Request { plan: &prepared.plan, near_networks, streams: streams.ends() },
    };
    let Built { sandbox, wiring, probes, warnings } = signals.unless_cancelled(prepared.backend.build(request)).await?;
    drop(launch);
    let inside = sandbox.inside().clone();
    databases.deliver(&inside)?;
    let attribution = observe::attribution(context, prepared, &inside, probes).step("start the observers")?;
    let network = context.policy.network.clone();
    let has_scripts = !context.app.scripts.is_empty();
    let has_stubs = network.http.stubs.iter().any(|stub| !stub.on_loopback().is_empty());
    let inbound = (has_scripts || has_stubs || !listeners.is_empty()).then(|| sandbox.inbound()).transpose()?;
    let gateway = Gateway::new(
        wiring,
        (network, databases.guarded.clone(), variables::listeners(context.outer, &prepared.environment)),
        prepared.dns.clone(),
        Proxies::new(|name| context.outer.text(name)),
        context.recorder.clone(),
        attribution.clone(),
        Extras { decoys: prepared.decoys.clone(), http: prepared.http.clone(), inbound: inbound.clone() },
    )
    .await
    .step("start the gateway")?;
    let refusals = |engine| super::docker::record_refusals(engine, attribution.clone(), context.recorder.clone());
    sandbox.docker().map(refusals).transpose().step("watch the Docker engine")?;
    let resets = databases.resets.as_ref().map(|resets| resets::Service::start(resets, &inside));
    let resets = resets.transpose().step("listen for database resets")?;
    let watch = Watch::start(&inside, &prepared.budget, context.recorder, sender.clone()).step("watch the caps")?;
    let expose = |inbound| Exposed::serve(listeners, inbound, prepared.decoys.clone(), context.recorder.clone());
    let exposed = inbound.clone().map(expose).transpose().step("serve the exposed ports")?;
    let readiness =
        Readiness { app: context.app, gateway: &gateway, inbound: inbound.as_deref().filter(|_| has_scripts) };

    let started = Instant::now();
    let finished = Finished::new(sandbox, &gateway, warnings);
    let mut waiter = Waiter::new(finished, signals, news, prepared.budget.deadline(started))?;
    gateway.serve();
    let mut is_ready = true;
    if let Some(app) = &mut app {
        waiter.run.sandbox.start()?;
        is_ready = waiter.unless_stopped(app.start(&readiness)).await == Some(true);
    }
    // Until now Ctrl-C has cancelled the run, since there were no tests for it to go to.
    let _raw_mode = is_ready.then(|| streams.raw_mode()).transpose().step("set up the terminal")?;
    let mut stream_count = 0;
    if is_ready {
        app.as_mut().map_or_else(|| waiter.run.sandbox.start(), |app| app.run_tests(streams.ends()))?;
        let search = || prepared.decoys.as_ref().map(|decoys| OutputSearch::new(decoys, context.recorder));
        stream_count =
            streams.relay(context.redactor, search, prepared.budget.output, &sender).step("relay the output")?;
    }
    if let Some(app) = &mut app {
        if is_ready {
            waiter.until_the_tests_end(app, &readiness).await;
        }
        app.stop(waiter.signalled == Some(libc::SIGTERM));
    }
    waiter.until_the_command_ends().await;

    waiter.run.wall_time = started.elapsed();
    waiter.run.used = watch.finish(waiter.run.ending.as_ref());
    while let Ok(news) = waiter.news.try_recv() {
        waiter.hear(news);
    }
    waiter.run.account_for_a_lost_runtime();
    if let Some(resets) = resets {
        resets.finish(&mut waiter.run).await;
    }
    waiter.until_delivered(&gateway, exposed).await;
    waiter.run.packets_unhandled = gateway.finish(waiter.run.ending.as_ref().map_or([0; 2], |it| it.packets_dropped));
    waiter.run.outcomes = attribution.finish();
    waiter.until_the_output_ends(stream_count).await;
    if let Some(app) = app {
        app.finish(&mut waiter.run).await;
    }
    Ok(waiter.run)
}

struct Waiter<'a> {
    run: Finished,
    signals: &'a mut Signals,
    news: UnboundedReceiver<News>,
    deadline: Option<Instant>,
    /// Readable once the sandbox has ended.
    ended: Rc<AsyncFd<OwnedFd>>,
    /// The latest signal that was sent to stop the run.
    signalled: Option<i32>,
}

impl<'a> Waiter<'a> {
    fn new(
        run: Finished,
        signals: &'a mut Signals,
        news: UnboundedReceiver<News>,
        deadline: Option<Instant>,
    ) -> Result<Self, Failure> {
        let ended = run.sandbox.ended().try_clone_to_owned().and_then(sockets::watch).step("watch the sandbox")?;
        Ok(Self { run, signals, news, deadline, ended: ended.into(), signalled: None })
    }

    /// Attends to the run meanwhile, and gives `work` up when the sandbox ends or is first told to.
    async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, ended, before) = (pin!(work), self.ended.clone(), self.signalled);
        while self.signalled == before {
            tokio::select! {
                biased;
                () = self.attend() => {}
                done = &mut work => return Some(done),
                _ = ended.readable() => break,
            }
        }
        None
    }

    async fn until_the_tests_end(&mut self, app: &mut Session<'_>, readiness: &Readiness<'_>) {
        loop {
            let before = self.signalled;
            match self.unless_stopped(app.until_the_tests_end(before.is_some())).await {
                Some(()) if before.is_none() => return app.look_for_a_dead_server(readiness).await,
                None if self.signalled != before => {}
                _ => return,
            }
        }
    }

    async fn until_the_command_ends(&mut self) {
        let ended = self.ended.clone();
        loop {
            tokio::select! {
                biased;
                () = self.attend() => {}
                _ = ended.readable() => break,
            }
        }
        match self.run.sandbox.wait() {
            Ok(ending) => self.run.ending = Some(ending),
            Err(failure) => self.run.trouble = Some(failure),
        }
    }

    async fn until_delivered(&mut self, gateway: &Rc<Gateway>, exposed: Option<Exposed>) {
        let longest = if self.has_ended_early() { LAST_OUTPUT } else { LONGEST_DRAIN };
        let cancelled = async { _ = self.run.cancelled_by.get_or_insert(self.signals.next().await) };
        let drained = gateway.drain(longest, cancelled).await;
        self.run.warnings.extend(drained.err());
        let Some(exposed) = exposed else { return };
        let longest = if self.has_ended_early() { LAST_OUTPUT } else { LONGEST_DRAIN };
        let is_whole = tokio::select! {
                   closed = tokio::time::timeout(longest, exposed.close()) => closed.is_ok(),
                   number = self.signals.next() => {
        self.run.cancelled_by.get_or_insert(number);
        false
        }
               };
        if !is_whole {
            self.run.warnings.push("A caller of an exposed port did not take all that the tests sent it.".into());
        }
    }

    fn has_ended_early(&self) -> bool {
        self.run.cancelled_by.is_some() || self.run.limits.contains(&Limit::Timeout)
    }

    /// A reader that takes no more of our output must not keep a cancelled or limited run from ending.
    async fn until_the_output_ends(&mut self, streams: usize) {
        while self.run.streams.len() < streams && !self.run.output_is_stuck {
            let patience = if self.has_ended_early() { LAST_OUTPUT } else { Duration::MAX };
            self.run.output_is_stuck = tokio::time::timeout(patience, self.attend()).await.is_err();
        }
    }

    /// Handles one signal, deadline or piece of news.
    async fn attend(&mut self) {
        let deadline = self.deadline;
        let time_is_up = async {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            number = self.signals.next() => {
                let grace = if self.run.cancelled_by.is_some() { Duration::ZERO } else { GRACE_WHEN_CANCELLED };
                self.run.cancelled_by.get_or_insert(number);
                self.stop(number, grace);
            }
            Some(news) = self.news.recv() => self.hear(news),
            () = time_is_up => {
                self.deadline = None;
                self.hit(Limit::Timeout);
            }
        }
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Limit(limit) => self.hit(limit),
            News::StreamEnded(heard) => self.run.streams.push(*heard),
            News::Trouble(failure) => {
                self.run.trouble.get_or_insert(failure);
                self.stop(libc::SIGTERM, GRACE_WHEN_LIMITED);
            }
        }
    }

    fn hit(&mut self, limit: Limit) {
        self.run.limits.push(limit);
        match limit {
            Limit::Timeout | Limit::Output => self.stop(libc::SIGTERM, GRACE_WHEN_LIMITED),
            // Each further moment would cost the runner more of what has run out.
            _ => self.stop(libc::SIGKILL, Duration::ZERO),
        }
    }

    fn stop(&mut self, signal: i32, grace: Duration) {
        self.signalled = Some(signal);
        self.run.sandbox.signal(signal, grace);
    }
}
