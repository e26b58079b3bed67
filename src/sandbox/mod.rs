//! The sandbox, seen from the supervisor: planning it, having it built, measuring it, and taking results out of it.

pub mod backend;
mod cgroups;
mod changes;
pub mod disk;
mod git;
mod image;
mod jail;
pub mod keep;
mod landlock;
pub mod meter;
pub mod network;
mod programs;
mod scratch;
mod sweep;
mod view;

use protocol::{Caller, Content, Cover, INHERITED_LIMITS, Mask, Mount, Plan};

pub use backend::{Backend, Inside, Sandbox};
pub use cgroups::Membership;
pub use changes::{Change, Changes};
pub use git::{Commit, Repository};
pub use image::cache_places as image_caches;
pub use jail::{Engine, inner, this_program};
pub use programs::Search;
pub use scratch::choose_parent as choose_scratch_parent;
pub use view::{Additions, Anchor, FileView, Surroundings, conda_prefixes, decide as decide_view};

/// Call this before any thread exists, since reading the umask changes it for a moment.
pub fn current_caller() -> Caller {
    use rustix::process::{Rlimit, getegid, geteuid, getgroups, getrlimit, umask};
    let mask = umask(rustix::fs::Mode::empty());
    umask(mask);
    Caller {
        uid: geteuid().as_raw(),
        gid: getegid().as_raw(),
        groups: getgroups().unwrap_or_default().into_iter().map(|group| group.as_raw()).collect(),
        umask: mask.as_raw_mode(),
        limits: INHERITED_LIMITS.map(getrlimit).map(|Rlimit { current, maximum }| (current, maximum)).into(),
    }
}

/// Traces each mount and each file that is masked, never with its content.
pub fn trace_view(plan: &Plan) {
    for Mount { path, content, .. } in &plan.mounts {
        match content {
            Content::Text(_) | Content::Bytes(_) => tracing::debug!("mount {}: a file of our making", path.display()),
            Content::Folder { access, masks } => {
                tracing::debug!("mount {}: {access:?}", path.display());
                for Mask { path: inner, cover } in masks {
                    let fate = match cover {
                        Cover::Hidden => "hidden",
                        Cover::Text(_) | Cover::Bytes(_) => "replaced",
                        Cover::Blanked(_) => "cleaned of its secrets",
                    };
                    tracing::debug!("file {}: {fate}", path.join(inner).display());
                }
            }
            other => tracing::debug!("mount {}: {other:?}", path.display()),
        }
    }
}
