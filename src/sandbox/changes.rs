//! What the tests changed in the workspace. With an overlay the work follows the changes, never the size of the workspace.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use protocol::Scratch;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Statx, StatxFlags};
use rustix::io::Errno;
use sys::Beneath;

use super::backend::Inside;
use super::landlock::{Copied, Differences};
use crate::trace::OrTrace;

pub const DEEPEST: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    File,
    /// A file that came with a renamed folder. Its bytes are still those of the real file at its old path.
    MovedFile,
    Folder,
    /// A link, a pipe or a socket.
    Special,
    Removed,
    /// A folder that is too deep or cannot be listed.
    Unreadable,
}

impl Change {
    pub fn is_file(self) -> bool {
        matches!(self, Self::File | Self::MovedFile)
    }

    pub(super) fn of(kind: FileType, file: Self) -> Self {
        match kind {
            FileType::RegularFile => file,
            FileType::Directory => Self::Folder,
            // An overlay's mark for a deleted name. The tests cannot make devices.
            FileType::CharacterDevice => Self::Removed,
            _ => Self::Special,
        }
    }
}

type Visit<'a> = &'a mut dyn FnMut(&Path, Change) -> ControlFlow<()>;

/// What tells the changes.
enum Record {
    UpperLayer(Beneath),
    Compared(Differences),
}

/// The real workspace, and the tests' overlay or copy of it. Paths are relative to the workspace.
pub struct Changes<'a> {
    /// It enters no mount but those that the tests saw through an overlay.
    pub real: Beneath,
    pub merged: &'a Beneath,
    record: Record,
    inside: &'a Inside,
    masked: HashSet<&'a Path>,
}

impl<'a> Changes<'a> {
    pub fn new(inside: &'a Inside, workspace: &Path, masked: &'a [PathBuf]) -> io::Result<Self> {
        let layer_of = |folder: &Path| {
            let upper = Scratch::changes_to(folder);
            unlock(&inside.scratch, &upper);
            inside.scratch.folder(&upper)
        };
        let mut upper = layer_of(workspace)?;
        for place in &inside.inner_mounts {
            upper.graft(place.clone(), layer_of(&workspace.join(place))?);
        }
        Self::with(Record::UpperLayer(upper), inside, workspace, masked)
    }

    /// This takes a look at every file.
    pub fn of_copy(inside: &'a Inside, workspace: &Path, masked: &'a [PathBuf], copied: &Copied) -> io::Result<Self> {
        let changes = Self::with(Record::Compared(Differences::new()), inside, workspace, masked)?;
        let differences = copied.differences(changes.merged, &changes.real, &|path| changes.is_masked(path));
        Ok(Self { record: Record::Compared(differences), ..changes })
    }

    fn with(record: Record, inside: &'a Inside, workspace: &Path, masked: &'a [PathBuf]) -> io::Result<Self> {
        let mut real = Beneath::open(workspace)?.on_one_mount();
        for place in &inside.inner_mounts {
            real.graft(place.clone(), Beneath::open(&workspace.join(place))?.on_one_mount());
        }
        let masked = masked.iter().filter_map(|path| path.strip_prefix(workspace).ok()).collect();
        Ok(Self { real, merged: &inside.workspace, record, inside, masked })
    }

    /// Visits a new folder before what it holds and a removed one after it. What was in the way of a file or a folder
    /// is removed just before it. Call this only when no test is running any more, and before any change to `real`.
    pub fn walk(&self, visit: Visit<'_>) {
        let mut mounts = [Path::new("")].into_iter().chain(self.inside.inner_mounts.iter().map(PathBuf::as_path));
        _ = mounts.try_for_each(|mount| self.walk_folder(mount, visit));
    }

    /// Whether the tests saw nothing at this path, or a cleaned copy, in place of what the runner has.
    pub fn is_masked(&self, path: &Path) -> bool {
        path.ancestors().any(|part| self.masked.contains(part))
    }

    pub fn make_readable(&self, path: &Path) {
        unlock(self.merged, path);
    }

    pub fn is_same_link(&self, path: &Path) -> bool {
        let target = |tree: &Beneath| {
            fs::readlinkat(tree.open_with(path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty()).ok()?, "", Vec::new())
                .ok()
        };
        target(&self.real).is_some_and(|real| Some(real) == target(self.merged))
    }

    /// Whether the tests left a file with the real one's bytes, and as executable as that.
    pub fn is_same_file(&self, path: &Path) -> bool {
        let compare = || {
            let (mut real, mut left) = (self.real.file(path)?, self.merged.file(path)?);
            let (real_facts, left_facts) = (real.metadata()?, left.metadata()?);
            if real_facts.len() != left_facts.len() || (real_facts.mode() ^ left_facts.mode()) & 0o100 != 0 {
                return Ok(false);
            }
            let (mut expected, mut found) = (vec![0; 64 << 10], vec![0; 64 << 10]);
            loop {
                let length = real.read(&mut expected)?;
                left.read_exact(&mut found[..length])?;
                if length == 0 || expected[..length] != found[..length] {
                    return io::Result::Ok(length == 0);
                }
            }
        };
        compare().unwrap_or(false)
    }

    fn is_mount(&self, folder: &Path) -> bool {
        folder == Path::new("") || self.inside.inner_mounts.iter().any(|mount| mount == folder)
    }

    fn walk_folder(&self, folder: &Path, visit: Visit<'_>) -> ControlFlow<()> {
        let Some(changed) = self
            .changed_in(folder)
            .or_trace("list what changed in a folder")
            .filter(|_| folder.components().count() < DEEPEST)
        else {
            return visit(folder, Change::Unreadable);
        };
        for (name, change) in changed {
            let path = folder.join(name);
            if self.is_mount(&path) {
                continue;
            }
            let is_in_the_way = |real: Statx| is_folder(&real) != (change == Change::Folder);
            if change == Change::Removed
                || (change != Change::Special && self.real.statx(&path).is_ok_and(is_in_the_way))
            {
                self.walk_removed(&path, visit)?;
            }
            if change != Change::Removed {
                visit(&path, change)?;
            }
            if change == Change::Folder {
                unlock(self.merged, &path);
                self.walk_folder(&path, visit)?;
            }
        }
        ControlFlow::Continue(())
    }

    fn walk_removed(&self, path: &Path, visit: Visit<'_>) -> ControlFlow<()> {
        let holds_more = match self.real.statx(path) {
            // Such as the output of a parallel run.
            Ok(real) if self.is_newer_than_the_run(&real) => return ControlFlow::Continue(()),
            Ok(real) => is_folder(&real) && !self.is_masked(path) && !self.is_mount(path),
            Err(error) if is_absent(&error) => return ControlFlow::Continue(()),
            Err(_) => false,
        };
        if holds_more {
            let Some(entries) = listing(&self.real, path)
                .or_trace("list a removed folder")
                .filter(|_| path.components().count() < DEEPEST)
            else {
                return visit(path, Change::Unreadable);
            };
            let mut names: Vec<_> = entries.into_keys().collect();
            names.sort();
            names.iter().try_for_each(|name| self.walk_removed(&path.join(name), visit))?;
        }
        visit(path, Change::Removed)
    }

    fn is_newer_than_the_run(&self, real: &Statx) -> bool {
        let time = match StatxFlags::from_bits_retain(real.stx_mask).contains(StatxFlags::BTIME) {
            true => real.stx_btime,
            // Its other times follow what it holds.
            false if is_folder(real) => return false,
            false => real.stx_ctime,
        };
        let start = self.inside.built_at.duration_since(UNIX_EPOCH).unwrap_or_default();
        u64::try_from(time.tv_sec).is_ok_and(|seconds| Duration::new(seconds, time.tv_nsec) > start)
    }

    /// The upper layer lists neither what a renamed folder holds nor what a remade one lost, and only root can read
    /// the marks on such folders. So the rest of each changed folder is compared with the real one.
    fn changed_in(&self, folder: &Path) -> io::Result<BTreeMap<OsString, Change>> {
        let upper = match &self.record {
            Record::UpperLayer(upper) => listing(upper, folder)?.into_iter(),
            Record::Compared(_) if self.merged.list(folder).is_err() => {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            Record::Compared(differences) => return Ok(differences.get(folder).cloned().unwrap_or_default()),
        };
        let mut changed: BTreeMap<_, _> =
            upper.map(|(name, (kind, _))| (name, Change::of(kind, Change::File))).collect();
        if self.is_mount(folder) {
            return Ok(changed);
        }
        let merged = listing(self.merged, folder)?;
        let real = if self.is_masked(folder) { HashMap::new() } else { listing(&self.real, folder)? };
        let moved = merged.iter().filter_map(|(name, &(kind, inode))| {
            // An overlay may put the layer's number into the high bits.
            let is_same = real.get(name).is_some_and(|&(_, real)| real as u32 == inode as u32);
            (!is_same).then(|| (name, Change::of(kind, Change::MovedFile)))
        });
        let lost = real.keys().filter(|name| !merged.contains_key(*name)).map(|name| (name, Change::Removed));
        let is_certain = |name: &OsString, change: Change| {
            change != Change::Removed || self.merged.stat(&folder.join(name)).is_err_and(|error| is_absent(&error))
        };
        let (masks, others): (Vec<_>, Vec<_>) = moved
            .chain(lost)
            .filter(|&(name, change)| !changed.contains_key(name) && is_certain(name, change))
            .partition(|(name, _)| self.masked.contains(folder.join(name).as_path()));
        // A mask differs from the real file by itself, and so does a folder around one. Such a folder has one link
        // for as long as it is merged from several layers.
        let was_replaced = others.iter().any(|&(_, change)| change != Change::Folder)
            || (!masks.is_empty() && self.merged.stat(folder)?.st_nlink > 1);
        let masks = masks.into_iter().filter(|_| was_replaced);
        changed.extend(others.into_iter().chain(masks).map(|(name, change)| (name.clone(), change)));
        Ok(changed)
    }
}

/// Kinds and inode numbers by name; none where this side has no such folder.
fn listing(side: &Beneath, folder: &Path) -> io::Result<HashMap<OsString, (FileType, u64)>> {
    match side.list(folder) {
        Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::CrossesDevices => Ok(HashMap::new()),
        entries => entries?.map(|entry| entry.map(|entry| (entry.name, (entry.kind, entry.inode)))).collect(),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

fn is_folder(facts: &Statx) -> bool {
    FileType::from_raw_mode(facts.stx_mode.into()).is_dir()
}

/// Tests leave files and folders that their owner may not read.
pub(super) fn unlock(tree: &Beneath, path: &Path) {
    let Ok(facts) = tree.stat(path) else { return };
    let needed = match FileType::from_raw_mode(facts.st_mode) {
        FileType::Directory => Mode::RUSR | Mode::XUSR,
        FileType::RegularFile => Mode::RUSR,
        _ => return,
    };
    let mode = Mode::from_raw_mode(facts.st_mode);
    if !mode.contains(needed)
        && let Ok(parent) = tree.folder(path.parent().unwrap_or(path))
    {
        _ = fs::chmodat(parent, path.file_name().unwrap_or(OsStr::new(".")), mode | needed, AtFlags::empty());
    }
}
