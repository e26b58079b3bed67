//! Stands in for the observer in the kernel: it records the programs that run and the paths that are refused, in that
//! observer's form. It only explains, so it never waits for its reader.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use protocol::Fd;
use rustix::event::{EventfdFlags, eventfd};
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use serde::{Deserialize, Serialize};
use sys::bpf_record::{EXECUTIONS, Effect, PATH_CALLS, Record, at};

use crate::call::{Call, Memory, State, descriptor_path};

/// A record, and then how long the hooks' journal was. A pipe takes so much whole or not at all.
const FRAME: usize = at::END + 8;
const PIPE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Writer {
    pipe: Fd,
    lost: Fd,
    journal: PathBuf,
    /// By thread, the path of the program that it last asked for.
    programs: HashMap<i32, PathBuf>,
}

pub struct Reader {
    pipe: OwnedFd,
    lost: OwnedFd,
}

/// `journal` is the real path.
pub fn pair(journal: PathBuf) -> io::Result<(Reader, Writer)> {
    let (pipe, its_end) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // With less room, a flood loses records sooner.
    _ = fcntl_setpipe_size(&pipe, PIPE_BYTES);
    let lost = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    let writer = Writer { pipe: Fd(its_end), lost: Fd::copy(&lost)?, journal, programs: HashMap::new() };
    Ok((Reader { pipe, lost }, writer))
}

impl Reader {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { pipe: self.pipe.try_clone()?, lost: self.lost.try_clone()? })
    }

    /// The records that are there now, each with the journal's length.
    pub fn drain(&self) -> Vec<(Record, u64)> {
        let mut frames = vec![0; rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize];
        let length = rustix::io::read(&self.pipe, &mut frames).unwrap_or(0);
        let parse = |frame: &[u8; FRAME]| {
            let (record, journal) = frame.split_last_chunk()?;
            let end = record.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1).max(at::TEXT);
            Some((Record::parse(&record[..end])?, u64::from_ne_bytes(*journal)))
        };
        frames[..length].as_chunks().0.iter().filter_map(parse).collect()
    }

    /// How many have found the pipe full since the last call.
    pub fn newly_lost(&self) -> u64 {
        let mut count = [0; 8];
        rustix::io::read(&self.lost, &mut count).map_or(0, |_| u64::from_ne_bytes(count))
    }
}

impl AsFd for Reader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

impl Writer {
    fn write(&self, (thread, pid): (i32, i32), number: i64, result: i32, arguments: [u64; 6], path: &Path) {
        let (text, room) = (path.as_os_str().as_bytes(), at::END - at::TEXT);
        let text = &text[if EXECUTIONS.contains(&number) { text.len().saturating_sub(room) } else { 0 }..];
        let name = sys::read_small(format!("/proc/{thread}/comm")).unwrap_or_default();
        let mut frame = [0; FRAME];
        let mut put = |start: usize, bytes: &[u8]| frame[start..].iter_mut().zip(bytes).for_each(|(to, it)| *to = *it);
        put(at::IDS, &[thread, pid, number as i32, result].map(i32::to_ne_bytes).concat());
        put(at::ARGUMENTS, &arguments.map(u64::to_ne_bytes)[..3].concat());
        put(at::NAME, name.trim_end().as_bytes());
        put(at::TEXT, text);
        put(at::END, &self.journal.metadata().map_or(0, |facts| facts.len()).to_ne_bytes());
        if rustix::io::write(&self.pipe, &frame).is_err() {
            _ = rustix::io::write(&self.lost, &1u64.to_ne_bytes());
        }
    }

    pub fn forget(&mut self, thread: i32) -> Option<PathBuf> {
        self.programs.remove(&thread)
    }
}

/// As the tests would spell it from the root. `folder` is a descriptor, or `AT_FDCWD`.
fn whole_path(state: &State, thread: i32, folder: i32, text: &[u8]) -> PathBuf {
    let start = descriptor_path(thread, folder).read_link().unwrap_or_default();
    state.view.layout.as_seen(&start).join(OsStr::from_bytes(text))
}

pub fn asks_for_program(call: &mut Call<'_>, folder: i32, text: &[u8]) {
    let path = whole_path(call.state, call.thread, folder, text);
    call.state.audit.programs.insert(call.thread, path);
}

/// `path` is what the thread asked for.
pub fn executed(state: &State, pid: i32, path: Option<PathBuf>) {
    if let Some(parent) = state.members.parent_of(pid) {
        state.audit.write((parent, parent), libc::SYS_clone, pid, [0; 6], Path::new(""));
    }
    state.audit.write((pid, pid), libc::SYS_execve, 0, [0; 6], &path.unwrap_or_default());
}

/// Takes any call, with the arguments that the thread gave.
pub fn returned(state: &mut State, memory: &Memory, thread: i32, (number, arguments): (i64, [u64; 6]), result: i64) {
    let Some(call) = PATH_CALLS.iter().find(|call| call.number == number) else { return };
    let is_refused = match -result as i32 {
        libc::EROFS | libc::EACCES => true,
        libc::ENOENT => call.effect != Effect::Changes,
        _ => false,
    };
    if is_refused && let Ok(text) = memory.text(arguments[call.path]) {
        let path = whole_path(state, thread, call.folder.map_or(libc::AT_FDCWD, |it| arguments[it] as i32), &text);
        let pid = state.members.process_of(thread);
        state.audit.write((thread, pid), number, result as i32, arguments, &path);
    }
}
