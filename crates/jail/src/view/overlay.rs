//! Overlays of the runner's folders. Masks are an extra layer on top of the real folder, which is never touched.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use protocol::{Access, Blanks, Caller, Cover, Mask, Route};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags};
use sys::Beneath;
use sys::privilege::set_file_identity;

use super::mounting::{HARMLESS, READ_ONLY, attach, copy_mount, make_file, new_mount, open_source, write_file};
use super::root_caller;
use crate::log::OrLog;

/// Gives files their folder's device although the layers lie on different file systems.
const ONE_DEVICE: (&str, &str) = ("xino", "on");
const NOBODY: (u32, u32) = (65_534, 65_534);

pub struct Layers {
    pub route: Route,
    /// This process's uid and gid, where the caller's stand in for them.
    own_identity: (u32, u32),
    pub scratch: Beneath,
    /// In memory, and gone with the mount namespace.
    staging: Beneath,
    count: u32,
}

impl Layers {
    pub fn new(route: Route, own_identity: (u32, u32), scratch: Beneath, staging: Beneath) -> Self {
        Self { route, own_identity, scratch, staging, count: 0 }
    }

    /// Whether an overlay can be mounted with the rights of a user who owns nothing.
    pub fn can_mount_as_nobody(&self) -> bool {
        // The kernel ignores an id that this user namespace lacks, and says nothing.
        self.route == Route::Root && with_identity(NOBODY, || set_file_identity(NOBODY.0, NOBODY.1)) == NOBODY
    }

    /// A view of `source` in which the files of `owner` belong to root.
    pub fn as_roots(&self, source: &Beneath, owner: u32) -> io::Result<Beneath> {
        let view = copy_mount(source, HARMLESS | READ_ONLY)?;
        sys::mounts::map_owners(&view, root_caller::swapping_namespace(owner)?)?;
        Ok(attach(view, &self.staging.make_folder(&self.name("mapped"), 0o700)?)?.into())
    }

    /// Mounts an image on the staging folder `name`, writable so that mount points can be made in it.
    pub fn mount_image(&self, layers: &[PathBuf], caller: &Caller, name: &Path) -> io::Result<Beneath> {
        let layers =
            layers.iter().map(|layer| open_source(layer).map(Beneath::from)).collect::<io::Result<Vec<_>>>()?;
        let [upper, work] = ["image-upper", "image-work"].map(|name| self.scratch.make_folder(name.as_ref(), 0o755));
        let (upper, work, place) = (upper?, work?, self.staging.make_folder(name, 0o755)?);
        let lower = layers.iter().map(path_of).collect::<Vec<_>>().join(":");
        // Only root's store marks replaced folders with trusted attributes.
        let variant = if caller.uid == 0 && self.route == Route::Root { "" } else { ",userxattr" };
        let options =
            format!("lowerdir={lower},upperdir={},workdir={},volatile{variant}", path_of(&upper), path_of(&work));
        let (options, flags) = (CString::new(options)?, MountFlags::NOSUID | MountFlags::NODEV);
        // The newer calls take too short a list of layers.
        with_identity(self.own_identity, || mount::mount("overlay", path_of(&place), "overlay", flags, &*options))?;
        self.staging.folder(name)
    }

    /// Returns the overlay, not yet attached. Writes to it go to the folder `changes` of the scratch folder.
    pub fn mount(&mut self, source: &Beneath, access: Access, masks: &[Mask], changes: &Path) -> io::Result<OwnedFd> {
        self.count += 1;
        // An overlay works with its mounter's rights, and a writable one needs root's to keep files' owners.
        with_identity(self.own_identity, || match access {
            Access::Throwaway => self.writable(source, masks, changes),
            Access::ReadOnly | Access::Public => {
                // Even when empty, since an overlay needs two layers.
                let top = self.mask_layer(&self.staging, source, masks)?;
                // Without this, a folder that the caller may not enter would open with the mounter's rights.
                imitate(&top, Path::new("."), &self.top_folder(source, access)?)?;
                let layers = format!("{}:{}", path_of(&top), path_of(source));
                let mount = || new_mount("overlay", &[("lowerdir", &layers), ONE_DEVICE], HARMLESS | READ_ONLY);
                if access == Access::Public && self.route == Route::Root {
                    with_identity(NOBODY, mount)
                } else {
                    mount()
                }
            }
        })
    }

    fn writable(&self, source: &Beneath, masks: &[Mask], changes: &Path) -> io::Result<OwnedFd> {
        // With every layer on one file system, files and their folders show the same device, as outside.
        let top = (!masks.is_empty()).then(|| self.mask_layer(&self.scratch, source, masks)).transpose()?;
        let lower = top.iter().chain([source]).map(path_of).collect::<Vec<_>>().join(":");
        let upper = self.scratch.make_folder(changes, 0o700)?;
        imitate(&self.scratch, changes, &self.top_folder(source, Access::Throwaway)?)?;
        let work = self.scratch.make_folder(&self.name("work"), 0o700)?;
        // Renaming a folder that existed before takes `redirect_dir`, which only real root gets.
        let variant = if self.route == Route::Rootless { ("userxattr", "") } else { ("redirect_dir", "on") };
        let (upper, work) = (path_of(&upper), path_of(&work));
        // Without `volatile`, the end of each run would wait for the whole disk to be synced.
        // With `metacopy`, a kept file's bytes could lie in a real file that has just been replaced.
        let options = [
            ("lowerdir", &*lower),
            ("upperdir", &upper),
            ("workdir", &work),
            ("volatile", ""),
            ("metacopy", "off"),
            ONE_DEVICE,
            // Keeps hard links linked when they are written. Without real root, the kernel goes on without it.
            ("index", "on"),
            variant,
        ];
        new_mount("overlay", &options, HARMLESS).or_else(|error| match error.kind() {
            // We are root only in some container's user namespace.
            io::ErrorKind::PermissionDenied => {
                new_mount("overlay", &[&options[..options.len() - 1], &[("userxattr", "")]].concat(), HARMLESS)
            }
            _ => Err(error),
        })
    }

    /// Root may use any folder, which its tests may only as the owner. A container job's workspace is the runner's.
    fn top_folder(&self, source: &Beneath, access: Access) -> io::Result<Stat> {
        let mut facts = fs::fstat(source)?;
        if self.route == Route::Root && access != Access::Public {
            facts.st_uid = 0;
        }
        Ok(facts)
    }

    fn name(&self, role: &str) -> PathBuf {
        format!("{}-{role}", self.count).into()
    }

    fn mask_layer(&self, base: &Beneath, source: &Beneath, masks: &[Mask]) -> io::Result<Beneath> {
        let layer = base.make_folder(&self.name("masks"), 0o755)?;
        let mut folders = std::collections::BTreeSet::new();
        for Mask { path, cover } in masks {
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
            folders.extend(parent.ancestors());
            match cover {
                Cover::Blanked(blanks) if blanked_copy(source, &layer, path, blanks)? => {}
                Cover::Hidden | Cover::Blanked(_) => {
                    fs::mknodat(layer.make_folder(parent, 0o755)?, name, FileType::CharacterDevice, Mode::empty(), 0)?
                }
                Cover::Text(_) | Cover::Bytes(_) => {
                    write_file(&layer, path, cover.bytes().unwrap_or_default())?;
                    match source.stat(path) {
                        Ok(real) if FileType::from_raw_mode(real.st_mode).is_file() => imitate(&layer, path, &real)?,
                        _ => {}
                    }
                }
            }
        }
        // An overlay shows each folder with the owner and mode that it has in the topmost layer.
        for folder in folders.into_iter().rev() {
            match source.stat(folder) {
                // A new file may lie in a new folder.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                real => imitate(&layer, &Path::new(".").join(folder), &real?)?,
            }
        }
        Ok(layer)
    }
}

/// Returns false, and leaves no copy, if the file is no longer the one that was swept. It is read with our rights, so the
/// copy takes its owner and mode.
fn blanked_copy(source: &Beneath, layer: &Beneath, path: &Path, blanks: &Blanks) -> io::Result<bool> {
    let Some(real) = source.file(path).or_log("open a file to clean") else { return Ok(false) };
    if !blanks.copy(&real, &File::from(make_file(layer, path, OFlags::RDWR)?))? {
        return Ok(fs::unlinkat(layer, path, AtFlags::empty()).map(|()| false)?);
    }
    imitate(layer, path, &fs::fstat(&real)?).map(|()| true)
}

fn imitate(base: &Beneath, path: &Path, real: &Stat) -> io::Result<()> {
    let (owner, group) = (Uid::from_raw(real.st_uid), Gid::from_raw(real.st_gid));
    match fs::chownat(base, path, Some(owner), Some(group), AtFlags::SYMLINK_NOFOLLOW) {
        // An unprivileged user namespace knows one user only.
        Ok(()) | Err(Errno::INVAL) => Ok(fs::chmodat(base, path, Mode::from_raw_mode(real.st_mode), AtFlags::empty())?),
        Err(error) => Err(error.into()),
    }
}

fn with_identity<T>((uid, gid): (u32, u32), action: impl FnOnce() -> T) -> T {
    let (uid, gid) = set_file_identity(uid, gid);
    let result = action();
    set_file_identity(uid, gid);
    result
}

fn path_of(folder: &Beneath) -> String {
    format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd())
}
