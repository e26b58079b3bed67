//! Serves `--database-reset test` while the command runs, and says afterwards what came of it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::rc::Rc;

use database::reset::{Resets, SOCKET};
use tokio::net::UnixListener;
use tokio::task::JoinHandle;

use super::supervise::Finished;
use crate::attribution::hooks;
use crate::sandbox::Inside;

const NO_EFFECT: &str = "--database-reset test had no effect: only pytest tests are reset, and none ran with the hook. \
    The tests shared one copy.";

pub struct Service {
    resets: Rc<Resets>,
    task: JoinHandle<()>,
}

impl Service {
    /// Call this before the command starts, while no test can have put anything in the folder.
    pub fn start(resets: &Rc<Resets>, inside: &Inside) -> io::Result<Self> {
        let folder = inside.scratch.folder(Path::new(hooks::SCRATCH))?;
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", folder.as_fd().as_raw_fd()))?;
        Ok(Self { resets: resets.clone(), task: tokio::task::spawn_local(resets.clone().serve(listener)) })
    }

    pub async fn finish(self, finished: &mut Finished) {
        self.task.abort();
        if let Some(error) = self.task.await.err().filter(|error| !error.is_cancelled()) {
            tracing::debug!("cannot finish the resets: {error}");
        }
        finished.warnings.extend((!self.resets.was_asked()).then(|| NO_EFFECT.into()));
        finished.warnings.extend(self.resets.failure().map(|cause| format!("--database-reset test failed: {cause}")));
    }
}
