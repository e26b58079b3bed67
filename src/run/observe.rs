//! Connects the observers to a sandbox that is built and not yet started.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use policy::finding::Culprit;
use rustix::fs::{Mode, OFlags};
use sys::bpf_ring::Ring;
use sys::sockets;

use super::prepare::Prepared;
use super::supervise::Context;
use crate::attribution::{Attribution, KernelAudit, Locate, NativeTest, Processes, Scope, Source, hooks};
use crate::report::{Definition, Definitions, Sources};
use crate::sandbox::Inside;
use crate::trace::OrTrace;
use crate::wiring::Probes;

const JOURNAL_INTERVAL: Duration = Duration::from_millis(50);
const PIPE_INTERVAL: Duration = Duration::from_millis(5);

pub fn attribution(
    context: &Context<'_>,
    prepared: &Prepared,
    inside: &Inside,
    probes: Probes,
) -> io::Result<Rc<Attribution>> {
    let (places, here) = (context.places, Path::new(""));
    let journal = Path::new(hooks::SCRATCH).join(hooks::JOURNAL);
    let journal =
        File::from(inside.scratch.open_with(&journal, OFlags::RDONLY | OFlags::CREATE, Mode::RUSR | Mode::WUSR)?);
    let sources =
        Sources::new(inside.workspace.folder(here)?, &places.workspace, places.repository_root(), &places.cwd);
    let locate = Box::new(Definitions::new(sources));
    let (recorder, secrets) = (context.recorder.clone(), prepared.stripped_secrets.clone());
    let ring =
        inside.tracer.as_ref().and_then(|maps| Ring::new(&maps.ring.0, &maps.lost.0).or_trace("read the kernel audit"));
    let pipe = inside.brokered.as_ref().map(|broker| broker.records.try_clone()).transpose()?;
    let filling = ring.as_ref().and(inside.tracer.as_ref()).map(|maps| maps.ring.as_fd());
    let filling = filling.or(pipe.as_ref().map(AsFd::as_fd)).map(|it| sockets::watch(it.try_clone_to_owned()?));
    let filling = filling.transpose()?;
    let source = ring.map(Source::Kernel).or(pipe.map(Source::Broker));
    let kernel = source.map(|source| KernelAudit::new(source, scope(context, prepared)));
    let processes = match &inside.other_kernel {
        Some(other) => Processes::through(other.questions.0.try_clone()?),
        None => Processes::in_sight(inside.proc.folder(here)?.into(), probes),
    };
    let attribution = Rc::new(Attribution::new(recorder, processes, journal, locate, secrets).with_kernel(kernel));
    let (follower, is_piped) = (attribution.clone(), inside.brokered.is_some());
    tokio::task::spawn_local(async move {
        loop {
            match &filling {
                Some(ring) => {
                    if let Ok(Ok(mut ready)) = tokio::time::timeout(JOURNAL_INTERVAL, ring.readable()).await {
                        ready.clear_ready();
                        // A pipe is ready at each record, and for ever once the broker has gone.
                        if is_piped {
                            tokio::time::sleep(PIPE_INTERVAL).await;
                        }
                    }
                }
                None => tokio::time::sleep(JOURNAL_INTERVAL).await,
            }
            follower.catch_up();
        }
    });
    Ok(attribution)
}

fn scope(context: &Context<'_>, prepared: &Prepared) -> Scope {
    let (plan, masked) = (Rc::new(prepared.plan.clone()), prepared.masked.clone());
    // Outside the workspace, a masked folder may be the runner's own rather than a credential.
    let mut places = prepared.credentials.clone();
    places.extend(masked.iter().filter(|path| path.starts_with(&plan.workspace)).cloned());
    let (view, folders) = (plan.clone(), plan.clone());
    Scope {
        has_docker: !context.policy.docker_images.is_empty(),
        is_hidden_credential: Box::new(move |path| {
            // Most failed opens are a runtime's search for modules, which a comparison of bytes rules out quickly.
            let bytes = path.as_os_str().as_bytes();
            let holds = |place: &PathBuf| bytes.starts_with(place.as_os_str().as_bytes()) && path.starts_with(place);
            let is_masked_file = || masked.iter().any(|mask| mask.as_os_str() == path.as_os_str()) && path.is_file();
            (places.iter().any(holds) || is_masked_file()) && !view.shows(path) && path.symlink_metadata().is_ok()
        }),
        is_writable: Box::new(move |path| plan.is_writable(path)),
        is_absent: Box::new(move |path| {
            let mount = folders.mounts.iter().rfind(|mount| path.starts_with(&mount.path));
            mount.is_some_and(|mount| matches!(mount.content, protocol::Content::Folder { .. }))
                && path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        }),
        workspace: context.places.workspace.clone(),
        repository: context.places.repository_root().into(),
    }
}

impl Locate for Definitions {
    fn file(&self, path: &str) -> Option<String> {
        self.sources.resolve(path)
    }

    fn text(&self, path: &str) -> Option<String> {
        self.sources.text(path)
    }

    fn test(&self, test: &NativeTest) -> Option<Culprit> {
        let Definition { name, file, line, .. } = definition(self, test)?;
        Some(Culprit {
            test: Some(format!("{file}::{name}")),
            file: Some(file.clone()),
            line: Some(*line),
            ..Culprit::default()
        })
    }
}

fn definition<'a>(all: &'a Definitions, test: &NativeTest) -> Option<&'a Definition> {
    match test {
        NativeTest::Rust { program, name, is_cut } => all.rust(program, name, *is_cut),
        NativeTest::RustAround { file, line } => all.rust_around(file, *line),
        NativeTest::Async(test) => definition(all, test).filter(|found| found.is_async),
        NativeTest::Go { folder, name } => all.go(folder, name.as_deref()),
    }
}
