//! Carries the changes that the patterns cover over to the real workspace.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use policy::finding::Level;
use protocol::{Cause, Failure};
use rustix::fs::FileType;
use rustix::io::Errno;
use sys::{Beneath, signals};

use super::notes::{Paths, Undone};
use crate::events::{Event, Recorder};
use crate::report::Note;
use crate::run::decoys;
use crate::run::prepare::Prepared;
use crate::run::record::Originals;
use crate::sandbox::keep::{self, Draft};
use crate::sandbox::{Change, Changes};
use crate::trace::IfPresent;

const MOST_LISTED: usize = 1000;
const CANCELLED: &str = "the run was cancelled";

#[derive(Default)]
pub struct Kept {
    pub files: Vec<String>,
    pub originals: Originals,
    pub notes: Vec<Note>,
    pub hit_disk_cap: bool,
    pub trouble: Option<Failure>,
}

/// A file or a folder to make.
struct Output {
    path: PathBuf,
    change: Change,
    /// The file that a folder replaces, or the folder that a file replaces, with its contents first.
    in_the_way: Vec<PathBuf>,
}

pub struct Outputs<'a> {
    changes: &'a Changes<'a>,
    scratch: Beneath,
    prepared: &'a Prepared,
    recorder: &'a Recorder,
    to_make: Vec<Output>,
    to_remove: Vec<PathBuf>,
    /// What is left of the disk cap.
    room: u64,
    /// Whether a file could not be copied. It may be the new name of one that is to be removed.
    is_incomplete: bool,
    /// The files and links that may not be kept. Their old names stay.
    refused: HashSet<Fingerprint>,
    was_cancelled: bool,
    copied: Paths,
    removed: Paths,
    undone: Undone,
    kept: Kept,
}

impl<'a> Outputs<'a> {
    pub fn new(changes: &'a Changes<'a>, scratch: Beneath, prepared: &'a Prepared, recorder: &'a Recorder) -> Self {
        Self {
            changes,
            scratch,
            prepared,
            recorder,
            to_make: Vec::new(),
            to_remove: Vec::new(),
            room: prepared.budget.disk,
            is_incomplete: false,
            refused: HashSet::new(),
            was_cancelled: false,
            copied: Paths::default(),
            removed: Paths::default(),
            undone: Undone::default(),
            kept: Kept::default(),
        }
    }

    /// Takes the changes in the order of the walk.
    pub fn add(&mut self, path: &Path, change: Change) {
        match change {
            Change::Removed => self.to_remove.push(path.into()),
            Change::Special if self.changes.is_same_link(path) => {}
            Change::Special => self.refuse(change, path, "only regular files and folders are"),
            Change::Unreadable => {
                self.is_incomplete = true;
                self.undone.add(path, change, "the folder is too deep or cannot be listed");
            }
            Change::File | Change::MovedFile | Change::Folder => {
                let others = self.to_remove.iter().rposition(|removed| !removed.starts_with(path));
                let in_the_way = self.to_remove.split_off(others.map_or(0, |last| last + 1));
                self.to_make.push(Output { path: path.into(), change, in_the_way });
            }
        }
    }

    pub fn refuse(&mut self, change: Change, path: &Path, why: &str) {
        // A folder counts as changed when anything in it is, and that gets the note.
        if change != Change::Folder {
            self.undone.add(path, change, why);
            self.refused.extend(fingerprint(self.changes.merged, path));
        }
    }

    /// A moved file is read from its old path in the real workspace, so nothing there is replaced until each such
    /// file is copied or open. Removals come last, so that a rename that is cut short leaves the old name.
    pub fn keep(mut self) -> Kept {
        let is_free = |path: &Path| self.changes.real.stat(path).is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        let (first, rest): (Vec<_>, Vec<_>) = std::mem::take(&mut self.to_make)
            .into_iter()
            .partition(|output| output.change != Change::File && is_free(&output.path));
        first.iter().for_each(|output| self.make(output, None));
        match self.open_moved(&rest) {
            Ok(sources) => rest.iter().zip(sources).for_each(|(output, source)| self.make(output, source)),
            Err(error) => {
                self.is_incomplete = true;
                self.kept.trouble = Some(Failure::new(Cause::Other, format!("cannot keep a renamed folder: {error}")));
            }
        }
        for path in std::mem::take(&mut self.to_remove) {
            let was_renamed = !self.refused.is_empty()
                && fingerprint(&self.changes.real, &path).is_some_and(|it| self.refused.contains(&it));
            if (self.is_incomplete || was_renamed) && !self.is_cancelled() {
                self.undone.add(&path, Change::Removed, "something that was not kept may be the same under a new name");
            } else {
                self.remove(&path);
            }
        }
        self.finish()
    }

    /// Fails only for want of descriptors. Any other error comes again when the file is copied.
    fn open_moved(&self, outputs: &[Output]) -> io::Result<Vec<Option<File>>> {
        let open = |output: &Output| match (output.change == Change::MovedFile).then(|| self.open(&output.path)) {
            Some(Err(error)) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => Err(error),
            opened => Ok(opened.and_then(Result::ok)),
        };
        outputs.iter().map(open).collect()
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        self.changes.make_readable(path);
        self.changes.merged.file(path)
    }

    fn is_cancelled(&mut self) -> bool {
        self.was_cancelled |= signals::is_pending();
        self.was_cancelled
    }

    fn make(&mut self, output: &Output, source: Option<File>) {
        let Output { path, change, in_the_way } = output;
        let made = if self.is_cancelled() {
            Err(io::ErrorKind::Interrupted.into())
        } else if change.is_file() {
            source.map_or_else(|| self.open(path), Ok).and_then(|source| self.copy(&source, output))
        } else {
            in_the_way.iter().for_each(|path| self.remove(path));
            self.changes.real.make_folder(path, 0o777).map(drop)
        };
        let Err(error) = made else { return };
        if error.kind() == io::ErrorKind::IsADirectory {
            return self.refuse(
                *change,
                path,
                "the checkout has a folder there, with something in it that has to stay",
            );
        }
        self.is_incomplete |= change.is_file();
        match error.kind() {
            io::ErrorKind::StorageFull => {
                self.kept.trouble =
                    Some(Failure::new(Cause::Other, format!("cannot keep {}: {error}", path.display())));
            }
            io::ErrorKind::Interrupted => {
                self.was_cancelled = true;
                if !self.changes.real.folder(path).is_ok_and(|_| *change == Change::Folder) {
                    self.undone.add(path, *change, CANCELLED);
                }
            }
            kind => {
                self.kept.hit_disk_cap |= kind == io::ErrorKind::QuotaExceeded;
                self.undone.add(path, *change, &explain(&error));
            }
        }
    }

    /// A file with holes counts in full.
    fn copy(&mut self, source: &File, Output { path, in_the_way, .. }: &Output) -> io::Result<()> {
        let real = &self.changes.real;
        self.room = self.room.checked_sub(source.metadata()?.len()).ok_or(io::ErrorKind::QuotaExceeded)?;
        let undone = self.prepared.additions.as_ref().map(|additions| additions.undo(source)).transpose()?.flatten();
        let draft = Draft::copy(undone.as_ref().unwrap_or(source), real, path, &signals::is_pending)?;
        self.kept.originals.remember(real, path);
        in_the_way.iter().for_each(|path| self.remove(path));
        draft.finish(&self.scratch)?;

        let shown = path.to_string_lossy();
        self.recorder.event(&Event::File { path: &self.recorder.redact(&shown), action: "kept" });
        self.copied.add(path);
        if self.kept.files.len() < MOST_LISTED {
            self.kept.files.push(shown.into_owned());
        }
        if let Some(Err(error)) =
            self.prepared.decoys.as_ref().map(|it| decoys::search_kept(it, real, path, self.recorder))
        {
            self.undone.add_step(path, "searched for decoys", &error.to_string());
        }
        Ok(())
    }

    fn remove(&mut self, path: &Path) {
        if self.is_cancelled() {
            return self.undone.add(path, Change::Removed, CANCELLED);
        }
        self.kept.originals.remember(&self.changes.real, path);
        match keep::remove(&self.changes.real, path) {
            Ok(()) => {
                self.recorder
                    .event(&Event::File { path: &self.recorder.redact(&path.to_string_lossy()), action: "removed" });
                self.removed.add(path);
            }
            // What stays in a folder has a note of its own, or is not the tests' to delete.
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty) => {}
            Err(error) => self.undone.add(path, Change::Removed, &explain(&error)),
        }
    }

    fn finish(self) -> Kept {
        let Self { mut kept, copied, removed, undone, .. } = self;
        if self.was_cancelled {
            let copied = if copied.is_empty() { "no file".into() } else { copied.to_string() };
            let text = format!("The run was cancelled while its outputs were copied. Kept by then: {copied}.");
            kept.notes.push(Note { level: Level::Warning, text });
        }
        kept.notes.extend(undone.into_notes());
        if !removed.is_empty() {
            let text = format!("Deleted from the workspace, since the tests deleted or renamed them: {removed}.");
            kept.notes.push(Note { level: Level::Notice, text });
        }
        kept.files.sort();
        kept
    }
}

/// What a rename leaves as it was: the size and the time of the last write.
type Fingerprint = (u64, i64, u32);

fn fingerprint(side: &Beneath, path: &Path) -> Option<Fingerprint> {
    let facts = side
        .statx(path)
        .if_present(format_args!("look at {}", path.display()))
        .filter(|facts| !FileType::from_raw_mode(facts.stx_mode.into()).is_dir())?;
    Some((facts.stx_size, facts.stx_mtime.tv_sec, facts.stx_mtime.tv_nsec))
}

fn explain(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::LOOP) => "the path in the checkout holds a link".into(),
        Some(Errno::NOTDIR) => "the path in the checkout holds a file that has to stay".into(),
        Some(Errno::XDEV) => "the path is on a mount that the tests did not see".into(),
        Some(Errno::BUSY) => "something is mounted there".into(),
        _ => error.to_string(),
    }
}
