//! Copies declared outputs to the real workspace: regular files and folders only, and never through a link.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::changes::Changes;
use crate::sys::random;

/// What is under these steers git and later workflow runs.
pub fn is_never_kept(path: &Path) -> bool {
    let steers =
        |part: Component<'_>| [".git", ".github"].iter().any(|name| part.as_os_str().eq_ignore_ascii_case(name));
    path.components().any(steers)
}

/// Takes the file's size off `room`, or fails with `QuotaExceeded`. A file with holes counts in full.
pub fn file(changes: &Changes<'_>, path: &Path, room: &mut u64) -> io::Result<()> {
    changes.make_readable(path);
    let source = changes.merged.file(path)?;
    let facts = source.metadata()?;
    *room = room.checked_sub(facts.len()).ok_or(io::ErrorKind::QuotaExceeded)?;
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = changes.real.make_folder(parent, 0o777)?;
    // A new file and a rename: writing in place would go through a hard link to some other file.
    let draft = format!(".contain-tests-{}", random::hex::<8>());
    let mode = Mode::from_raw_mode(facts.mode() & 0o755 | 0o600);
    let mut copy =
        File::from(parent.open_with(Path::new(&draft), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)?);
    let copied = io::copy(&mut source.take(facts.len()), &mut copy)
        .and_then(|_| copy.set_modified(facts.modified()?))
        .and_then(|()| Ok(fs::renameat(&parent, &draft, &parent, name)?));
    copied.inspect_err(|_| _ = fs::unlinkat(&parent, &draft, AtFlags::empty()))
}

/// Whether the tests left a file with other bytes than the real one has.
pub fn differs(changes: &Changes<'_>, path: &Path) -> bool {
    let compare = || {
        let (mut real, mut left) = (changes.real.file(path)?, changes.merged.file(path)?);
        let (real_facts, left_facts) = (real.metadata()?, left.metadata()?);
        if real_facts.len() != left_facts.len() || (real_facts.mode() ^ left_facts.mode()) & 0o100 != 0 {
            return Ok(true);
        }
        let (mut expected, mut found) = (vec![0; 64 << 10], vec![0; 64 << 10]);
        loop {
            let length = real.read(&mut expected)?;
            left.read_exact(&mut found[..length])?;
            if length == 0 || expected[..length] != found[..length] {
                return io::Result::Ok(length != 0);
            }
        }
    };
    compare().unwrap_or(true)
}
