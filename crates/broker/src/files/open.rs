//! `open` and its kin. One may block, so it cannot take a turn. It becomes an `openat2` that follows no link.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use libc::{
    O_CLOEXEC, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_RDONLY, O_RDWR, O_TMPFILE, O_TRUNC, O_WRONLY,
};
use rustix::io::{Errno, Result};

use super::{Follow, Kind, PathArgument, devices, explain_refusal, locate, open_regular};
use crate::call::{Call, Outcome, Step, errno};

/// Of a file about a process. A large program's `smaps` has some megabytes.
const LARGEST_SNAPSHOT: u64 = 64 << 20;
/// `open` ignores the others, which `openat2` would refuse.
const KNOWN_FLAGS: i32 = 0o37777703;
const PATH_FLAGS: i32 = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

pub fn open(call: &mut Call<'_>, path: PathArgument, flags: i32, mode: i32) -> Outcome {
    let flags = flags & if flags & O_PATH == 0 { KNOWN_FLAGS } else { PATH_FLAGS };
    let (has, access) = (|bits: i32| flags & bits == bits, flags & (O_WRONLY | O_RDWR));
    let writes = access == O_WRONLY || access == O_RDWR;
    // Landlock asks no right for the fourth mode, and before Linux 6.2 none for emptying a file that is opened to read.
    if !writes && (access != O_RDONLY || has(O_TRUNC)) {
        return Err(Errno::ACCESS);
    }
    let text = call.memory.text(call.arguments[path.path])?;
    if text.is_empty() {
        return Err(Errno::NOENT);
    }
    let follow = if has(O_NOFOLLOW) || has(O_CREAT | O_EXCL) { Follow::Never } else { Follow::Always };
    let mut located = locate(call, path.folder(call), &text, PathArgument { follow, ..path }.follows(call, &text))?;
    if located.is_missing() && !has(O_CREAT) {
        return Err(Errno::NOENT);
    }
    devices::check_terminal(call, &located.real)?;
    if writes || has(O_CREAT) {
        explain_refusal(call, &located);
    } else if located.kind == Kind::AboutOurs
        && !has(O_PATH)
        && let Some(snapshot) = snapshot(call, &located.real)?
    {
        located.real = snapshot;
    }
    let mode = if has(O_CREAT) || has(O_TMPFILE) { mode & 0o7777 } else { 0 };
    let how = [flags as u64, mode as u64, located.links().bits()].map(u64::to_ne_bytes).concat();
    // One write to the tests' memory is cheaper than two.
    let address = call.put(&[&how, located.real.as_os_str().as_encoded_bytes(), b"\0"].concat())?;
    let (size, folder) = (how.len() as u64, libc::AT_FDCWD as u64);
    (call.number, call.arguments) = (libc::SYS_openat2, [folder, address + size, address, size, 0, 0]);
    Ok(Step::Run)
}

/// Landlock cannot tell one process's files in `/proc` from another's, so it closes all, and the tests get copies of
/// their own. Nothing, for what is no regular file.
fn snapshot(call: &mut Call<'_>, real: &Path) -> Result<Option<PathBuf>> {
    if ["mem", "pagemap"].iter().any(|name| real.ends_with(name)) {
        return Err(Errno::ACCESS);
    }
    let Some(file) = open_regular(real)? else { return Ok(None) };
    let path = call.temporary();
    let mut copy = File::options().write(true).create_new(true).mode(0o444).open(&path).map_err(errno)?;
    io::copy(&mut file.take(LARGEST_SNAPSHOT), &mut copy).map(|_| Some(path)).map_err(errno)
}
