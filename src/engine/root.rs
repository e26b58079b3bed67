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
/// Where `dockerd` looks for its proxy, in its order.
const PROXY_FOLDERS: &str = "/usr/local/libexec/docker /usr/libexec/docker /usr/local/lib/docker /usr/lib/docker \
    /usr/local/libexec /usr/libexec /programs /usr/sbin /usr/bin";
const HARMLESS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Call this in the engine's network namespace, which `/sys` then describes.
pub fn enter(order: &Order) -> io::Result<()> {
    std::env::set_current_dir(RUNTIME_STATE)?;
    for folder in ["etc", "run", "sys", "tmp", "var", PROGRAMS, STORE] {
        fs::create_dir(inside(folder))?;
    }
    symlink("/run", "var/run")?;
    mount::mount("sysfs", "sys", "sysfs", HARMLESS | MountFlags::NOEXEC | MountFlags::RDONLY, None)?;
    for path in SYSTEM.map(Path::new).into_iter().filter(|path| path.exists()) {
        if path.starts_with("/sys") || !inside(path).exists() {
            show_read_only(path, path)?;
        }
    }
    order.programs.iter().try_for_each(|(name, path)| add_program(name, path))?;
    // Before release 28, `dockerd` takes this for its proxy when it sees RootlessKit.
    let mut proxies = PROXY_FOLDERS.split(' ').map(|folder| Path::new(folder).join("docker-proxy"));
    if let Some(proxy) = proxies.find(|path| inside(path).symlink_metadata().is_ok()) {
        symlink(proxy, inside(PROGRAMS).join("rootlesskit-docker-proxy"))?;
    }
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
        // The default from release 29 on, containerd's store, gives images other ids than those that the filter knows.
        (SETTINGS, r#"{"features": {"containerd-snapshotter": false}}"#),
    ];
    files.iter().try_for_each(|(path, text)| fs::write(inside(path), text))?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn add_program(name: &str, path: &Path) -> io::Result<()> {
    let place = inside(path);
    if !place.exists() {
        // From release 1.2 on it runs itself through an overlay of its folder, which shows what lies beneath a mount.
        if name == "runc" {
            fs::create_dir_all(place.parent().unwrap_or(&place))?;
            fs::copy(path, &place)?;
        }
        show_read_only(path, path)?;
    }
    symlink(path, inside(PROGRAMS).join(name))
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
