//! The folder of recordings. A pull request may have made it, so nothing in it leads out of the checkout.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use sys::Beneath;

use crate::LARGEST_FOLDER;
use crate::har::{self, Entry};
use crate::ignore::Ignore;

/// Makes a file's content what the tests would read in it, or says why it cannot be used. It gets the real path, and
/// whether that is a body file.
pub type Cleaner<'a> = dyn Fn(&Path, bool, &mut Vec<u8>) -> Result<(), String> + 'a;

/// Its content, its entries, and what its log ignores.
pub(crate) type HarFile = (Vec<u8>, Vec<Entry>, Arc<Ignore>);

pub struct Folder {
    /// Free of links.
    workspace: PathBuf,
    checkout: Beneath,
    /// Relative to the workspace, as are all paths below.
    pub(crate) path: PathBuf,
}

/// One pass over some of the folder's files.
pub(crate) struct Reading<'a> {
    folder: &'a Folder,
    cleaner: &'a Cleaner<'a>,
    /// What may still be read.
    room: usize,
    room_for_requests: usize,
    bodies: HashMap<PathBuf, Bytes>,
    /// Their real paths, in full.
    pub files: Vec<PathBuf>,
}

pub(crate) fn too_large() -> String {
    format!("the recordings are larger than the limit of {} MiB", LARGEST_FOLDER >> 20)
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn explain(error: io::Error) -> String {
    match rustix::io::Errno::from_io_error(&error) {
        Some(rustix::io::Errno::LOOP) => "a link is in the way, and recordings are written through none".into(),
        Some(rustix::io::Errno::NOENT) => "it does not exist".into(),
        _ => error.to_string(),
    }
}

impl Folder {
    /// `given` is relative to the workspace, or lies in it. It need not exist.
    pub fn new(workspace: &Path, given: &Path) -> Result<Self, String> {
        let inside = given.strip_prefix(workspace).unwrap_or(given).components().filter(|it| *it != Component::CurDir);
        let path = PathBuf::from_iter(inside);
        if !path.components().all(|it| matches!(it, Component::Normal(name) if name != ".git")) {
            return Err(format!("{}: recordings must lie in the checkout", given.display()));
        }
        let opened = workspace.canonicalize().and_then(|workspace| Ok((Beneath::open(&workspace)?, workspace)));
        let (checkout, workspace) = opened.map_err(|error| format!("{}: {error}", workspace.display()))?;
        Ok(Self { workspace, checkout, path })
    }

    /// Whether it exists. It is an error if it could not be written to.
    pub fn check_for_writing(&self) -> Result<bool, String> {
        match self.checkout.folder(&self.path) {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(format!("{}: {}", self.path.display(), explain(error))),
        }
    }

    /// Resolves links. The result is opened without following any.
    fn real(&self, path: &Path) -> Result<PathBuf, String> {
        let real = self.workspace.join(path).canonicalize().map_err(explain)?;
        let inside = real.strip_prefix(&self.workspace).ok().filter(|it| it.iter().all(|name| name != ".git"));
        inside.map(PathBuf::from).ok_or_else(|| "it leads out of the checkout".into())
    }

    /// In the order of their names.
    pub(crate) fn har_files(&self) -> Result<Vec<PathBuf>, String> {
        let named = |path: &Path, error: &str| format!("{}: {error}", path.display());
        let root = self.real(&self.path).map_err(|error| named(&self.path, &error))?;
        if self.workspace.join(&root).is_file() {
            let advice = if has_ending(&root, "zip") { har::ZIPPED } else { "it is a file; name its folder" };
            return Err(named(&self.path, advice));
        }
        let (mut folders, mut files, mut archives) = (vec![root], Vec::new(), Vec::new());
        while let Some(folder) = folders.pop() {
            let listed = self.checkout.list(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            for entry in listed.map_err(|error| named(&folder, &explain(error)))? {
                let path = folder.join(&entry.name);
                match entry.kind {
                    _ if is_hidden(&entry.name) || entry.name == "node_modules" => {}
                    FileType::Directory => folders.push(path),
                    _ if has_ending(&path, "har") => files.push(path),
                    _ if has_ending(&path, "zip") => archives.push(path),
                    _ => {}
                }
            }
        }
        // Another archive may be a body file.
        let is_recording = |path: &&PathBuf| files.is_empty() || has_ending(&path.with_extension(""), "har");
        if let Some(archive) = archives.iter().filter(is_recording).min() {
            return Err(named(archive, har::ZIPPED));
        }
        files.sort();
        Ok(files)
    }

    pub(crate) fn reading<'a>(&'a self, cleaner: &'a Cleaner<'a>) -> Reading<'a> {
        let (room, room_for_requests) = (LARGEST_FOLDER, LARGEST_FOLDER);
        Reading { folder: self, cleaner, room, room_for_requests, bodies: HashMap::new(), files: Vec::new() }
    }

    /// Makes the folder, and keeps other runs from writing to it until the result is dropped.
    pub(crate) fn lock(&self) -> Result<File, String> {
        self.checkout.make_folder(&self.path, 0o777).map_err(explain)?;
        let folder = self.checkout.open_with(&self.path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty());
        let folder = File::from(folder.map_err(explain)?);
        folder.lock().map_err(explain)?;
        Ok(folder)
    }

    /// Whether the folder holds this file. A link in its place is an error.
    pub(crate) fn has(&self, name: &str) -> Result<bool, String> {
        match self.checkout.file(&self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            opened => opened.map(|_| true).map_err(explain),
        }
    }

    /// The size of the HAR files but for this one.
    pub(crate) fn size_without(&self, name: &str) -> Result<usize, String> {
        let others = self.har_files()?.into_iter().filter(|path| *path != self.path.join(name));
        Ok(others.flat_map(|path| self.checkout.stat(&path)).map(|stat| stat.st_size as usize).sum())
    }

    /// A reader sees the old content or the new, even after a crash.
    pub(crate) fn replace(&self, locked: &File, name: &str, content: &[u8]) -> Result<(), String> {
        let draft = format!(".{}.part", sys::random::hex::<8>());
        let write = || {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::openat(locked, &draft, flags, Mode::from_raw_mode(0o666))?);
            file.write_all(content)?;
            file.sync_all()?;
            Ok(rustix::fs::renameat(locked, &draft, locked, name)?)
        };
        write().map_err(|error| match rustix::fs::unlinkat(locked, &draft, AtFlags::empty()) {
            Ok(()) | Err(rustix::io::Errno::NOENT) => explain(error),
            Err(_) => format!("{}, and {draft} is left", explain(error)),
        })
    }
}

impl Reading<'_> {
    pub fn har(&mut self, path: &Path) -> Result<HarFile, String> {
        let real = self.folder.real(path)?;
        // An error may quote from it.
        if !has_ending(&real, "har") {
            return Err("it is a link to a file that is no recording".into());
        }
        let (content, mut room) = (self.read(&real, false)?, self.room_for_requests);
        let home = real.parent().unwrap_or(&real);
        let (entries, ignore) = har::read(&content, &mut |name| self.body(home, Path::new(name)), &mut room)?;
        self.room_for_requests = room;
        Ok((content, entries, ignore))
    }

    fn body(&mut self, home: &Path, name: &Path) -> Result<Bytes, String> {
        let is_plain = |path: &Path| {
            path.components().all(|it| it == Component::CurDir || matches!(it, Component::Normal(it) if !is_hidden(it)))
        };
        let real = is_plain(name).then(|| self.folder.real(&home.join(name))).transpose()?;
        let real = real.filter(|real| real.strip_prefix(home).is_ok_and(is_plain));
        let real = real.ok_or("it must lie in the HAR file's own folder, under no name that begins with a dot")?;
        if let Some(known) = self.bodies.get(&real) {
            return Ok(known.clone());
        }
        let body = Bytes::from(self.read(&real, true)?);
        if body.starts_with(har::LFS_POINTER) {
            return Err(har::NOT_FETCHED.into());
        }
        self.bodies.insert(real, body.clone());
        Ok(body)
    }

    fn read(&mut self, real: &Path, is_body: bool) -> Result<Vec<u8>, String> {
        let file = self.folder.checkout.file(real).map_err(explain)?;
        let size = file.metadata().map_err(explain)?.len();
        self.room = self.room.checked_sub(size as usize).ok_or_else(too_large)?;
        let mut content = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut content).map_err(explain)?;
        let full = self.folder.workspace.join(real);
        (self.cleaner)(&full, is_body, &mut content)?;
        self.files.push(full);
        Ok(content)
    }
}
