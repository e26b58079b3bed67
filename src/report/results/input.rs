//! A report file as UTF-8 with no byte-order mark, whatever it was saved as, and with a way to look ahead.

use std::io::{self, BufRead, Read};

use super::excerpt::decode;

const CHUNK_BYTES: u64 = 32 << 10;

type ByteOrder = fn([u8; 2]) -> u16;

pub struct Input<R> {
    source: R,
    utf16: Option<ByteOrder>,
    undecoded: Vec<u8>,
    buffer: Vec<u8>,
    position: usize,
    /// How much more `BufRead` hands out before it fails. This bounds a parser that buffers what it reads.
    pub allowance: usize,
}

impl<R: Read> Input<R> {
    pub fn new(mut source: R) -> io::Result<Self> {
        let mut start = Vec::new();
        source.by_ref().take(4).read_to_end(&mut start)?;
        let (little, big): (ByteOrder, ByteOrder) = (u16::from_le_bytes, u16::from_be_bytes);
        let (mark, utf16) = match start[..] {
            [0xef, 0xbb, 0xbf, ..] => (3, None),
            [0xff, 0xfe, ..] => (2, Some(little)),
            [0xfe, 0xff, ..] => (2, Some(big)),
            [1..=0x7f, 0, 1..=0x7f, 0] => (0, Some(little)),
            [0, 1..=0x7f, 0, 1..=0x7f] => (0, Some(big)),
            _ => (0, None),
        };
        let undecoded = start.split_off(mark);
        Ok(Self { source, utf16, undecoded, buffer: Vec::new(), position: 0, allowance: usize::MAX })
    }

    /// The unread bytes: at least `wanted`, unless the file ends first.
    pub fn ahead(&mut self, wanted: usize) -> io::Result<&[u8]> {
        while self.buffer.len() - self.position < wanted && self.refill()? {}
        Ok(&self.buffer[self.position..])
    }

    fn refill(&mut self) -> io::Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.position));
        let has_more = self.source.by_ref().take(CHUNK_BYTES).read_to_end(&mut self.undecoded)? > 0;
        let Some(unit) = self.utf16 else {
            // A character that the chunk's end split waits for the rest.
            let split = self.undecoded.utf8_chunks().last().filter(|_| has_more).map_or(0, |last| last.invalid().len());
            let whole = self.undecoded.len() - split;
            self.buffer.extend(decode(&self.undecoded[..whole]).as_bytes());
            self.undecoded.drain(..whole);
            return Ok(has_more);
        };
        let mut units: Vec<u16> = self.undecoded.as_chunks().0.iter().copied().map(unit).collect();
        // The first half of a surrogate pair waits for the second.
        units.pop_if(|last| (0xd800..0xdc00).contains(last));
        self.buffer.extend(String::from_utf16_lossy(&units).as_bytes());
        self.undecoded.drain(..units.len() * 2);
        Ok(has_more)
    }
}

impl<R: Read> BufRead for Input<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.allowance == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { self.ahead(1) }
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount;
        self.allowance = self.allowance.saturating_sub(amount);
    }
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(target)?;
        self.consume(length);
        Ok(length)
    }
}
