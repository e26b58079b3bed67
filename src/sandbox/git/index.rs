//! Streams the paths in git's index, versions 2 to 4, so that a caller who wants the first few reads only those.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const STAT_BYTES: usize = 40;
const EXTENDED: u8 = 0x40;

pub fn read(file: &Path, hash_bytes: usize, visit: &mut impl FnMut(&Path) -> ControlFlow<()>) -> io::Result<()> {
    let mut index = BufReader::new(File::open(file)?);
    let (signature, version, count) = (take(&mut index)?, take(&mut index)?, take(&mut index)?);
    let version = u32::from_be_bytes(version);
    if &signature != b"DIRC" || !(2..=4).contains(&version) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut path = Vec::new();
    for _ in 0..u32::from_be_bytes(count) {
        index.seek_relative((STAT_BYTES + hash_bytes) as i64)?;
        let [flags, _] = take(&mut index)?;
        let more_flags = if flags & EXTENDED == 0 { 0 } else { take::<2>(&mut index)?.len() };
        // Version 4 says how much of the path before to take off, and pads nothing.
        let shared = if version == 4 { path.len().saturating_sub(number(&mut index)?) } else { 0 };
        path.truncate(shared);
        index.read_until(0, &mut path)?;
        if version < 4 {
            let length = STAT_BYTES + hash_bytes + 2 + more_flags + path.len();
            index.seek_relative((length.next_multiple_of(8) - length) as i64)?;
        }
        path.pop();
        if !path.is_empty() && visit(Path::new(OsStr::from_bytes(&path))).is_break() {
            break;
        }
    }
    Ok(())
}

fn take<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}

fn number(reader: &mut impl Read) -> io::Result<usize> {
    let mut value = 0usize;
    loop {
        let [byte] = take(reader)?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Ok(value);
        }
        value = value.saturating_add(1).saturating_mul(128);
    }
}
