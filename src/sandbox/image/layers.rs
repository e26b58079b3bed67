//! Applies an untrusted image's layers to one folder, with the caller's own rights.
//!
//! The kernel resolves each entry's folder as if ours were `/`, and the entry itself is made anew, never followed.
//! Owners, devices, pipes, setuid bits and extended attributes are left out.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use flate2::bufread::MultiGzDecoder;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use sys::Beneath;
use tar::{Entry, EntryType};

use super::archive::{Archive, is_gzip};
use super::bounds::{self, Allowance, LARGEST_IMAGE, Room};
use super::manifest::{Layer, digest_in, mismatch};
use crate::digest::{Hashing, sha256_of};
use crate::trace::is_absent;

const MOST_ENTRIES: u64 = 2_000_000;
/// What an entry is taken to cost on the disk, beside its content.
const BLOCK: u64 = 4096;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
/// This program and its libraries are shown here, and load nothing that an image put beside them.
const RESERVED: &str = ".contain-tests";

/// Returns the bytes that they took, at most.
pub fn unpack(archive: &Archive, layers: &[Layer], folder: &Path) -> io::Result<u64> {
    let sizes = layers.iter().map(|layer| Ok(archive.member(&layer.member)?.limit()));
    if sizes.sum::<io::Result<u64>>()? > LARGEST_IMAGE {
        return Err(bounds::too_large());
    }
    let mut tree = Tree::new(folder)?;
    for (number, layer) in (1..).zip(layers) {
        tree.add_verified(archive, layer).map_err(|error| io::Error::other(format!("layer {number}: {error}")))?;
    }
    remove(&tree.root, RESERVED.as_ref()).map(|()| tree.room.used)
}

/// For an image that another program unpacks: whether that stays within the same limits.
pub fn check_size(archive: &Archive, layers: &[Layer], room: &mut Room) -> io::Result<()> {
    for layer in layers {
        let allowance = Allowance::new();
        for entry in tar::Archive::new(allowance.meter(decompressed(archive, &layer.member)?)).entries()? {
            let entry = entry?;
            room.take(entry.size().saturating_add(BLOCK))?;
            allowance.renew(stored_size(&entry)?);
        }
    }
    Ok(())
}

fn decompressed<'a>(archive: &'a Archive, member: &str) -> io::Result<Box<dyn Read + 'a>> {
    let mut stored = BufReader::with_capacity(1 << 16, archive.member(member)?);
    Ok(match is_gzip(&mut stored)? {
        true => Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(stored))),
        false => Box::new(stored),
    })
}

/// A sparse file's holes are not in the archive.
fn stored_size(entry: &Entry<'_, impl Read>) -> io::Result<u64> {
    if entry.header().entry_type().is_gnu_sparse() { entry.header().entry_size() } else { Ok(entry.size()) }
}

struct Tree {
    root: Beneath,
    room: Room,
    entries: u64,
    /// The paths that this layer has made, which its whiteouts spare. As hashes, since a path may be long.
    own: HashSet<u64>,
    /// The folders that hold nothing of the lower layers any more.
    emptied: HashSet<u64>,
    hasher: RandomState,
}

impl Tree {
    fn new(folder: &Path) -> io::Result<Self> {
        let (root, room) = (Beneath::open(folder)?.rooted(), Room::in_folder(folder)?);
        Ok(Self { root, room, entries: 0, own: HashSet::new(), emptied: HashSet::new(), hasher: RandomState::new() })
    }

    fn add_verified(&mut self, archive: &Archive, Layer { member, content }: &Layer) -> io::Result<()> {
        let content = content.strip_prefix("sha256:").ok_or_else(|| io::Error::other("its digest is not sha256"))?;
        if let Some(promised) = digest_in(member).filter(|promised| *promised != content)
            && sha256_of(archive.member(member)?)? != promised
        {
            return Err(mismatch(member));
        }
        let mut input = Hashing::new(decompressed(archive, member)?);
        self.add_layer(&mut input)?;
        if input.finish() == content { Ok(()) } else { Err(mismatch(member)) }
    }

    fn add_layer(&mut self, input: impl Read) -> io::Result<()> {
        (self.own, self.emptied) = Default::default();
        let (allowance, mut position) = (Allowance::new(), 0);
        let mut tar = tar::Archive::new(allowance.meter(input));
        for entry in tar.entries()? {
            let mut entry = entry?;
            let headers = entry.raw_file_position().saturating_sub(position);
            self.count(entry.size().saturating_add(headers.max(BLOCK)))?;
            position = entry.raw_file_position() + stored_size(&entry)?;
            allowance.renew(stored_size(&entry)?);
            let path = inside(&entry.path()?)?;
            self.add(&path, &mut entry).map_err(|error| io::Error::other(format!("{path:?}: {error}")))?;
        }
        // The digest covers the padding too.
        io::copy(&mut tar.into_inner(), &mut io::sink()).map(drop)
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.entries += 1;
        if self.entries > MOST_ENTRIES {
            return Err(io::Error::other(format!("the image has over {MOST_ENTRIES} entries")));
        }
        self.room.take(bytes)
    }

    fn add(&mut self, path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let kind = match entry.header().entry_type() {
            EntryType::XGlobalHeader => return Ok(()),
            // As the oldest format marks them.
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => EntryType::Directory,
            kind => kind,
        };
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(OPAQUE) => return self.empty(parent),
            Some(b"" | b"." | b"..") => return Err(io::Error::other("this whiteout names no file")),
            Some(deleted) => return self.drop_lower(parent, OsStr::from_bytes(deleted)),
            None => self.claim(path)?,
        }
        let folder = self.make_folder(parent)?;
        if kind != EntryType::Directory || !is_folder(&folder, name) {
            remove(&folder, name)?;
        }
        // The tests and the cache's clean-up act as the owner.
        let mode = |owners: u32| entry.header().mode().map(|mode| Mode::from_raw_mode(mode & 0o777 | owners));
        let target = || entry.link_name()?.ok_or_else(|| io::Error::other("this link leads nowhere"));
        match kind {
            EntryType::Directory => make_one_folder(&folder, name, mode(0o700)?),
            EntryType::Symlink => Ok(fs::symlinkat(&*target()?, &folder, name)?),
            EntryType::Link => {
                let target = inside(&target()?)?;
                let (place, linked) = target.parent().zip(target.file_name()).ok_or(Errno::PERM)?;
                Ok(fs::linkat(self.root.folder(place)?, linked, &folder, name, AtFlags::empty())?)
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mode = mode(0o400)?;
                write_file(&folder, name, mode, entry)
            }
            _ => Ok(()),
        }
    }

    /// A folder that the layer only implies counts as an entry.
    fn claim(&mut self, path: &Path) -> io::Result<()> {
        self.own.insert(self.hasher.hash_one(path));
        for folder in path.ancestors().skip(1) {
            if !self.own.insert(self.hasher.hash_one(folder)) {
                break;
            }
            self.count(BLOCK)?;
        }
        Ok(())
    }

    fn make_folder(&self, path: &Path) -> io::Result<Beneath> {
        match (self.root.folder(path), path.parent().zip(path.file_name())) {
            (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
                make_one_folder(&self.make_folder(parent)?, name, Mode::from_raw_mode(0o755))?;
                self.root.folder(path)
            }
            (opened, _) => opened,
        }
    }

    /// A whiteout may come before or after the layer's own entries.
    fn drop_lower(&mut self, parent: &Path, name: &OsStr) -> io::Result<()> {
        let folder = match self.root.folder(parent) {
            Err(error) if is_absent(&error) => return Ok(()),
            opened => opened?,
        };
        let path = parent.join(name);
        match self.own.contains(&self.hasher.hash_one(&path)) {
            false => remove(&folder, name),
            true if is_folder(&folder, name) => self.empty(&path),
            true => Ok(()),
        }
    }

    fn empty(&mut self, path: &Path) -> io::Result<()> {
        if !self.emptied.insert(self.hasher.hash_one(path)) {
            return Ok(());
        }
        let names = match self.root.list(path) {
            Err(error) if is_absent(&error) => return Ok(()),
            entries => entries?.map(|entry| Ok(entry?.name)).collect::<io::Result<Vec<_>>>()?,
        };
        // Each counts, since many layers could list one large folder through many links.
        names.iter().try_for_each(|name| self.count(0).and_then(|()| self.drop_lower(path, name)))
    }
}

/// Relative to the image's root.
fn inside(path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().len() >= libc::PATH_MAX as usize {
        return Err(io::Error::other(format!("a path is over {} bytes", libc::PATH_MAX - 1)));
    }
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other(format!("the path {path:?} holds `..`")));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

fn is_folder(parent: &Beneath, name: &OsStr) -> bool {
    fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_dir())
}

fn make_one_folder(parent: &Beneath, name: &OsStr, mode: Mode) -> io::Result<()> {
    match fs::mkdirat(parent, name, mode) {
        Err(Errno::EXIST) if is_folder(parent, name) => {}
        Err(Errno::EXIST) => {
            return Err(io::Error::other(format!("the link {name:?} leads to no folder of the image")));
        }
        made => made?,
    }
    Ok(fs::chmodat(parent, name, mode, AtFlags::empty())?)
}

fn write_file(parent: &Beneath, name: &OsStr, mode: Mode, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(parent, name, flags, mode)?);
    if io::copy(entry, &mut file)? != entry.size() {
        return Err(io::Error::other("the layer ends inside this file"));
    }
    fs::fchmod(&file, mode)?;
    // Python's bytecode holds its source's time.
    let time = entry.header().mtime().ok().and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
    file.set_modified(time.unwrap_or(UNIX_EPOCH))
}

fn remove(parent: &Beneath, name: &OsStr) -> io::Result<()> {
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => {
            sys::remove_tree(&Path::new("/proc/self/fd").join(parent.as_fd().as_raw_fd().to_string()).join(name))
        }
        Err(error) => Err(error.into()),
    }
}
