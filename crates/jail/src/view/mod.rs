//! Builds the new root from the plan's allow-list.
//!
//! Sources are opened with the caller's rights, and no link is followed. Mounts are made from descriptors.

mod base;
pub mod kernel_folders;
pub mod mounting;
mod overlay;
mod root_caller;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use protocol::{
    Access, Cause, Content, Failure, Fd, Mask, Mount, OtherKernel, Plan, Route, Scratch, Spec, Step, View, Writable,
};
use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;
use rustix::mount;
use sys::Beneath;
use sys::mounts::restrict;

use crate::log::{self, OrLog};
use base::{Base, clear_the_way};
use mounting::{
    HARMLESS, READ_ONLY, attach, copy_mount, copy_tree, make_file, open_source, relative, tmpfs, write_file,
};

pub struct Root {
    pub folder: Beneath,
    workspace: Beneath,
    scratch: Beneath,
    skipped: Vec<Failure>,
}

impl Root {
    /// Makes it this process's root, and returns its `/proc`.
    pub fn enter(&self) -> Result<Fd, Failure> {
        let proc = self.folder.folder(Path::new("proc")).step("open /proc in the sandbox")?;
        pivot(&self.folder).step("switch to the sandbox's root").map(|()| Fd(proc.into()))
    }

    pub fn copy(&self) -> io::Result<Fd> {
        copy_tree(self.folder.as_fd(), mount::OpenTreeFlags::AT_RECURSIVE, mount::MountAttrFlags::empty()).map(Fd)
    }

    /// Covers one of its folders with another.
    pub fn show_instead(&self, shown: &Path, covered: &Path) -> io::Result<()> {
        let copy = copy_mount(&self.folder.folder(relative(shown))?, HARMLESS | READ_ONLY)?;
        attach(copy, &self.folder.folder(relative(covered))?).map(drop)
    }

    pub fn into_view(self, proc: Fd, other_kernel: Option<OtherKernel>) -> View {
        let (workspace, scratch) = (Fd(self.workspace.into()), Fd(self.scratch.into()));
        View { workspace, scratch, proc, other_kernel, skipped: self.skipped }
    }
}

/// From here on, this process uses files with the caller's rights.
pub fn build(spec: &Spec) -> Result<Root, Failure> {
    let (&Spec { route, ref plan, .. }, Base { root, layers }) = (spec, Base::lay(spec)?);
    let to_seal = vec![root.as_fd().try_clone_to_owned().step("open the sandbox's root")?];
    let mut builder = Builder { plan, has_image: spec.image.is_some(), root, layers, to_seal, skipped: Vec::new() };
    for entry in &plan.mounts {
        match builder.add(entry).step(format_args!("show {} in the sandbox", entry.path.display())) {
            Err(failure) if entry.optional => builder.skip(entry, failure)?,
            // Containers mask parts of these two, and the kernel then keeps a user namespace from mounting them.
            Err(failure) if route == Route::Rootless && matches!(entry.content, Content::Proc | Content::Sys) => {
                return Err(Failure { cause: Cause::Privilege, ..failure });
            }
            result => result?,
        }
    }
    let sealed = builder.to_seal.iter().try_for_each(|mount| restrict(mount, READ_ONLY, false));
    sealed.step("make the root read-only")?;
    let mut workspace = builder.root.folder(relative(&plan.workspace)).step("open the workspace in the sandbox")?;
    if let Some(writable) = &plan.writable_only {
        // The supervisor gets a copy without the writable mounts, which it could not enter once the sandbox has ended.
        workspace = copy_mount(&workspace, HARMLESS).step("open the workspace in the sandbox")?.into();
        builder.seal_workspace(writable).step("make the workspace read-only")?;
    }
    let Builder { root, layers, skipped, .. } = builder;
    log::step(format_args!("built the root from {} entries", plan.mounts.len()));
    Ok(Root { folder: root, workspace, scratch: layers.scratch, skipped })
}

fn pivot(root: &Beneath) -> rustix::io::Result<()> {
    rustix::process::fchdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", mount::UnmountFlags::DETACH)?;
    rustix::process::chdir("/")
}

struct Builder<'a> {
    plan: &'a Plan,
    has_image: bool,
    root: Beneath,
    layers: overlay::Layers,
    /// Folders that turn read-only once the mount points in them exist.
    to_seal: Vec<OwnedFd>,
    skipped: Vec<Failure>,
}

impl Builder<'_> {
    fn add(&mut self, Mount { path, content, .. }: &Mount) -> io::Result<()> {
        let place = relative(path);
        if self.has_image {
            clear_the_way(&self.root, place);
        }
        match content {
            Content::Folder { access, masks } => self.add_folder(path, *access, masks),
            Content::File => self.bind_file(path, path, FileType::RegularFile),
            Content::Moved(source) => self.bind_file(source, path, FileType::RegularFile),
            Content::Socket => self.bind_file(path, path, FileType::Socket),
            // An image's own folder stays.
            Content::Link(_) if self.has_image && self.root.folder(place).is_ok() => Ok(()),
            Content::Link(target) => {
                let parent = self.root.make_folder(place.parent().unwrap_or(place), 0o755)?;
                Ok(fs::symlinkat(target, parent, path.file_name().ok_or(Errno::INVAL)?)?)
            }
            Content::Text(text) => write_file(&self.root, place, text.as_bytes()),
            Content::Bytes(bytes) => write_file(&self.root, place, bytes),
            Content::Fresh { name, mode } => {
                let folder = self.layers.scratch.make_folder(Path::new(name), *mode)?;
                self.attach_folder(copy_mount(&folder, HARMLESS)?, path).map(drop)
            }
            Content::Supplied { name } => {
                let folder = self.layers.scratch.make_folder(Path::new(name), 0o700)?;
                self.attach_folder(copy_mount(&folder, HARMLESS | READ_ONLY)?, path).map(drop)
            }
            Content::Empty => self.add_empty(path),
            Content::MountPoint => self.root.make_folder(place, 0o755).map(drop),
            Content::Proc => kernel_folders::proc(&self.root.make_folder(place, 0o755)?, self.plan),
            Content::Sys => kernel_folders::sys(&self.root.make_folder(place, 0o755)?),
            Content::Dev => kernel_folders::dev(&self.root.make_folder(place, 0o755)?, self.plan.caps.memory.value),
        }
    }

    /// The overlay of a folder above would show what the missing mount covers on the runner, which was not swept.
    fn skip(&mut self, Mount { path, content, .. }: &Mount, failure: Failure) -> Result<(), Failure> {
        match content {
            _ if self.root.stat(relative(path)).is_err() => {}
            Content::Folder { .. } => self.add_empty(path).step(format_args!("cover {}", path.display()))?,
            Content::File => return Err(failure),
            _ => {}
        }
        self.skipped.push(failure);
        Ok(())
    }

    fn add_folder(&mut self, path: &Path, access: Access, masks: &[Mask]) -> io::Result<()> {
        let source = Beneath::from(open_source(path)?);
        let mut masks = masks.to_vec();
        if access == Access::Public && self.plan.caller.uid == 0 && !self.layers.can_mount_as_nobody() {
            root_caller::mask_private(&source, Path::new(""), &mut masks)?;
        }
        let is_workspace = path == self.plan.workspace;
        let mounted = match is_workspace && self.plan.caller.uid == 0 {
            true => self.mount_roots_workspace(&source, &masks),
            false => self.layers.mount(&source, access, &masks, &Scratch::changes_to(path)),
        };
        match mounted {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput && self.layers.route == Route::Rootless => {
                if access == Access::Throwaway {
                    let text = "without privilege, a writable overlay needs a folder that holds no other mount";
                    return Err(io::Error::new(io::ErrorKind::PermissionDenied, text));
                }
                self.add_piecemeal(path, &source, access, &masks)
            }
            mounted => {
                let mount = self.attach_folder(mounted?, path)?;
                if self.plan.writable_only.is_some() && !is_workspace && path.starts_with(&self.plan.workspace) {
                    self.to_seal.push(mount);
                }
                Ok(())
            }
        }
    }

    /// Shows a checkout that another user made as root's own, and says so if some of it stays closed to writes.
    fn mount_roots_workspace(&mut self, source: &Beneath, masks: &[Mask]) -> io::Result<OwnedFd> {
        let (mut owners, changes) = (root_caller::owners(source)?, Scratch::changes_to(&self.plan.workspace));
        let mapped = owners.first().filter(|owner| **owner != 0).and_then(|owner| {
            let view = self.layers.as_roots(source, *owner).or_log("map the workspace's owner")?;
            self.layers.mount(&view, Access::Throwaway, masks, &changes).or_log("overlay the mapped workspace")
        });
        let writable = if mapped.is_some() { owners[0] } else { 0 };
        owners.retain(|owner| *owner != writable);
        if let Some(owner) = owners.first() {
            let text = format!(
                "write access to the workspace's files that belong to uid {owner}, since the tests have none of \
                 root's capabilities; if they need it, run `chown -R 0 {}` in an earlier step",
                self.plan.workspace.display()
            );
            self.skipped.push(Failure::new(Cause::Other, text));
        }
        mapped.map_or_else(|| self.layers.mount(source, Access::Throwaway, masks, &changes), Ok)
    }

    /// A user namespace may not overlay a folder that holds other mounts, as a container's `/etc` does.
    /// Such a folder is rebuilt from its entries.
    fn add_piecemeal(&mut self, path: &Path, source: &Beneath, access: Access, masks: &[Mask]) -> io::Result<()> {
        let inner_mounts = sys::mounts::table()?;
        if !inner_mounts.iter().any(|mount| mount.point != path && mount.point.starts_with(path)) {
            return Err(Errno::INVAL.into());
        }
        self.add_empty(path)?;
        for (name, kind) in
            source.entries(Path::new(""))?.filter(|(name, _)| masks.iter().all(|mask| mask.path != *name))
        {
            let inner = |mask: &Mask| {
                Some(Mask { path: mask.path.strip_prefix(&name).ok()?.into(), cover: mask.cover.clone() })
            };
            let path = path.join(&name);
            let content = match kind {
                FileType::Directory => Content::Folder { access, masks: masks.iter().filter_map(inner).collect() },
                FileType::RegularFile => Content::File,
                FileType::Symlink => Content::Link(path.read_link()?),
                _ => continue,
            };
            self.add(&Mount { path, content, optional: false })?;
        }
        for mask in masks.iter().filter(|mask| mask.path.components().count() == 1) {
            if let Some(content) = mask.cover.bytes().map(|bytes| Content::Bytes(bytes.into())) {
                self.add(&Mount { path: path.join(&mask.path), content, optional: false })?;
            }
        }
        Ok(())
    }

    fn add_empty(&mut self, path: &Path) -> io::Result<()> {
        let mount = self.attach_folder(tmpfs()?, path)?;
        self.to_seal.push(mount);
        Ok(())
    }

    fn bind_file(&self, source: &Path, path: &Path, expected: FileType) -> io::Result<()> {
        let source = open_source(source)?;
        if FileType::from_raw_mode(fs::fstat(&source)?.st_mode) != expected {
            return Err(io::Error::other("it is another kind of file than was planned"));
        }
        attach(copy_mount(&source, HARMLESS | READ_ONLY)?, &make_file(&self.root, relative(path), OFlags::RDONLY)?)
            .map(drop)
    }

    fn attach_folder(&self, mount: OwnedFd, path: &Path) -> io::Result<OwnedFd> {
        attach(mount, &self.root.make_folder(relative(path), 0o755)?)
    }

    /// The writable paths become mounts of their own, which the workspace's read-only flag does not reach.
    fn seal_workspace(&self, writable: &[Writable]) -> io::Result<()> {
        let workspace = self.root.folder(relative(&self.plan.workspace))?;
        for Writable { path, is_folder } in writable {
            let place: OwnedFd = match is_folder {
                true => workspace.make_folder(path, 0o755)?.as_fd().try_clone_to_owned()?,
                false => make_file(&workspace, path, OFlags::RDONLY)?,
            };
            // With the mounts beneath it, since some of them hide things.
            attach(copy_tree(place.as_fd(), mount::OpenTreeFlags::AT_RECURSIVE, HARMLESS)?, &place)?;
        }
        restrict(&workspace, READ_ONLY, false)
    }
}
