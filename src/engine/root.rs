//! The engine's root folder. Of the runner it has only programs and libraries, so a mount that slipped past the
//! filter would find no secret.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use protocol::{RUNTIME_STATE, RUNTIME_VIEW};
use rustix::mount::{self, MountAttrFlags, MountFlags, UnmountFlags, mount_bind_recursive};

use super::Order;
use crate::wiring::ROUTER_V4;

pub const PROGRAMS: &str = "/programs";
pub const STORE: &str = "/store";
pub const VIEW: &str = "/view";
pub const SETTINGS: &str = "/etc/daemon.json";

#[rustfmt::skip]
const SYSTEM: [&str; 11] = [
    "/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix/store", "/etc/alternatives", "/etc/ld.so.cache", "/etc/os-release",
    "/etc/protocols", "/sys/fs/cgroup",
];
const HARMLESS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Call this in the engine's network namespace, which `/sys` then describes.
pub fn enter(order: &Order) -> io::Result<()> {
    std::env::set_current_dir(RUNTIME_STATE)?;
    for folder in ["etc", "run", "sys", "tmp", "var", PROGRAMS, STORE] {
        fs::create_dir(inside(folder))?;
    }
    symlink("/run", "var/run")?;
    mount::mount("sysfs", "sys", "sysfs", HARMLESS | MountFlags::NOEXEC | MountFlags::RDONLY, None)?;
    let programs = order.programs.iter().map(|(_, path)| path.as_path());
    for path in SYSTEM.map(Path::new).into_iter().filter(|path| path.exists()).chain(programs) {
        if path.starts_with("/sys") || !inside(path).exists() {
            show_read_only(path, path)?;
        }
    }
    order.programs.iter().try_for_each(|(name, path)| symlink(path, inside(PROGRAMS).join(name)))?;
    // A container may have a `/proc` of its own only if a whole one is in sight.
    show("/proc", "/proc")?;
    // Its root may be the machine's uid 0, which most of these obey.
    show_read_only("/proc/sys", "/proc/sys")?;
    show("/proc/sys/net", "/proc/sys/net")?;
    show(RUNTIME_VIEW, VIEW)?;
    show(Path::new(RUNTIME_VIEW).join("dev"), "/dev")?;
    match order.in_memory {
        Some(size) => mount::mount("tmpfs", inside(STORE), "tmpfs", HARMLESS, &*CString::new(format!("size={size}"))?)?,
        None => show(&order.store, STORE)?,
    }
    let files = [
        ("etc/passwd", "root:x:0:0::/run:/bin/sh\n"),
        ("etc/group", "root:x:0:\n"),
        ("etc/hosts", "127.0.0.1 localhost\n"),
        ("etc/resolv.conf", &resolver_settings()),
        (SETTINGS, "{}"),
    ];
    files.iter().try_for_each(|(path, text)| fs::write(inside(path), text))?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

/// The tests' own, but for the server: the gateway answers at any address, and Docker drops one on loopback.
fn resolver_settings() -> String {
    let tests = sys::read_small(format!("{RUNTIME_VIEW}/etc/resolv.conf")).unwrap_or_default();
    let others = tests.lines().filter(|line| !line.starts_with("nameserver"));
    others.fold(format!("nameserver {ROUTER_V4}\n"), |text, line| text + line + "\n")
}

fn inside(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()).into()
}

fn show(source: impl AsRef<Path>, path: impl AsRef<Path>) -> io::Result<()> {
    let (source, place) = (source.as_ref(), inside(path));
    let bind = || {
        fs::create_dir_all(if source.is_dir() { &place } else { place.parent().unwrap_or(&place) })?;
        if !place.exists() {
            fs::write(&place, "")?;
        }
        Ok(mount_bind_recursive(source, &place)?)
    };
    bind().map_err(|error: io::Error| io::Error::other(format!("cannot show it {}: {error}", source.display())))
}

fn show_read_only(source: impl AsRef<Path>, path: impl AsRef<Path>) -> io::Result<()> {
    show(source, &path)?;
    let mount = rustix::fs::open(inside(path), rustix::fs::OFlags::PATH, rustix::fs::Mode::empty())?;
    sys::mounts::restrict(mount, MountAttrFlags::MOUNT_ATTR_RDONLY, true)
}
