//! Calls that take paths. The kernel gets the broker's copy of the real path, which has no link in it, and none can be put
//! there meanwhile. Landlock then judges what is opened or changed. The changes that it does not cover are in `metadata`.

pub mod devices;
pub mod exec;
pub mod listing;
pub mod metadata;
pub mod named;
pub mod open;
mod view;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use crate::call::{Call, Outcome, Step, errno};
pub use view::{Kind, Located, View};

/// Whether a link at the end of the path is followed. Some calls have a flag for it, in the argument of this number.
#[derive(Clone, Copy)]
pub enum Follow {
    Always,
    Never,
    /// Not even before a slash, since the call is about the entry in its folder.
    Entry,
    If(usize, u32),
    Unless(usize, u32),
}

/// The numbers of a path's arguments.
#[derive(Clone, Copy)]
pub struct PathArgument {
    folder: Option<usize>,
    path: usize,
    follow: Follow,
}

pub const fn plain(path: usize, follow: Follow) -> PathArgument {
    PathArgument { folder: None, path, follow }
}

pub const fn at(folder: usize, path: usize, follow: Follow) -> PathArgument {
    PathArgument { folder: Some(folder), path, follow }
}

impl PathArgument {
    fn folder(self, call: &Call<'_>) -> i32 {
        self.folder.map_or(libc::AT_FDCWD, |index| call.int(index))
    }

    fn follows(self, call: &Call<'_>, text: &[u8]) -> bool {
        match self.follow {
            Follow::Entry => false,
            _ if text.ends_with(b"/") => true,
            Follow::Always => true,
            Follow::Never => false,
            Follow::If(index, flag) => call.int(index) as u32 & flag != 0,
            Follow::Unless(index, flag) => call.int(index) as u32 & flag == 0,
        }
    }

    /// Empty if the call is about the descriptor itself.
    fn text(self, call: &Call<'_>) -> Result<Vec<u8>> {
        if call.arguments[self.path] == 0 { Ok(Vec::new()) } else { call.memory.text(call.arguments[self.path]) }
    }

    /// Puts the real path in its place. The caller has the turn.
    fn redirect(self, call: &mut Call<'_>) -> Result<Option<Located>> {
        let text = self.text(call)?;
        let located = (!text.is_empty()).then(|| locate(call, self.folder(call), &text, self.follows(call, &text)));
        let located = located.transpose()?;
        if call.arguments[self.path] != 0 {
            call.arguments[self.path] = call.put_path(located.as_ref().map_or(Path::new(""), |it| &it.real))?;
        }
        Ok(located)
    }
}

/// `folder` is a descriptor, or `AT_FDCWD`.
pub fn locate(call: &mut Call<'_>, folder: i32, text: &[u8], follows: bool) -> Result<Located> {
    let start = match text.first() {
        Some(b'/') => PathBuf::from("/"),
        _ => match call.descriptor_path(folder).read_link().map_err(errno) {
            Err(Errno::NOENT) => return Err(Errno::BADF),
            start => start?,
        },
    };
    if !start.is_absolute() {
        return Err(Errno::NOTDIR);
    }
    if start.as_os_str().as_encoded_bytes().ends_with(b" (deleted)") && matches!(text, b"." | b"./") {
        let real = call.descriptor_path(folder).join(".");
        return Ok(Located { real, is_elsewhere: false, kind: Kind::ThroughProc, object: Err(Errno::LOOP) });
    }
    call.state.view.locate(&start, text, follows, (call.thread, &mut call.state.members))
}

pub fn look(call: &mut Call<'_>, path: PathArgument) -> Outcome {
    if path.redirect(call)?.is_some_and(|it| it.is_missing()) { Err(Errno::NOENT) } else { Ok(Step::Run) }
}

/// For `stat` and its kin, whose buffer is the argument of this number.
pub fn describe(call: &mut Call<'_>, path: PathArgument, buffer: usize) -> Outcome {
    if call.arguments[path.path] == 0 {
        return Ok(Step::Run);
    }
    let text = path.text(call)?;
    let follows = path.follows(call, &text);
    let object = match path.follow {
        _ if !text.is_empty() => locate(call, path.folder(call), &text, follows)?.into_object(follows)?,
        Follow::Unless(flags, _) if call.int(flags) & libc::AT_EMPTY_PATH != 0 => {
            let object = fs::open(call.descriptor_path(path.folder(call)), only_a_path(true), Mode::empty());
            object.map_err(|_| Errno::BADF)?
        }
        _ => return Err(Errno::NOENT),
    };
    let mask = (call.number == libc::SYS_statx).then(|| call.int(3) as u32);
    let facts = sys::ptrace::raw_status(&object, mask).map_err(errno)?;
    call.memory.write(call.arguments[buffer], &facts).map(|()| Step::Answer(0))
}

fn only_a_path(follows: bool) -> OFlags {
    OFlags::PATH | OFlags::CLOEXEC | if follows { OFlags::empty() } else { OFlags::NOFOLLOW }
}

fn without_links(real: &Path, follows: bool) -> Result<OwnedFd> {
    fs::openat2(fs::CWD, real, only_a_path(follows), Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// The kernel's answer would leave Landlock out.
pub fn access(call: &mut Call<'_>, path: PathArgument, mode: i32) -> Outcome {
    let located = path.redirect(call)?;
    if mode & libc::W_OK != 0
        && located.is_some_and(|it| it.kind == Kind::Plain && call.state.view.is_read_only(&it.real))
    {
        call.on_success(|_, _, _| Err(Errno::ROFS));
    }
    Ok(Step::Run)
}

pub fn change(call: &mut Call<'_>, paths: &[PathArgument]) -> Outcome {
    for path in paths {
        let located = path.redirect(call)?;
        located.iter().for_each(|located| explain_refusal(call, located));
    }
    Ok(Step::Run)
}

/// Programs fall back on the error of a read-only mount, where Landlock's makes some of them stop.
fn explain_refusal(call: &mut Call<'_>, located: &Located) {
    if located.kind == Kind::Plain && call.state.view.is_read_only(&located.real) {
        let is_refusal = |result: i64| result == -i64::from(libc::EACCES);
        call.held
            .finish
            .push(Box::new(move |_, _, result| if is_refusal(result) { Err(Errno::ROFS) } else { Ok(Some(result)) }));
    }
}

/// With no link on the way, it is the very file that was located. Nothing else is opened, since a pipe would notice.
fn open_regular(real: &Path) -> Result<Option<File>> {
    let object = without_links(real, true)?;
    let is_regular = fs::FileType::from_raw_mode(fs::fstat(&object)?.st_mode).is_file();
    is_regular.then(|| File::open(path_of(&object)).map_err(errno)).transpose()
}

/// Leads to the very object, even if that is a link.
pub fn path_of(object: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(object)).into()
}

/// Holds on to an object, and gives the path that the kernel has for it.
pub fn pin(real: &Path, follows: bool) -> Result<(OwnedFd, PathBuf)> {
    with_path(fs::open(real, only_a_path(follows), Mode::empty())?)
}

pub fn with_path(object: OwnedFd) -> Result<(OwnedFd, PathBuf)> {
    path_of(&object).read_link().map(|path| (object, path)).map_err(errno)
}
