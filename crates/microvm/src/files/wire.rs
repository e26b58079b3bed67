//! The bytes of the kernel's FUSE protocol, version 7.31.

use std::ffi::CStr;
use std::io::{self, Read};

use rustix::io::{Errno, Result};

pub const LARGEST_TRANSFER: u32 = 128 << 10;
/// The headers and two paths fit besides.
pub const LARGEST_MESSAGE: usize = LARGEST_TRANSFER as usize + (16 << 10);
/// In place of an answer, it asks the guest to forget the files that it does not use.
pub const FORGET_SOME: [u8; 16] = [16, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// Requests and answers both begin with their length.
pub fn read_message<'a>(from: &mut impl Read, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let message = buffer.get_mut(..u32::from_ne_bytes(length) as usize).filter(|message| message.len() >= 16);
    let message = message.ok_or(io::ErrorKind::InvalidData)?;
    message[..4].copy_from_slice(&length);
    from.read_exact(&mut message[4..]).map(|()| &*message)
}

/// What is left of a request.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Errno::INVAL)?;
        self.0 = rest;
        Ok(*taken)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.take().map(u32::from_ne_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.take().map(u64::from_ne_bytes)
    }

    pub fn text(&mut self) -> Result<&'a CStr> {
        let text = CStr::from_bytes_until_nul(self.0).map_err(|_| Errno::INVAL)?;
        self.0 = &self.0[text.count_bytes() + 1..];
        Ok(text)
    }

    /// One entry of a folder, and never a path.
    pub fn name(&mut self) -> Result<&'a CStr> {
        let name = self.text()?;
        let is_plain = !matches!(name.to_bytes(), b"" | b"." | b"..") && !name.to_bytes().contains(&b'/');
        if is_plain { Ok(name) } else { Err(Errno::INVAL) }
    }
}

/// The protocol's structures all have their long fields first.
pub fn words(long: &[u64], short: &[u32]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(160);
    long.iter().for_each(|field| bytes.extend_from_slice(&field.to_ne_bytes()));
    short.iter().for_each(|field| bytes.extend_from_slice(&field.to_ne_bytes()));
    bytes
}

pub fn answer(unique: u64, outcome: Result<Vec<u8>>) -> Vec<u8> {
    let (error, body) = outcome.map_or_else(|error| (-error.raw_os_error(), Vec::new()), |body| (0, body));
    [&words(&[], &[body.len() as u32 + 16, error as u32])[..], &unique.to_ne_bytes(), &body].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_never_a_path() {
        assert_eq!(Fields(b"..a\0").name(), Ok(c"..a"));
        for bytes in [&b"..\0"[..], b".\0", b"\0", b"a/b\0", b"/etc\0", b"unended"] {
            assert_eq!(Fields(bytes).name(), Err(Errno::INVAL));
        }
    }

    #[test]
    fn a_message_of_an_impossible_length_is_refused() {
        for length in [0, 15, u32::MAX] {
            let refusal = read_message(&mut &length.to_ne_bytes()[..], &mut [0; 64]).map(drop).unwrap_err();
            assert_eq!(refusal.kind(), io::ErrorKind::InvalidData);
        }
    }
}
