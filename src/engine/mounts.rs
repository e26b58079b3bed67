//! The sources of bind mounts. The tests could turn a path into a link once it has been checked, so Docker never gets
//! theirs: each is opened within their view, and mounted where they cannot reach.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use sys::Beneath;

use super::Refusal;
use super::filter::Objection;
use super::root::VIEW;

const PINS: &str = "/mounts";
const MOST_PINS: usize = 4096;
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
const HARMLESS_DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/shm"];

pub struct Mounts {
    view: Beneath,
    workspace: PathBuf,
    /// By the real path and the inode.
    pins: RefCell<HashMap<(PathBuf, u64), String>>,
}

impl Mounts {
    pub fn new(workspace: &Path) -> io::Result<Self> {
        fs::create_dir(PINS)?;
        Ok(Self { view: Beneath::open(VIEW.as_ref())?, workspace: workspace.into(), pins: RefCell::default() })
    }

    /// Returns the path to give Docker in place of `source`.
    pub fn pin(&self, source: &str, may_create: bool) -> Result<String, Objection> {
        let (path, refusal) = (Path::new(source), || Objection::from(Refusal::Mount(source.into())));
        let is_theirs = path.starts_with(&self.workspace) || path.starts_with("/tmp");
        let opened = match self.open(path) {
            _ if !path.is_absolute() => return Err(refusal()),
            Err(Errno::NOENT) if is_theirs && may_create => {
                self.view.make_folder(source.trim_start_matches('/').as_ref(), 0o755).and_then(|_| Ok(self.open(path)?))
            }
            Err(_) if !is_theirs => return Err(refusal()),
            opened => opened.map_err(io::Error::from),
        };
        let opened = opened.map_err(|error| io::Error::other(format!("cannot mount {source}: {error}")))?;
        let real = fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd()))?;
        let real = Path::new("/").join(real.strip_prefix(VIEW).map_err(|_| refusal())?);
        let is_in = |folders: &[&str]| folders.iter().any(|folder| real.starts_with(folder));
        if real == Path::new("/") || (is_in(&KERNEL_FOLDERS) && !is_in(&HARMLESS_DEVICES)) {
            return Err(refusal());
        }
        Ok(self.attach(&opened, real)?)
    }

    /// Links lead where they do for the tests.
    fn open(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
        // A rename anywhere on the machine can make the kernel ask for another try.
        let mut tries = (0..16).map(|_| openat2(self.view.as_fd(), path, flags, Mode::empty(), resolve));
        tries.find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    }

    fn attach(&self, source: &OwnedFd, real: PathBuf) -> io::Result<String> {
        let (facts, mut pins) = (fstat(source)?, self.pins.borrow_mut());
        let (key, place) = ((real, facts.st_ino), format!("{PINS}/{}", sys::random::hex::<8>()));
        if let Some(pinned) = pins.get(&key) {
            return Ok(pinned.clone());
        } else if pins.len() == MOST_PINS {
            return Err(io::Error::other(format!("one run may mount at most {MOST_PINS} paths")));
        }
        if FileType::from_raw_mode(facts.st_mode).is_dir() { fs::create_dir(&place) } else { fs::write(&place, "") }?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
        let copy = open_tree(source, "", flags | OpenTreeFlags::AT_RECURSIVE)?;
        move_mount(copy, "", CWD, &place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        pins.insert(key, place.clone());
        Ok(place)
    }
}
