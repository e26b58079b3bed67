//! Leaves the monitor and this process with what tests have in the default backend: the view, the sandbox's network,
//! no capability, and the system call filter.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use protocol::{Caps, RUNTIME_VIEW};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::mount::{self, UnmountFlags};
use rustix::process;
use sys::privilege;

pub fn this_thread(caps: &Caps) -> io::Result<()> {
    privilege::drop_capabilities()?;
    privilege::install_seccomp(&jail::seccomp::filter(caps.cpus.is_some(), caps.largest_allocation))
}

/// The monitor has loaded its files by now. It shares this mount namespace, so its root changes with ours.
pub fn enter_view() -> io::Result<()> {
    // A mount that came from another user namespace cannot become the root, but a copy can.
    mount::mount_bind_recursive(RUNTIME_VIEW, RUNTIME_VIEW)?;
    process::chdir(RUNTIME_VIEW)?;
    process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(process::chdir("/")?)
}

/// The view refuses writes itself. With this, the guest gives the same error before it asks.
pub fn read_only_parts() -> io::Result<Vec<(PathBuf, bool)>> {
    let is_read_only = |path: &Path| statvfs(path).ok().map(|facts| facts.f_flag.contains(StatVfsMountFlags::RDONLY));
    let points = BTreeSet::from_iter(sys::mounts::table()?.into_iter().map(|mount| mount.point));
    let part = |point: &PathBuf| {
        let (inside, own) = (point.strip_prefix(RUNTIME_VIEW).ok()?, is_read_only(point)?);
        let differs = inside == Path::new("") || is_read_only(point.parent()?) != Some(own);
        differs.then(|| (inside.to_owned(), own))
    };
    Ok(points.iter().filter_map(part).collect())
}
