//! Access to an untrusted folder that no path or link can lead out of.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, Statx, StatxFlags};
use rustix::io::Errno;

#[derive(Debug)]
pub struct Beneath {
    root: OwnedFd,
    resolve: ResolveFlags,
    /// Parents come before their children.
    grafts: Vec<(PathBuf, Beneath)>,
}

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
}

impl Beneath {
    /// Paths beneath `folder` may hold no link at all.
    pub fn open(folder: &Path) -> io::Result<Self> {
        Ok(fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    /// Also follows relative links that stay inside. One that leads out fails with `EXDEV`.
    pub fn following_inner_links(self) -> Self {
        Self { resolve: ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS, ..self }
    }

    /// Follows links and `..` as if the folder were `/`.
    pub fn rooted(self) -> Self {
        Self { resolve: ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS, ..self }
    }

    /// A path that enters another mount fails with `EXDEV`.
    pub fn on_one_mount(self) -> Self {
        Self { resolve: self.resolve | ResolveFlags::NO_XDEV, ..self }
    }

    /// Paths that start with `place` lead into `folder` from now on. [`Self::folder`] does not pass that on.
    pub fn graft(&mut self, place: PathBuf, folder: Self) {
        self.grafts.push((place, folder));
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        let grafts = self.grafts.iter().map(|(place, folder)| Ok((place.clone(), folder.try_clone()?)));
        Ok(Self { root: self.root.try_clone()?, resolve: self.resolve, grafts: grafts.collect::<io::Result<_>>()? })
    }

    pub fn open_with(&self, path: &Path, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        let graft = self.grafts.iter().rev().find_map(|(place, folder)| Some((folder, path.strip_prefix(place).ok()?)));
        if let Some((folder, rest)) = graft {
            return folder.open_with(rest, flags, mode);
        }
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let attempt = || fs::openat2(&self.root, path, flags | OFlags::CLOEXEC, mode, self.resolve);
        // A rename anywhere on the machine can make the kernel ask for another try.
        let settled = (0..16).map(|_| attempt()).find(|result| !matches!(result, Err(Errno::AGAIN)));
        Ok(settled.unwrap_or(Err(Errno::AGAIN))?)
    }

    /// Opens a regular file for reading; a pipe or a device is an error and never blocks.
    pub fn file(&self, path: &Path) -> io::Result<File> {
        let file =
            File::from(self.open_with(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
    }

    /// Reads a whole regular file, or fails with `FileTooLarge` past `limit` bytes.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.file(path)?.take(limit + 1).read_to_end(&mut content)?;
        if content.len() as u64 > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(content) }
    }

    pub fn folder(&self, path: &Path) -> io::Result<Self> {
        let root = self.open_with(path, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?;
        Ok(Self { root, resolve: self.resolve, grafts: Vec::new() })
    }

    /// Opens a folder, creating it and its parents as needed.
    pub fn make_folder(&self, path: &Path, mode: u32) -> io::Result<Self> {
        match (self.folder(path), path.parent().zip(path.file_name())) {
            (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
                let made = (!parent.as_os_str().is_empty()).then(|| self.make_folder(parent, 0o755)).transpose()?;
                let parent = made.as_ref().unwrap_or(self);
                match fs::mkdirat(parent, name, Mode::from_raw_mode(mode)) {
                    // Parallel runs keep their outputs in the same folders.
                    Ok(()) | Err(Errno::EXIST) => parent.folder(Path::new(name)),
                    Err(error) => Err(error.into()),
                }
            }
            (opened, _) => opened,
        }
    }

    /// Describes the entry itself, even if it is a link.
    pub fn stat(&self, path: &Path) -> io::Result<Stat> {
        Ok(fs::fstat(self.open_with(path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())?)?)
    }

    /// The same, with the time of birth where the file system has it.
    pub fn statx(&self, path: &Path) -> io::Result<Statx> {
        let entry = self.open_with(path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(fs::statx(entry, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?)
    }

    /// The names and kinds in a folder, in no order. An error ends them early.
    pub fn entries(&self, path: &Path) -> io::Result<impl Iterator<Item = (OsString, FileType)> + use<>> {
        Ok(self.list(path)?.map_while(Result::ok).map(|entry| (entry.name, entry.kind)))
    }

    pub fn list(&self, path: &Path) -> io::Result<impl Iterator<Item = io::Result<Entry>> + use<>> {
        let mut folder = fs::Dir::new(self.open_with(path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?)?;
        Ok(std::iter::from_fn(move || {
            loop {
                let entry = match folder.read()? {
                    Ok(entry) => entry,
                    Err(error) => return Some(Err(error.into())),
                };
                let name = entry.file_name();
                if name == c"." || name == c".." {
                    continue;
                }
                let kind = match entry.file_type() {
                    FileType::Unknown => fs::statat(folder.fd().ok()?, name, AtFlags::SYMLINK_NOFOLLOW)
                        .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
                    kind => kind,
                };
                return Some(Ok(Entry {
                    name: OsString::from_vec(name.to_bytes().to_vec()),
                    kind,
                    inode: entry.ino(),
                }));
            }
        }))
    }
}

impl From<Beneath> for OwnedFd {
    fn from(folder: Beneath) -> Self {
        folder.root
    }
}

impl From<OwnedFd> for Beneath {
    fn from(root: OwnedFd) -> Self {
        Self { root, resolve: ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS, grafts: Vec::new() }
    }
}

impl AsFd for Beneath {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }
}
