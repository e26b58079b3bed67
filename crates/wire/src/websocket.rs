//! Where WebSocket frames end (RFC 6455, section 5.2).

#[derive(Default)]
pub struct Frames {
    header: Vec<u8>,
    payload_left: u64,
}

impl Frames {
    /// Takes each byte of one direction once. Says whether a frame ends with the last of these.
    pub fn ends_with(&mut self, mut bytes: &[u8]) -> bool {
        while let Some((next, rest)) = bytes.split_first() {
            if self.payload_left > 0 {
                let taken = self.payload_left.min(bytes.len() as u64);
                (self.payload_left, bytes) = (self.payload_left - taken, &bytes[taken as usize..]);
                continue;
            }
            self.header.push(*next);
            bytes = rest;
            if let Some(length) = payload_length(&self.header) {
                self.payload_left = length;
                self.header.clear();
            }
        }
        self.header.is_empty() && self.payload_left == 0
    }
}

/// Nothing, until the header is whole.
fn payload_length(header: &[u8]) -> Option<u64> {
    let (second, rest) = header.get(1..)?.split_first()?;
    let (length, mask) = match second & 0x7f {
        126 => rest.split_first_chunk().map(|(length, mask)| (u16::from_be_bytes(*length).into(), mask))?,
        127 => rest.split_first_chunk().map(|(length, mask)| (u64::from_be_bytes(*length), mask))?,
        short => (short.into(), rest),
    };
    (second & 0x80 == 0 || mask.len() == 4).then_some(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_of_each_length_end_where_they_should() {
        let frames = [&b"\x81\x00"[..], b"\x81\x82mask..", b"\x82\x7e\x00\x03abc", b"\x82\x7f\0\0\0\0\0\0\0\x01z"];
        let mut reader = Frames::default();
        for frame in frames {
            let ends = Vec::from_iter(frame.chunks(1).map(|byte| reader.ends_with(byte)));
            assert_eq!(ends.iter().position(|ends| *ends), Some(frame.len() - 1));
        }
        assert!(reader.ends_with(&frames.concat()));
    }
}
