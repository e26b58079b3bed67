//! Copies a folder for the tests, and later tells what they did to the copy.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps};
use sys::Beneath;

use crate::sandbox::changes::{Change, DEEPEST, unlock};
use crate::sandbox::disk;
use crate::sandbox::sweep::Queue;

/// What is known of a copy before the tests start. Paths are relative to it.
#[derive(Default)]
pub struct Copied {
    /// Each one's inode, which tells it from another that has taken its name.
    folders: HashMap<PathBuf, u64>,
    /// Sockets, pipes and what could not be read.
    left_out: HashSet<PathBuf>,
    /// Every later change has a later time.
    closed_at: (i64, i64),
}

/// One thread's part.
#[derive(Default)]
struct Part {
    bytes: u64,
    folders: Vec<(PathBuf, Stat, u64)>,
    left_out: Vec<PathBuf>,
    /// Further names of a file, each with the first.
    links: Vec<(PathBuf, PathBuf)>,
    error: Option<io::Error>,
}

struct Copier<'a> {
    source: &'a Beneath,
    target: &'a Beneath,
    exceptions: HashSet<&'a Path>,
    first_names: Mutex<HashMap<(u64, u64), PathBuf>>,
}

/// Keeps modes, times and links, as `cp -a` does. Returns the space that it takes too.
pub fn tree(source: &Beneath, target: &Beneath, exceptions: &[PathBuf]) -> io::Result<(u64, Copied)> {
    let exceptions = exceptions.iter().map(PathBuf::as_path).collect();
    let copier = Copier { source, target, exceptions, first_names: Mutex::default() };
    let parts =
        Queue::run(vec![PathBuf::new()], |folder, part: &mut Part, queue| match copier.folder(&folder, part, queue) {
            Err(error) if is_unreadable(&error) => part.left_out.push(folder),
            Err(error) => part.error = Some(error),
            Ok(()) => {}
        });
    let (mut bytes, mut copied, mut folders) = (0, Copied::default(), Vec::new());
    for part in parts {
        part.error.map_or(Ok(()), Err)?;
        part.links.iter().try_for_each(|(name, first)| fs::linkat(target, first, target, name, AtFlags::empty()))?;
        bytes += part.bytes;
        copied.left_out.extend(part.left_out);
        folders.extend(part.folders);
    }
    for (path, real, inode) in folders {
        // Its owner can always change it, and more may have to go into it.
        let folder = target.open_with(&path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?;
        imitate(&folder.into(), &real, Mode::RWXU)?;
        copied.folders.insert(path, inode);
    }
    Ok((bytes, copied))
}

/// Or gone since it was listed.
fn is_unreadable(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound)
}

fn imitate(copy: &File, real: &Stat, at_least: Mode) -> io::Result<()> {
    let time = |tv_sec, nanoseconds| Timespec { tv_sec, tv_nsec: nanoseconds as _ };
    let (last_access, last_modification) =
        (time(real.st_atime, real.st_atime_nsec), time(real.st_mtime, real.st_mtime_nsec));
    fs::fchmod(copy, Mode::from_raw_mode(real.st_mode & 0o1777) | at_least)?;
    Ok(fs::futimens(copy, &Timestamps { last_access, last_modification })?)
}

impl Copier<'_> {
    fn folder(&self, folder: &Path, part: &mut Part, queue: &Queue<PathBuf>) -> io::Result<()> {
        let (from, to) = (self.source.folder(folder)?, self.target.folder(folder)?);
        let real = fs::fstat(&from)?;
        part.bytes += disk::space_of(&real);
        part.folders.push((folder.into(), real, fs::fstat(&to)?.st_ino));
        for entry in from.list(Path::new(""))? {
            let (name, kind) = entry.map(|entry| (entry.name, entry.kind))?;
            let path = folder.join(&name);
            let copied = match kind {
                _ if self.exceptions.contains(&*path) => Ok(()),
                FileType::Directory => {
                    fs::mkdirat(&to, &name, Mode::RWXU).map(|()| queue.add(path.clone())).map_err(Into::into)
                }
                FileType::Symlink => {
                    part.bytes += disk::SMALLEST_ENTRY;
                    fs::readlinkat(&from, &name, Vec::new())
                        .and_then(|it| fs::symlinkat(it, &to, &name))
                        .map_err(Into::into)
                }
                FileType::RegularFile => self.file(&from, &to, &name, &path, part),
                _ => Err(io::ErrorKind::NotFound.into()),
            };
            match copied {
                Err(error) if is_unreadable(&error) => part.left_out.push(path),
                other => other?,
            }
        }
        Ok(())
    }

    fn file(&self, from: &Beneath, to: &Beneath, name: &OsStr, path: &Path, part: &mut Part) -> io::Result<()> {
        let mut real = from.file(Path::new(name))?;
        let facts = fs::fstat(&real)?;
        if facts.st_nlink > 1 {
            let mut first_names = self.first_names.lock().unwrap_or_else(PoisonError::into_inner);
            let first = first_names.entry((facts.st_dev, facts.st_ino)).or_insert_with(|| path.into());
            if first != path {
                part.links.push((path.into(), first.clone()));
                return Ok(());
            }
        }
        let mut copy =
            File::from(to.open_with(Path::new(name), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, Mode::RUSR)?);
        if facts.st_size > 0 {
            io::copy(&mut real, &mut copy)?;
        }
        part.bytes += disk::space_of(&facts);
        imitate(&copy, &facts, Mode::empty())
    }
}

fn changed_at(facts: &Stat) -> (i64, i64) {
    (facts.st_ctime, facts.st_ctime_nsec as i64)
}

/// By folder. A folder that is not in it has no change, at any depth.
pub type Differences = HashMap<PathBuf, BTreeMap<OsString, Change>>;

impl Copied {
    pub fn add(&mut self, place: &Path, inner: Self) {
        self.folders
            .extend(inner.folders.into_iter().map(|(path, inode)| (place.iter().chain(&path).collect(), inode)));
        self.left_out.extend(inner.left_out.into_iter().map(|path| place.join(path)));
    }

    /// Call this when the copy is complete. Files' clocks tick only every few milliseconds, so it waits for the next.
    pub fn close(&mut self, scratch: &Beneath) -> io::Result<()> {
        let now = || fs::chmodat(scratch, ".", Mode::RWXU, AtFlags::empty()).and_then(|()| fs::fstat(scratch));
        self.closed_at = changed_at(&now()?);
        while changed_at(&now()?) == self.closed_at {
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        Ok(())
    }

    pub fn differences(&self, copy: &Beneath, real: &Beneath, is_masked: &dyn Fn(&Path) -> bool) -> Differences {
        let mut found = Differences::new();
        self.compare(Path::new(""), false, &Sides { copy, real, is_masked }, &mut found);
        found
    }

    /// Says whether anything in the folder differs. All in one that `is_new` at its path does.
    fn compare(&self, folder: &Path, is_new: bool, sides: &Sides<'_>, found: &mut Differences) -> bool {
        unlock(sides.copy, folder);
        let listed =
            sides.copy.folder(folder).and_then(|open| Ok((fs::fstat(&open)?, open.entries(Path::new(""))?, open)));
        // The walk then finds it unreadable too.
        let (Ok((own, entries, open)), true) = (listed, folder.components().count() < DEEPEST) else { return true };
        let is_new =
            is_new || self.folders.get(folder).map_or(changed_at(&own) > self.closed_at, |it| *it != own.st_ino);
        let (mut changes, mut names) = (BTreeMap::new(), HashSet::new());
        for (name, kind) in entries {
            let differs = match kind {
                FileType::Directory => self.compare(&folder.join(&name), is_new, sides, found),
                _ => {
                    is_new
                        || fs::statat(&open, &name, AtFlags::SYMLINK_NOFOLLOW)
                            .is_ok_and(|it| changed_at(&it) > self.closed_at)
                }
            };
            changes.extend(differs.then(|| (name.clone(), Change::of(kind, Change::File))));
            names.insert(name);
        }
        if is_new || changed_at(&own) > self.closed_at {
            let was_copied = |path: &Path| !self.left_out.contains(path) && !(sides.is_masked)(path);
            let before = sides.real.entries(folder).into_iter().flatten().map(|(name, _)| name);
            let gone = before.filter(|name| !names.contains(name) && was_copied(&folder.join(name)));
            changes.extend(gone.map(|name| (name, Change::Removed)));
        }
        let differs = is_new || !changes.is_empty();
        found.extend(differs.then(|| (folder.into(), changes)));
        differs
    }
}

struct Sides<'a> {
    copy: &'a Beneath,
    real: &'a Beneath,
    is_masked: &'a dyn Fn(&Path) -> bool,
}
