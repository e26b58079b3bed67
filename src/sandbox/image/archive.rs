//! The file that `docker save` or an OCI tool wrote. Its members are read where they lie, and never unpacked by name.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use policy::{CEILING_FILE, Origin, Setting};
use sys::Beneath;

use super::bounds::{self, Allowance, LARGEST_IMAGE};
use crate::sandbox::programs::Search;

/// A layer takes up to four.
const MOST_MEMBERS: usize = 20_000;
const LONGEST_NAME: usize = 1024;
const GZIP: &[u8] = b"\x1f\x8b";
const OTHER_COMPRESSIONS: [(&[u8], &str); 3] =
    [(b"\x28\xb5\x2f\xfd", "zstd"), (b"\xfd7zXZ\0", "xz"), (b"BZh91AY&SY", "bzip2")];

/// Opens the archive that a setting names. What a pull request can edit, a policy file or a link, leads to no file of
/// the runner's.
pub fn open_file(path: &Setting<String>, workspace: &Path, search: &Search<'_>) -> io::Result<File> {
    let full = match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => workspace.join(&path.value),
    };
    let file = if matches!(&path.origin, Origin::File { path, .. } if path != Path::new(CEILING_FILE)) {
        let outside = || {
            io::Error::other("a policy file may only name an archive in the workspace, with no link on the way to it")
        };
        let opened = Beneath::open(workspace)?.file(full.strip_prefix(workspace).map_err(|_| outside())?);
        opened.map_err(|error| match error.raw_os_error() {
            Some(libc::ELOOP | libc::EXDEV) => outside(),
            _ => error,
        })?
    } else {
        if search.is_steered(&full)? {
            return Err(io::Error::other("a link in the checkout leads out of it; name the archive itself"));
        }
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(full)?
    };
    match file.metadata()? {
        facts if !facts.is_file() => Err(io::Error::other("it is not a regular file")),
        facts if facts.len() > LARGEST_IMAGE => Err(bounds::too_large()),
        _ => Ok(file),
    }
}

enum Member {
    File {
        start: u64,
        size: u64,
    },
    /// `docker save` writes a repeated layer once.
    Link(PathBuf),
}

pub struct Archive {
    file: File,
    members: HashMap<PathBuf, Member>,
}

impl Archive {
    /// A compressed one needs room on the disk of `folder`, while this lives.
    pub fn read(file: &File, folder: &Path) -> io::Result<Self> {
        let mut file = file.try_clone()?;
        file.rewind()?;
        let mut input = BufReader::new(&file);
        if is_gzip(&mut input)? {
            file = bounds::spool(MultiGzDecoder::new(input), folder).map_err(|error| match error.kind() {
                io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => damaged(),
                _ => error,
            })?;
        }
        file.rewind()?;
        Ok(Self { members: list(&file)?, file })
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// Read one at a time: they share the file's position.
    pub(super) fn member(&self, name: &str) -> io::Result<io::Take<&File>> {
        let (start, size) = self.find(name).ok_or_else(|| io::Error::other(format!("the archive lacks {name:?}")))?;
        (&self.file).seek(SeekFrom::Start(start))?;
        Ok((&self.file).take(size))
    }

    fn find(&self, name: &str) -> Option<(u64, u64)> {
        let member = match self.members.get(&plain(name.as_ref()))? {
            Member::Link(target) => self.members.get(target)?,
            file => file,
        };
        if let Member::File { start, size } = *member { Some((start, size)) } else { None }
    }
}

/// The tar reader's own words would quote the file, which may be anything.
fn damaged() -> io::Error {
    io::Error::other("it is not a whole tar archive; make it with `docker save`")
}

fn list(file: &File) -> io::Result<HashMap<PathBuf, Member>> {
    let (allowance, length, mut members) = (Allowance::new(), file.metadata()?.len(), HashMap::new());
    let mut tar = tar::Archive::new(allowance.meter(file));
    for (count, entry) in tar.entries_with_seek()?.enumerate() {
        let entry = entry.map_err(|_| damaged())?;
        allowance.renew(0);
        if count == MOST_MEMBERS {
            return Err(io::Error::other(format!("it has over {MOST_MEMBERS} members; make it with `docker save`")));
        }
        let (name, start, size) = (plain(&entry.path()?), entry.raw_file_position(), entry.size());
        let member = match (entry.header().entry_type(), entry.link_name()?) {
            _ if start.saturating_add(size) > length => return Err(damaged()),
            (_, Some(target)) if target.as_os_str().len() > LONGEST_NAME => continue,
            (tar::EntryType::Regular, _) => Member::File { start, size },
            (tar::EntryType::Symlink, Some(target)) => Member::Link(plain(&name.join("..").join(target))),
            (tar::EntryType::Link, Some(target)) => Member::Link(plain(&target)),
            _ => continue,
        };
        if name.as_os_str().len() <= LONGEST_NAME {
            members.insert(name, member);
        }
    }
    Ok(members)
}

/// Only a key to look members up by.
fn plain(name: &Path) -> PathBuf {
    name.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
        path
    })
}

/// By the content, as the engines decide it. Another compression is an error.
pub(super) fn is_gzip(input: &mut impl BufRead) -> io::Result<bool> {
    let start = input.fill_buf()?;
    match OTHER_COMPRESSIONS.iter().find(|(mark, _)| start.starts_with(mark)) {
        Some((_, kind)) => Err(io::Error::other(format!("it is compressed with {kind}; use gzip or no compression"))),
        None => Ok(start.starts_with(GZIP)),
    }
}
