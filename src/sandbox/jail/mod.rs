//! The backends that the jail builds, seen from the supervisor.
//!
//! All get the same file view, network namespace and cgroups. The default one starts the command in them. The others
//! start a [`Runtime`] there, whose first process is this program again.

mod census;
mod engine;
mod gvisor;
mod identities;
pub mod inner;
mod microvm;
mod own_program;
mod podman;
mod setup;
mod stages;

use std::cell::Cell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use protocol::{Cause, Content, Failure, Groups, Mount, Plan, Route, Spec, Step};

use super::backend::{Backend, Built, Inbound, Request};
use super::image::Image;
pub use engine::Engine;
pub use gvisor::Runsc;
use identities::Subordinate;
pub use microvm::MicroVm;
pub use own_program::OwnProgram;
pub use podman::Podman;
pub use setup::{readable, this_program};

const HOW_TO_GRANT: &str = "The sandbox needs one of these:
  - root with CAP_SYS_ADMIN and CAP_NET_ADMIN: in a container job add `options: --privileged`, in a pod \
`securityContext.privileged: true`
  - passwordless sudo for this user (--elevate auto or sudo)
  - unprivileged user namespaces: on Ubuntu 24.04 and later, an AppArmor profile that grants `userns` to this program
  - with none of those, --backend landlock, on Linux 5.19 or later";

pub trait Runtime {
    /// Files that it needs, and cannot make in a read-only view.
    fn placeholders(&self) -> &'static [&'static str] {
        &[]
    }

    fn can_pass_a_terminal(&self) -> bool {
        true
    }

    /// A sentence for the report.
    fn warning(&self) -> Option<String> {
        None
    }

    /// Makes the way to the tests' servers out of the way into the sandbox's network.
    fn lead_inward(&self) -> fn(Rc<dyn Inbound>) -> Rc<dyn Inbound> {
        std::convert::identity
    }

    /// The ids that it needs besides the caller's. Only the rootless route has to ask for them.
    fn extra_ids(&self) -> Result<Option<&Subordinate>, Failure> {
        Ok(None)
    }

    /// How to start it so that it runs `first` with no capability. `first` takes its socket's number as one more
    /// argument.
    fn describe(&self, route: Route, plan: &Plan, first: &[String]) -> protocol::Runtime;
}

pub struct Jail {
    routes: Vec<Route>,
    parent_groups: Groups,
    runtime: Option<Box<dyn Runtime>>,
    image: Option<Image>,
    with_no_route: Option<Box<dyn Backend>>,
    engine: Option<Engine>,
}

impl Jail {
    pub fn new(routes: Vec<Route>, parent_groups: Groups) -> Self {
        Self { routes, parent_groups, runtime: None, image: None, with_no_route: None, engine: None }
    }

    pub fn with_engine(self, engine: Option<Engine>) -> Self {
        Self { engine, ..self }
    }

    /// The other backend must take the same plan. Whoever asks for sudo alone does not mean to do without privilege.
    pub fn or_with_no_route(self, other: impl Backend + 'static) -> Self {
        Self { with_no_route: self.routes.contains(&Route::Rootless).then(|| Box::new(other) as _), ..self }
    }

    pub fn with_runtime(self, runtime: impl Runtime + 'static) -> Self {
        Self { runtime: Some(Box::new(runtime)), ..self }
    }

    pub fn with_image(self, image: Option<Image>) -> Self {
        Self { image, ..self }
    }

    fn own_program(&self) -> Result<OwnProgram, Failure> {
        OwnProgram::find(self.image.is_some()).step("find this program's files")
    }

    /// Every route gives the same isolation, so trying the next weakens nothing.
    async fn build_on_first_route(&self, request: Request<'_>) -> Result<Built, Failure> {
        let (mut refusals, had_namespaces) = (String::new(), Cell::new(false));
        for &route in &self.routes {
            match self.build_on(route, &request, &had_namespaces).await {
                Err(Failure { cause: Cause::Privilege, text }) => {
                    tracing::debug!("the {} route does not work: {text}", route.name());
                    refusals += &format!("\n  {}: {text}", route.name());
                }
                outcome => return outcome.inspect(|_| tracing::debug!("took the {} route", route.name())),
            }
        }
        // A route that gave namespaces and failed later is a fault to mend, and no reason for less isolation.
        if self.with_no_route.is_some() && (self.image.is_some() || self.engine.is_some()) {
            refusals += "\n  landlock: it cannot run an image";
        } else if let Some(other) = self.with_no_route.as_ref().filter(|_| !had_namespaces.get()) {
            match other.build(request).await {
                Err(Failure { cause: Cause::Privilege | Cause::Other, text }) => {
                    refusals += &format!("\n  landlock: {text}")
                }
                outcome => return outcome,
            }
        }
        Err(Failure::new(Cause::Privilege, format!("no sandbox can be built here.{refusals}\n{HOW_TO_GRANT}")))
    }

    async fn build_on(
        &self,
        route: Route,
        request: &Request<'_>,
        had_namespaces: &Cell<bool>,
    ) -> Result<Built, Failure> {
        let parent_groups = self.parent_groups.clone();
        let image = self.image().map(|image| image.layers.clone());
        let mut spec = Spec { route, plan: request.plan.clone(), parent_groups, image, runtime: None };
        let mut extra_ids =
            self.engine.as_ref().filter(|_| route == Route::Rootless).map(Engine::extra_ids).transpose()?;
        if let Some(runtime) = &self.runtime {
            let program = self.own_program()?;
            extra_ids = if route == Route::Rootless { runtime.extra_ids()? } else { None };
            let first = [program.command_line(), vec![inner::ARGUMENT.into()]].concat();
            let described = runtime.describe(route, &spec.plan, &first);
            make_room_for(&described, &mut spec.plan.mounts);
            spec.plan.mounts.extend(program.mounts());
            spec.runtime = Some(protocol::Runtime { needs_extra_ids: extra_ids.is_some(), ..described });
        }
        stages::build(spec, self.runtime.as_deref(), extra_ids, self.engine.as_ref(), request, had_namespaces).await
    }
}

/// A runtime mounts its own `/proc`, and another kernel its own `/sys` and `/dev` too.
fn make_room_for(runtime: &protocol::Runtime, mounts: &mut [Mount]) {
    for Mount { content, .. } in mounts {
        if *content == Content::Proc || (runtime.has_own_kernel && matches!(content, Content::Sys | Content::Dev)) {
            *content = Content::MountPoint;
        }
    }
}

impl Backend for Jail {
    fn image(&self) -> Option<&Image> {
        self.image.as_ref()
    }

    fn placeholders(&self) -> Vec<PathBuf> {
        let is_shown =
            |path: &Path| self.image().is_none() && path.starts_with("/etc") && path.symlink_metadata().is_ok();
        let paths = self.runtime.iter().flat_map(|runtime| runtime.placeholders()).map(PathBuf::from);
        // A runtime starts this program before the tests' restrictions hold, so the image may add no code to it.
        let preload = (self.runtime.is_some() && self.image.is_some()).then(|| "/etc/ld.so.preload".into());
        paths.filter(|path| !is_shown(path)).chain(preload).collect()
    }

    fn can_pass_a_terminal(&self) -> bool {
        self.runtime.as_ref().is_none_or(|runtime| runtime.can_pass_a_terminal())
    }

    fn show_this_program(&self, mounts: &mut Vec<Mount>) -> Result<Vec<OsString>, Failure> {
        let program = self.own_program()?;
        Ok(match self.runtime {
            Some(_) => program.command_line().into_iter().map(OsString::from).collect(),
            None => program.show(mounts),
        })
    }

    fn build<'a>(&'a self, request: Request<'a>) -> LocalBoxFuture<'a, Result<Built, Failure>> {
        Box::pin(self.build_on_first_route(request))
    }
}
