//! The steps that every mount is made of: open a source, make a place, attach the one to the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};
use sys::Beneath;
use sys::mounts::restrict;

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub const HARMLESS: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

pub fn open_source(path: &Path) -> io::Result<OwnedFd> {
    Ok(fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// Opens a file, creating it and its parents as needed. An existing one that is only a mount point is not read.
pub fn make_file(base: &Beneath, path: &Path, access: OFlags) -> io::Result<OwnedFd> {
    if access == OFlags::RDONLY
        && let Ok(existing) = base.open_with(path, OFlags::PATH, Mode::empty())
    {
        return Ok(existing);
    }
    let create = || base.open_with(path, access | OFlags::CREATE | OFlags::EXCL, Mode::from_raw_mode(0o644));
    create().or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => base.make_folder(path.parent().unwrap_or(path), 0o755).and_then(|_| create()),
        _ => Err(error),
    })
}

/// A script or a program becomes executable.
pub fn write_file(base: &Beneath, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = std::fs::File::from(make_file(base, path, OFlags::WRONLY)?);
    if bytes.starts_with(b"#!") || bytes.starts_with(b"\x7fELF") {
        fs::fchmod(&file, Mode::from_raw_mode(0o755))?;
    }
    io::Write::write_all(&mut file, bytes)
}

/// An option with an empty value is a flag.
pub fn new_mount(kind: &str, options: &[(&str, &str)], restrictions: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(name, value) in [("source", kind)].iter().chain(options) {
        match value {
            "" => mount::fsconfig_set_flag(&context, name)?,
            _ => mount::fsconfig_set_string(&context, name, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, restrictions)?)
}

pub fn tmpfs() -> io::Result<OwnedFd> {
    new_mount("tmpfs", &[("mode", "755")], HARMLESS)
}

pub fn copy_mount(source: &impl AsFd, restrictions: MountAttrFlags) -> io::Result<OwnedFd> {
    copy_tree(source.as_fd(), OpenTreeFlags::empty(), restrictions)
}

pub fn copy_tree(source: BorrowedFd<'_>, depth: OpenTreeFlags, restrictions: MountAttrFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    let copy = mount::open_tree(source, "", flags | depth)?;
    restrict(&copy, restrictions, true)?;
    Ok(copy)
}

pub fn attach(mount: OwnedFd, place: &impl AsFd) -> io::Result<OwnedFd> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(&mount, "", place, "", flags)?;
    Ok(mount)
}

pub fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
