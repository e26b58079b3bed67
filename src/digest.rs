//! SHA-256, written as `sha256sum` writes it.

use std::io::{self, Read};

use ring::digest::{Context, Digest, SHA256, digest};

pub fn sha256(bytes: &[u8]) -> String {
    hex(&digest(&SHA256, bytes))
}

pub fn sha256_of(input: impl Read) -> io::Result<String> {
    let (mut input, mut buffer) = (Hashing::new(input), [0; 16 << 10]);
    loop {
        match input.read(&mut buffer) {
            Ok(0) => return Ok(input.finish()),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

/// Takes the digest of what is read through it.
pub struct Hashing<R> {
    input: R,
    context: Context,
}

impl<R> Hashing<R> {
    pub fn new(input: R) -> Self {
        Self { input, context: Context::new(&SHA256) }
    }

    pub fn finish(self) -> String {
        hex(&self.context.finish())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|length| self.context.update(&buffer[..*length]))
    }
}

fn hex(digest: &Digest) -> String {
    data_encoding::HEXLOWER.encode(digest.as_ref())
}
