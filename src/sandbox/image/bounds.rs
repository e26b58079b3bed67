//! What an untrusted image may cost in disk and memory.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use policy::format_size;
use sys::Beneath;

use crate::sandbox::disk;

/// For an archive, and for all of an image's layers once they are decompressed.
pub const LARGEST_IMAGE: u64 = 32 << 30;
/// The tar reader holds an entry's long name and attributes in memory.
const LARGEST_HEADER: u64 = 1 << 20;

/// The bytes that may still be written.
pub struct Room {
    pub used: u64,
    limit: u64,
}

impl Room {
    /// It leaves a tenth of the free space, so that the runner's other work goes on.
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        Ok(Self { used: 0, limit: LARGEST_IMAGE.min(disk::free_space(&Beneath::open(folder)?) / 10 * 9) })
    }

    pub fn take(&mut self, bytes: u64) -> io::Result<()> {
        self.used = self.used.saturating_add(bytes);
        match self.used {
            used if used > LARGEST_IMAGE => Err(too_large()),
            used if used > self.limit => Err(io::Error::other(format!(
                "it needs more than the {} that the disk can spare",
                format_size(self.limit)
            ))),
            _ => Ok(()),
        }
    }
}

pub fn too_large() -> io::Error {
    io::Error::other(format!("it is larger than the limit of {}", format_size(LARGEST_IMAGE)))
}

/// Nothing of it outlasts the process.
pub fn unnamed_file(folder: &Path) -> io::Result<File> {
    let path = folder.join(format!("unnamed-{}", sys::random::hex::<8>()));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    std::fs::remove_file(path).map(|()| file)
}

/// Copies a stream to a file with no name, which can be read in any order.
pub fn spool(input: impl Read, folder: &Path) -> io::Result<File> {
    let (mut room, mut file) = (Room::in_folder(folder)?, unnamed_file(folder)?);
    room.take(io::copy(&mut input.take(room.limit + 1), &mut file)?)?;
    file.rewind().map(|()| file)
}

/// How much the tar reader may read before it must come up with an entry.
pub struct Allowance(Cell<u64>);

impl Allowance {
    pub fn new() -> Self {
        Self(Cell::new(LARGEST_HEADER))
    }

    /// Allows this much content, and the next header.
    pub fn renew(&self, content: u64) {
        self.0.set(content.saturating_add(LARGEST_HEADER));
    }

    pub fn meter<R>(&self, input: R) -> Metered<'_, R> {
        Metered { input, allowance: self }
    }
}

pub struct Metered<'a, R> {
    input: R,
    allowance: &'a Allowance,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let left = self.allowance.0.get().checked_sub(length as u64);
        let too_long = || io::Error::other(format!("a header or padding is over {}", format_size(LARGEST_HEADER)));
        self.allowance.0.set(left.ok_or_else(too_long)?);
        Ok(length)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.input.seek(to)
    }
}
