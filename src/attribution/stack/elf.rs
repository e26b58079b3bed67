//! The little of a 64-bit ELF file that leads to its tables. The tests made it, so every read is bounded.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub const LOAD: u32 = 1;
pub const FRAME_INDEX: u32 = 0x6474_e550;
const LARGEST_READ: u64 = 64 << 20;
const SEGMENT_BYTES: usize = 56;
const SECTION_BYTES: usize = 64;

/// From a file or from a process's memory.
pub fn read(source: &File, start: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; Some(length).filter(|length| *length <= LARGEST_READ)? as usize];
    source.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
}

pub fn number(bytes: &[u8], place: Range<usize>) -> u64 {
    bytes.get(place).unwrap_or_default().iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

fn header(source: &File, start: u64) -> Option<Vec<u8>> {
    read(source, start, 64).filter(|header| header.starts_with(b"\x7fELF\x02\x01"))
}

/// The kind and the addresses of each segment of the file that is mapped at `start`.
pub fn segments(memory: &File, start: u64) -> Option<Vec<(u32, Range<u64>)>> {
    let header = header(memory, start)?;
    let table =
        read(memory, start.checked_add(number(&header, 32..40))?, number(&header, 56..58) * SEGMENT_BYTES as u64)?;
    let segment = |row: &[u8]| {
        let address = number(row, 16..24);
        (number(row, 0..4) as u32, address..address.saturating_add(number(row, 32..40)))
    };
    Some(table.chunks(SEGMENT_BYTES).map(segment).collect())
}

/// Where these sections lie in the file.
pub fn sections<const COUNT: usize>(file: &File, names: [&str; COUNT]) -> Option<[Range<u64>; COUNT]> {
    let header = header(file, 0)?;
    let table = read(file, number(&header, 40..48), number(&header, 60..62) * SECTION_BYTES as u64)?;
    let place = |row: &[u8]| number(row, 24..32)..number(row, 24..32).saturating_add(number(row, 32..40));
    let texts = place(table.chunks(SECTION_BYTES).nth(number(&header, 62..64) as usize)?);
    let texts = read(file, texts.start, texts.end - texts.start)?;
    let find = |name: &&str| {
        let wanted = [name.as_bytes(), b"\0"].concat();
        let is_it = |row: &&[u8]| texts.get(number(row, 0..4) as usize..).is_some_and(|it| it.starts_with(&wanted));
        table.chunks(SECTION_BYTES).find(is_it).map(place)
    };
    names.iter().map(find).collect::<Option<Vec<_>>>()?.try_into().ok()
}
