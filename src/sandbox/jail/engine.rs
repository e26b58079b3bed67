//! The tests' [Docker engine](crate::engine), seen from the supervisor: its programs, its images, its start and its end.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use policy::{Backend, Policy, Setting};
use protocol::{Caller, Cause, Channel, Ending, Failure, Fd, FromInit, Plan, Route, Sidecar, Step, ToInit};
use rustix::fs::{MemfdFlags, memfd_create};
use sys::Beneath;

use super::identities::Subordinate;
use super::setup::readable;
use crate::engine::{self, FromEngine, Image, Order, ToEngine};
use crate::sandbox::backend::Inside;
use crate::sandbox::image::docker::Docker;
use crate::sandbox::image::{self, archive};
use crate::sandbox::network::Devices;
use crate::sandbox::programs::Search;
use crate::trace::OrTrace;

const NAME: &str = "a Docker engine for the tests";
const HOW_TO_INSTALL: &str = "--docker-image needs Docker's engine, as from `sudo apt-get install docker.io iptables`, \
    on Linux 5.11 or later with the modules veth, bridge and nf_nat.";
const NEEDED: [&str; 5] = ["dockerd", "containerd", "containerd-shim-runc-v2", "runc", "iptables"];
/// Later releases keep these where `dockerd` finds them by itself.
const WANTED: [&str; 2] = ["docker-proxy", "docker-init"];
/// For a caller with no subordinate ids: the end of the range that systemd keeps for containers.
const SPARE_IDS: (u32, u32) = (0x6fff_0000, 0x1_0000);

/// Where the tests see the folder with the socket, and its name in the scratch folder.
const SOCKET_FOLDER: (&str, &str) = ("/.contain-tests/docker", "docker");
const SOCKET: &str = "docker.sock";
const LONGEST_LOAD: Duration = Duration::from_secs(900);
const STORE: &str = "docker-store";
const FIRST_OPEN_PORT: &str = "ipv4/ip_unprivileged_port_start";

pub struct Engine {
    programs: Vec<(String, PathBuf)>,
    images: Vec<(Image, File)>,
    subordinate: Option<Subordinate>,
}

impl Engine {
    /// `folder` has room for the images' archives.
    pub fn find(
        policy: &Policy,
        caller: &Caller,
        search: &Search<'_>,
        workspace: &Path,
        folder: &Path,
    ) -> Result<Option<Self>, Failure> {
        if policy.docker_images.is_empty() {
            return Ok(None);
        }
        if !matches!(*policy.backend, Backend::Auto | Backend::Namespaces) {
            let text = format!(
                "--docker-image needs the namespaces backend: containers run on the runner's kernel, in namespaces, \
                 and would be outside the boundary of {}",
                *policy.backend
            );
            return Err(Failure::new(Cause::Other, text));
        }
        let find = |name: &str| search.find(name.as_ref()).map(|path| (name.to_owned(), path));
        let programs = NEEDED.map(find).into_iter().chain(WANTED.map(find).into_iter().filter(Result::is_ok));
        let programs = programs.collect::<Result<_, _>>().map_err(unusable)?;
        let get = |name: &Setting<String>| {
            let failed = |why| Failure::new(Cause::Other, format!("cannot get the image {}: {why}", name.value));
            get_image(name, search, workspace, folder).map_err(failed)
        };
        let images = policy.docker_images.iter().map(get).collect::<Result<_, _>>()?;
        Ok(Some(Self { programs, images, subordinate: Subordinate::of(caller) }))
    }

    /// Shows the tests its socket, and returns the variables that lead their clients there.
    pub fn announce(plan: &mut Plan) -> [(&'static str, String); 5] {
        plan.add_scratch_folder(SOCKET_FOLDER, false);
        // Docker publishes any port, and the engine has no capability in this network.
        plan.network_settings.retain(|(name, _)| name != FIRST_OPEN_PORT);
        plan.network_settings.push((FIRST_OPEN_PORT.into(), "0".into()));
        [
            ("DOCKER_HOST", format!("unix://{}/{SOCKET}", SOCKET_FOLDER.0)),
            // That is a container which removes the others, and the end of the run does that.
            ("TESTCONTAINERS_RYUK_DISABLED", "true".into()),
            // Java's client would check mounts with an image that nobody has named.
            ("TESTCONTAINERS_CHECKS_DISABLE", "true".into()),
            ("TESTCONTAINERS_HOST_OVERRIDE", "localhost".into()),
            ("TESTCONTAINERS_CONNECTION_MODE", "docker_host".into()),
        ]
    }

    pub(super) fn extra_ids(&self) -> Result<&Subordinate, Failure> {
        let text = "--docker-image needs subordinate ids: `sudo usermod --add-subuids 100000-165535 --add-subgids \
            100000-165535 USER` gives some";
        self.subordinate.as_ref().ok_or_else(|| Failure::new(Cause::Privilege, text))
    }

    /// What the jail gets, and our ends of it.
    pub(super) fn describe(&self, route: Route, caller: &Caller) -> io::Result<(Box<Sidecar>, Running)> {
        let spare = Subordinate { users: vec![SPARE_IDS], groups: vec![SPARE_IDS] };
        let [uid_map, gid_map] = self.subordinate.as_ref().unwrap_or(&spare).maps(caller).map(Some);
        let runtime = protocol::Runtime {
            name: NAME.into(),
            needs_extra_ids: route == Route::Rootless,
            uid_map,
            gid_map,
            program: "/proc/self/exe".into(),
            arguments: vec![engine::ARGUMENT.into()],
            ..protocol::Runtime::default()
        };
        let ((init, inits_end), (channel, its_end)) = (Channel::pair()?, Channel::pair()?);
        let log = File::from(memfd_create("log", MemfdFlags::CLOEXEC)?);
        let sidecar =
            Sidecar { runtime, init: Fd(inits_end.into()), channel: Fd(its_end.into()), log: Fd::copy(&log)? };
        Ok((sidecar.into(), Running { init, channel, log }))
    }

    /// Returns when it holds the images, with its `/proc`.
    pub(super) async fn start(
        &self,
        running: &Running,
        plan: &Plan,
        inside: &Inside,
        devices: &Devices,
    ) -> Result<Beneath, Failure> {
        let order = self.order(plan, inside).step("make the Docker engine's folders")?;
        // If it has gone, the next step says why.
        running.channel.send(&ToEngine::Start(order.into())).or_trace("reach the Docker engine");
        let FromEngine::Started { network, routing, proc, archives } = running.next().await? else {
            return Err(Failure::out_of_turn());
        };
        devices.link_to_engine(network.as_fd(), routing.0).await.step("link its network").map_err(unusable)?;
        let archives = Channel::<Fd, ()>::from(archives.0);
        for (_, archive) in &self.images {
            Fd::copy(archive).and_then(|archive| archives.send(&archive)).or_trace("pass an image");
        }
        let loaded = tokio::time::timeout(LONGEST_LOAD, running.next()).await;
        let too_slow = |_| Failure::new(Cause::Other, format!("Docker did not load the images in {LONGEST_LOAD:?}"));
        let FromEngine::Ready = loaded.map_err(too_slow)?? else { return Err(Failure::out_of_turn()) };
        tracing::debug!("the Docker engine is ready");
        Ok(proc.0.into())
    }

    fn order(&self, Plan { caller, caps, workspace, scratch, .. }: &Plan, inside: &Inside) -> io::Result<Order> {
        let folder = inside.scratch.folder(SOCKET_FOLDER.1.as_ref())?;
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", folder.as_fd().as_raw_fd()))?;
        inside.scratch.make_folder(STORE.as_ref(), 0o711)?;
        let with_slack = caps.processes.value.saturating_add(caps.processes.value / 8 + 32);
        Ok(Order {
            programs: self.programs.clone(),
            store: inside.scratch_path.join(STORE),
            in_memory: scratch.in_memory,
            images: self.images.iter().map(|(image, _)| image.clone()).collect(),
            listener: Fd(listener.into()),
            workspace: workspace.clone(),
            is_real_root: caller.uid == 0,
            most_threads: inside.groups.processes.is_none().then_some(with_slack),
            pins_cpus: caps.cpus.is_some() && inside.groups.cpus.is_none(),
            largest_allocation: caps.largest_allocation,
        })
    }
}

fn unusable(cause: impl std::fmt::Display) -> Failure {
    protocol::Runtime::unusable(NAME, cause, HOW_TO_INSTALL)
}

fn get_image(
    name: &Setting<String>,
    search: &Search<'_>,
    workspace: &Path,
    folder: &Path,
) -> Result<(Image, File), String> {
    let file = if policy::is_image_archive(name) {
        archive::open_file(name, workspace, search).map_err(|error| error.to_string())?
    } else {
        let docker = Docker::find(search)?;
        docker.id(name).or_else(|why| docker.pull(name).map_err(|more| format!("{why}; {more}")))?;
        docker.save(name, folder)?
    };
    let id = image::vet(&file, folder).map_err(|error| error.to_string())?;
    Ok((Image { name: name.value.clone(), id }, file))
}

pub struct Running {
    init: Channel<ToInit, FromInit>,
    pub channel: Channel<ToEngine, FromEngine>,
    log: File,
}

impl Running {
    async fn next(&self) -> Result<FromEngine, Failure> {
        readable(self.channel.as_fd()).await?;
        match self.channel.receive() {
            Ok(FromEngine::Unloadable(why)) => Err(Failure::new(Cause::Other, why)),
            Err(_) => Err(unusable(self.stop().err().map_or(self.last_words(), |it| it.text))),
            Ok(message) => Ok(message),
        }
    }

    /// Kills it and its containers, and waits until they are gone.
    fn stop(&self) -> Result<Ending, Failure> {
        // If it has ended already, its message is waiting.
        _ = self.init.send(&ToInit::Stop { signal: libc::SIGKILL, grace: Duration::ZERO });
        loop {
            match self.init.receive().step("hear from the Docker engine's first process")? {
                FromInit::Steps(steps) => steps.iter().for_each(|step| tracing::debug!("engine: {step}")),
                FromInit::Ended(ending) => return Ok(ending),
                FromInit::Failed(failure) => return Err(failure),
                FromInit::Ready(_) => return Err(Failure::out_of_turn()),
            }
        }
    }

    /// Call this when the tests have ended, so that no container writes to what is kept.
    pub(super) fn end_with(&self, mut tests: Ending) -> Result<Ending, Failure> {
        let has_died = self.init.poll(Some(Duration::ZERO));
        let own = self.stop()?;
        tracing::debug!("the Docker engine's last words: {}", self.last_words());
        tests.cpu_time += own.cpu_time;
        tests.largest_process = tests.largest_process.max(own.largest_process);
        if has_died || own.status != 128 + libc::SIGKILL as u8 {
            tests.lost = Some(format!("the tests' Docker engine died: {}", self.last_words()));
        }
        Ok(tests)
    }

    fn last_words(&self) -> String {
        const MOST_BYTES: usize = 1024;
        let (mut words, end) = ([0; MOST_BYTES], self.log.metadata().map_or(0, |facts| facts.len()));
        let length = self.log.read_at(&mut words, end.saturating_sub(MOST_BYTES as u64)).unwrap_or(0);
        let words = String::from_utf8_lossy(&words[..length]).split_whitespace().collect::<Vec<_>>().join(" ");
        if words.is_empty() { "it ended without a word".into() } else { words }
    }
}
