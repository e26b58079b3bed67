//! Calls that give a path back, which must be the tests' name for it.

use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;

use super::{Kind, PathArgument};
use crate::call::{Call, Outcome, Step};

pub fn current_folder(call: &mut Call<'_>) -> Outcome {
    let real = call.descriptor_path(libc::AT_FDCWD).read_link().unwrap_or_default();
    let seen = call.state.view.layout.as_seen(&real);
    // The kernel has the error for a folder that has been removed.
    if seen == real || !real.is_dir() {
        return Ok(Step::Run);
    }
    let text = [seen.as_os_str().as_bytes(), b"\0"].concat();
    if text.len() as u64 > call.arguments[1] {
        return Err(Errno::RANGE);
    }
    call.memory.write(call.arguments[0], &text).map(|()| Step::Answer(text.len() as i64))
}

/// `buffer` is the number of that argument, and its size comes next.
pub fn read_link(call: &mut Call<'_>, path: PathArgument, buffer: usize) -> Outcome {
    let (address, size) = (call.arguments[buffer], call.int(buffer + 1));
    let located = path.redirect(call)?.filter(|located| located.kind == Kind::ThroughProc && size > 0);
    let Some(real) = located.and_then(|located| located.real.read_link().ok()) else { return Ok(Step::Run) };
    let seen = call.state.view.layout.as_seen(&real);
    // Only a path in the sandbox is given, since beyond such a link the broker may read one that the tests may not.
    if seen == real {
        return Ok(Step::Run);
    }
    let text = seen.as_os_str().as_bytes();
    let text = &text[..text.len().min(size as usize)];
    call.memory.write(address, text).map(|()| Step::Answer(text.len() as i64))
}
