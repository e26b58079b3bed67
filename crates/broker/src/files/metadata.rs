//! Changes of mode, owner, times, size and attributes, which Landlock does not cover. The broker makes them itself, on
//! an object that it holds and has found to be the tests' own.

use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::{Kind, PathArgument, locate, path_of, pin, with_path};
use crate::call::{Call, Outcome, Step};

const LARGEST_ATTRIBUTE: u64 = 64 << 10;

/// With no path, the first argument is a descriptor.
fn own_object(call: &mut Call<'_>, path: Option<PathArgument>) -> Result<OwnedFd> {
    let text = path.map(|path| path.text(call)).transpose()?.unwrap_or_default();
    let ((object, real), is_held) = match path {
        Some(path) if !text.is_empty() => {
            let follows = path.follows(call, &text);
            let located = locate(call, path.folder(call), &text, follows)?;
            let is_held = located.kind == Kind::ThroughProc;
            (with_path(located.into_object(follows)?)?, is_held)
        }
        Some(PathArgument { folder: None, .. }) => return Err(Errno::NOENT),
        Some(_) if call.int(0) == libc::AT_FDCWD => return Err(Errno::NOENT),
        _ => (pin(&call.descriptor_path(call.int(0)), true).map_err(|_| Errno::BADF)?, true),
    };
    // A pipe, a socket or a memory file has no name, and is the tests' own if one of their descriptors holds it.
    let name = real.as_os_str().as_encoded_bytes();
    let is_memory = || name.starts_with(b"/memfd:") && fs::fstat(&object).is_ok_and(|facts| facts.st_nlink == 0);
    let is_nameless = name.starts_with(b"pipe:") || name.starts_with(b"socket:") || is_memory();
    if (is_held && is_nameless) || call.state.view.is_writable(&real) { Ok(object) } else { Err(Errno::ROFS) }
}

fn done((): ()) -> Step {
    Step::Answer(0)
}

/// The last parameter, here and below, is the number of the argument with the new value.
pub fn set_mode(call: &mut Call<'_>, path: Option<PathArgument>, mode: usize) -> Outcome {
    fs::chmod(path_of(&own_object(call, path)?), Mode::from_raw_mode(call.int(mode) as u32)).map(done)
}

pub fn set_owner(call: &mut Call<'_>, path: Option<PathArgument>, owner: usize) -> Outcome {
    let [owner, group] =
        [owner, owner + 1].map(|index| Some(call.int(index)).filter(|id| *id != -1).map(|id| id as u32));
    fs::chownat(own_object(call, path)?, "", owner.map(Uid::from_raw), group.map(Gid::from_raw), AtFlags::EMPTY_PATH)
        .map(done)
}

/// `unit` is the nanoseconds in a unit of the fractions, if the times have those.
pub fn set_times(call: &mut Call<'_>, path: PathArgument, times: usize, unit: Option<i64>) -> Outcome {
    let time = |seconds: u64, fraction: u64| Timespec {
        tv_sec: seconds as i64,
        tv_nsec: (fraction as i64).saturating_mul(unit.unwrap_or(0)),
    };
    let [last_access, last_modification] = match (call.arguments[times], unit) {
        (0, _) => [Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW }; 2],
        (address, None) => call.memory.words(address)?.map(|seconds| time(seconds, 0)),
        (address, Some(_)) => {
            call.memory.words(address).map(|[one, two, three, four]| [time(one, two), time(three, four)])?
        }
    };
    let times = Timestamps { last_access, last_modification };
    fs::utimensat(fs::CWD, path_of(&own_object(call, Some(path))?), &times, AtFlags::empty()).map(done)
}

pub fn truncate(call: &mut Call<'_>, path: Option<PathArgument>) -> Outcome {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    fs::ftruncate(fs::open(path_of(&own_object(call, path)?), flags, Mode::empty())?, call.arguments[1]).map(done)
}

pub fn set_attribute(call: &mut Call<'_>, path: Option<PathArgument>) -> Outcome {
    let [_, name, value, size, flags, _] = call.arguments;
    if size > LARGEST_ATTRIBUTE {
        return Err(Errno::TOOBIG);
    }
    let (name, value) = (call.memory.text(name)?, call.memory.read(value, size as usize)?);
    fs::setxattr(path_of(&own_object(call, path)?), name, &value, XattrFlags::from_bits_retain(flags as u32)).map(done)
}

pub fn remove_attribute(call: &mut Call<'_>, path: Option<PathArgument>) -> Outcome {
    fs::removexattr(path_of(&own_object(call, path)?), call.memory.text(call.arguments[1])?).map(done)
}
