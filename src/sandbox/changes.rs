//! What the tests changed in the workspace. The work follows the changes, never the size of the workspace.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use super::launch::Inside;
use super::plan::Scratch;
use crate::sys::Beneath;

const DEEPEST: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    File,
    Folder,
    /// A link, a pipe or a socket.
    Special,
    Removed,
    /// A folder that is too deep or cannot be listed.
    Unreadable,
}

/// The three sides of the overlay.
pub struct Changes<'a> {
    pub real: Beneath,
    pub merged: &'a Beneath,
    upper: Beneath,
    /// Relative to the workspace. What the tests do at these paths concerns only the mask.
    masked: Vec<&'a Path>,
}

impl<'a> Changes<'a> {
    pub fn new(inside: &'a Inside, workspace: &Path, masked: &'a [PathBuf]) -> io::Result<Self> {
        unlock(&inside.scratch, Scratch::workspace_changes());
        Ok(Self {
            real: Beneath::open(workspace)?,
            merged: &inside.workspace,
            upper: inside.scratch.folder(Scratch::workspace_changes())?,
            masked: masked.iter().filter_map(|path| path.strip_prefix(workspace).ok()).collect(),
        })
    }

    /// Visits a folder before what is in it. Call it only when no test is running any more.
    pub fn walk(&self, visit: &mut dyn FnMut(&Path, Change)) {
        self.walk_folder(Path::new(""), false, visit);
    }

    fn walk_folder(&self, folder: &Path, all_new: bool, visit: &mut dyn FnMut(&Path, Change)) {
        let listing = if all_new { self.merged } else { &self.upper }.entries(folder);
        let Some(entries) = listing.ok().filter(|_| folder.components().count() < DEEPEST) else {
            return visit(folder, Change::Unreadable);
        };
        for (name, kind) in entries {
            let path = folder.join(name);
            if self.is_masked(&path) {
                continue;
            }
            match kind {
                FileType::RegularFile => visit(&path, Change::File),
                FileType::CharacterDevice => visit(&path, Change::Removed),
                FileType::Directory => {
                    unlock(self.merged, &path);
                    let replaced = all_new || self.was_replaced(&path);
                    if replaced {
                        self.visit_removed(&path, visit);
                    }
                    visit(&path, Change::Folder);
                    self.walk_folder(&path, replaced, visit);
                }
                _ => visit(&path, Change::Special),
            }
        }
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

    fn is_masked(&self, path: &Path) -> bool {
        self.masked.contains(&path)
    }

    /// The upper layer does not list what a renamed folder holds, nor what a deleted and remade one lost.
    fn was_replaced(&self, folder: &Path) -> bool {
        let has_more = |one: &Beneath, other: &Beneath| {
            let Ok(entries) = one.entries(folder) else { return true };
            let mut untouched = entries
                .map(|(name, _)| folder.join(name))
                .filter(|path| !self.is_masked(path) && self.upper.stat(path).is_err());
            untouched.next().is_some_and(|path| other.stat(&path).is_err())
        };
        has_more(&self.real, self.merged) || has_more(self.merged, &self.real)
    }

    fn visit_removed(&self, folder: &Path, visit: &mut dyn FnMut(&Path, Change)) {
        for path in self.real.entries(folder).into_iter().flatten().map(|(name, _)| folder.join(name)) {
            if !self.is_masked(&path) && self.merged.stat(&path).is_err() {
                visit(&path, Change::Removed);
            }
        }
    }
}

/// Tests leave files and folders that their owner may not read.
fn unlock(tree: &Beneath, path: &Path) {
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
