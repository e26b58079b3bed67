//! One stopped system call, as its handler sees it.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::io::{Errno, Result};

use crate::files::View;
use crate::ipc::Objects;
use crate::messages::Question;
use crate::network::Network;
use crate::processes::Members;
use crate::timeouts::Timeouts;
use crate::waits::Deadlines;
use crate::{audit, region};

const PAGE: u64 = 4096;
const LONGEST_PATH: usize = 4096;

/// What the handlers share.
pub struct State {
    pub view: View,
    pub network: Network,
    pub objects: Objects,
    pub members: Members,
    pub deadlines: Deadlines,
    pub timeouts: Timeouts,
    pub audit: audit::Writer,
    pub free_slots: Vec<u64>,
    /// Makes the names of temporary files.
    pub counter: u64,
    /// The tests' own in `/dev/pts`.
    pub terminals: HashSet<String>,
    /// What the tests have done in spite of the broker, which ends the run.
    pub breach: Option<&'static str>,
}

/// An error is the call's result.
pub type Outcome = Result<Step>;

pub enum Step {
    /// The kernel makes the call, as the handler has left it.
    Run,
    Answer(i64),
    /// The kernel makes the call as the handler has left it, and if that succeeds the thread starts its own again.
    RunFirst,
    /// The handler is called again once the gateway has answered.
    Ask(Question),
}

/// Takes the call's result, and gives the one that the thread sees. With none, the thread makes the call again.
pub type Finish = Box<dyn FnOnce(&mut State, &Memory, i64) -> Result<Option<i64>>>;

/// What a call holds until it ends.
#[derive(Default)]
pub struct Held {
    /// Its number, and how much of it is used.
    slot: Option<(u64, u64)>,
    temporary: Vec<PathBuf>,
    pub finish: Vec<Finish>,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.slot.is_none() && self.temporary.is_empty() && self.finish.is_empty()
    }

    pub fn release(self, state: &mut State) {
        state.free_slots.extend(self.slot.map(|(number, _)| number));
        for path in self.temporary.iter().rev() {
            // The scratch folder goes as a whole at the end.
            _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir(path));
        }
    }
}

pub struct Call<'a> {
    pub state: &'a mut State,
    pub memory: &'a Memory,
    pub thread: i32,
    pub number: i64,
    pub arguments: [u64; 6],
    pub held: Held,
}

impl Call<'_> {
    /// The kernel looks only at the low half of an `int`.
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// Puts bytes where the tests cannot change them, and returns their address.
    pub fn put(&mut self, bytes: &[u8]) -> Result<u64> {
        let (number, used) = match self.held.slot {
            Some(slot) => slot,
            None => (self.state.free_slots.pop().ok_or(Errno::NOMEM)?, 0),
        };
        let (address, end) = (region::START + number * region::SLOT_BYTES + used, used + bytes.len() as u64);
        self.held.slot = Some((number, end.next_multiple_of(8)));
        if end > region::SLOT_BYTES {
            return Err(Errno::TOOBIG);
        }
        self.memory.0.write_all_at(bytes, address).map(|()| address).map_err(|_| Errno::FAULT)
    }

    pub fn put_text(&mut self, text: impl AsRef<[u8]>) -> Result<u64> {
        self.put(&[text.as_ref(), b"\0"].concat())
    }

    pub fn put_path(&mut self, path: &Path) -> Result<u64> {
        self.put_text(path.as_os_str().as_encoded_bytes())
    }

    /// A new name that the tests can read and cannot change, until this call ends.
    pub fn temporary(&mut self) -> PathBuf {
        self.state.counter += 1;
        self.remove_afterwards(self.state.view.layout.temporary.join(format!("{:x}", self.state.counter)))
    }

    pub fn remove_afterwards(&mut self, path: PathBuf) -> PathBuf {
        self.held.temporary.push(path.clone());
        path
    }

    /// `finish` takes the result of a call that has succeeded.
    pub fn on_success(&mut self, finish: impl FnOnce(&mut State, &Memory, i64) -> Result<i64> + 'static) {
        self.held.finish.push(Box::new(|state, memory, result| {
            if result < 0 { Ok(Some(result)) } else { finish(state, memory, result).map(Some) }
        }));
    }

    pub fn descriptor_path(&self, descriptor: i32) -> PathBuf {
        descriptor_path(self.thread, descriptor)
    }
}

pub fn descriptor_path(thread: i32, descriptor: i32) -> PathBuf {
    match descriptor {
        libc::AT_FDCWD => format!("/proc/{thread}/cwd").into(),
        _ => format!("/proc/{thread}/fd/{descriptor}").into(),
    }
}

/// A process's `/proc/PID/mem`.
pub struct Memory(pub File);

impl Memory {
    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address).map(|()| bytes).map_err(|_| Errno::FAULT)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let bytes = self.read(address, N * 8)?;
        Ok(std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index])))
    }

    pub fn int(&self, address: u64) -> Result<i32> {
        Ok(i32::from_ne_bytes(self.read(address, 4)?.as_chunks().0[0]))
    }

    /// Up to the first zero. No read crosses a page, since the next may be absent.
    pub fn text(&self, mut address: u64) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < LONGEST_PATH {
            let part = self.read(address, (PAGE - address % PAGE).min(512) as usize)?;
            if let Some(end) = part.iter().position(|byte| *byte == 0) {
                text.extend(&part[..end]);
                return Ok(text);
            }
            address += part.len() as u64;
            text.extend(part);
        }
        Err(Errno::NAMETOOLONG)
    }

    /// For a result, at an address that the tests chose.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if region::overlaps(address, bytes.len() as u64) {
            return Err(Errno::FAULT);
        }
        self.0.write_all_at(bytes, address).map_err(|_| Errno::FAULT)
    }
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
