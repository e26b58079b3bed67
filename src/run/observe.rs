//! Connects the observers to a sandbox that is built and not yet started.

use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use super::prepare::{HOOKS_SCRATCH, Prepared};
use super::supervise::Context;
use crate::attribution::{Attribution, Locate, NativeTest, hooks};
use crate::finding::Culprit;
use crate::report::{Definition, Definitions, Sources};
use crate::sandbox::Inside;
use crate::sys::wiring::Probes;

const JOURNAL_INTERVAL: Duration = Duration::from_millis(50);

pub fn attribution(
    context: &Context<'_>,
    prepared: &Prepared,
    inside: &Inside,
    probes: Probes,
) -> io::Result<Rc<Attribution>> {
    let (places, here) = (context.places, Path::new(""));
    let journal = Path::new(HOOKS_SCRATCH).join(hooks::JOURNAL);
    let journal =
        File::from(inside.scratch.open_with(&journal, OFlags::RDONLY | OFlags::CREATE, Mode::RUSR | Mode::WUSR)?);
    let sources =
        Sources::new(inside.workspace.folder(here)?, &places.workspace, places.repository_root(), &places.cwd);
    let locate = Box::new(Definitions::new(sources));
    let (audit, secrets) = (context.audit.clone(), prepared.stripped_secrets.clone());
    let attribution = Rc::new(Attribution::new(audit, inside.proc.folder(here)?, probes, journal, locate, secrets));
    let follower = attribution.clone();
    tokio::task::spawn_local(async move {
        loop {
            tokio::time::sleep(JOURNAL_INTERVAL).await;
            follower.catch_up();
        }
    });
    Ok(attribution)
}

impl Locate for Definitions {
    fn file(&self, path: &str) -> Option<String> {
        self.sources.resolve(path)
    }

    fn test(&self, test: &NativeTest) -> Option<Culprit> {
        let Definition { name, file, line } = match test {
            NativeTest::Rust { program, name, is_cut } => self.rust(program, name, *is_cut),
            NativeTest::Go { folder, name } => self.go(folder, name.as_deref()),
        }?;
        Some(Culprit {
            test: Some(format!("{file}::{name}")),
            file: Some(file.clone()),
            line: Some(*line),
            ..Culprit::default()
        })
    }
}
