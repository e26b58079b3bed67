//! Reads WebSocket frames (RFC 6455, section 5.2), and rewrites the messages of a server.

use crate::swap::Swap;

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;
const LONGEST_CONTROL: usize = 125;
/// A longer frame goes on in fragments.
const MOST_HELD: usize = 64 << 10;

/// Those of one direction.
#[derive(Default)]
pub struct Frames {
    header: Vec<u8>,
    current: Option<Frame>,
}

struct Frame {
    kind: u8,
    left: u64,
    /// Turned so that it begins at the next byte.
    mask: [u8; 4],
}

/// As much of a frame as has come.
pub struct Piece {
    /// The frame's first byte.
    kind: u8,
    /// Without its mask.
    pub payload: Vec<u8>,
    ends_frame: bool,
}

impl Frames {
    /// Takes from the front of `bytes`, and has taken all when it gives nothing.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Option<Piece> {
        while self.current.is_none() {
            self.header.push(*bytes.split_off_first()?);
            self.current = Frame::parse(&self.header);
        }
        self.header.clear();
        let frame = self.current.as_mut().filter(|frame| frame.left == 0 || !bytes.is_empty())?;
        let masked = bytes.split_off(..frame.left.min(bytes.len() as u64) as usize)?;
        let payload = masked.iter().zip(frame.mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
        frame.mask.rotate_left(masked.len() % 4);
        frame.left -= masked.len() as u64;
        let piece = Piece { kind: frame.kind, payload, ends_frame: frame.left == 0 };
        self.current.take_if(|_| piece.ends_frame);
        Some(piece)
    }
}

impl Frame {
    /// Nothing, until the header is whole.
    fn parse(header: &[u8]) -> Option<Self> {
        let ([kind, second], rest) = header.split_first_chunk()?;
        let (left, mask) = match second & !MASKED {
            126 => rest.split_first_chunk().map(|(length, mask)| (u16::from_be_bytes(*length).into(), mask))?,
            127 => rest.split_first_chunk().map(|(length, mask)| (u64::from_be_bytes(*length), mask))?,
            short => (short.into(), rest),
        };
        Some(Self { kind: *kind, left, mask: if second & MASKED == 0 { [0; 4] } else { *mask.first_chunk()? } })
    }
}

/// Swaps within whole messages, so it makes no difference how the server fragments them.
pub struct Rewriter {
    frames: Frames,
    /// A control frame may come between two fragments, so it has a swap of its own.
    swaps: [Swap; 2],
    held: [Vec<u8>; 2],
    /// Whether a part of the current frame has gone on.
    has_begun: bool,
}

impl Rewriter {
    pub fn new(swap: Swap) -> Self {
        Self { frames: Frames::default(), swaps: [swap.clone(), swap], held: Default::default(), has_begun: false }
    }

    pub fn push(&mut self, mut bytes: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        while let Some(Piece { kind, payload, ends_frame }) = self.frames.next(&mut bytes) {
            let is_control = kind & CONTROL != 0;
            let is_last = ends_frame && (is_control || kind & FINAL != 0);
            let held = &mut self.held[usize::from(is_control)];
            held.extend(self.swaps[usize::from(is_control)].push(&payload, is_last));
            if is_control {
                held.truncate(LONGEST_CONTROL);
            }
            if ends_frame || held.len() >= MOST_HELD {
                let continues = std::mem::replace(&mut self.has_begun, !ends_frame);
                out.push(if continues { 0 } else { kind & !FINAL } | if is_last { FINAL } else { 0 });
                match u16::try_from(held.len()) {
                    Ok(short @ ..126) => out.push(short as u8),
                    Ok(length) => out.extend([126].into_iter().chain(length.to_be_bytes())),
                    Err(_) => out.extend([127].into_iter().chain((held.len() as u64).to_be_bytes())),
                }
                out.append(held);
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn payloads(stream: &[u8], size: usize) -> Vec<u8> {
        let (mut frames, mut all) = (Frames::default(), Vec::new());
        for mut chunk in stream.chunks(size) {
            all.extend(std::iter::from_fn(|| frames.next(&mut chunk)).flat_map(|piece| piece.payload));
        }
        all
    }

    fn rewritten(stream: &[u8], size: usize) -> Vec<u8> {
        let mut rewriter = Rewriter::new(Swap::new(vec![("real".into(), "decoy".into())]));
        stream.chunks(size).flat_map(|chunk| rewriter.push(chunk)).collect()
    }

    #[test]
    fn frames_of_each_length_are_unmasked() {
        let stream = b"\x81\x00\x81\x85\x20\0\x20\0AbCdE\x82\x7e\x00\x03fgh\x82\x7f\0\0\0\0\0\0\0\x01i";
        assert!((1..=stream.len()).all(|size| payloads(stream, size) == b"abcdefghi"));
    }

    #[test]
    fn a_swap_spans_fragments_and_mends_their_lengths() {
        let (stream, expected) = (b"\x01\x03-re\x89\x04real\x80\x04alre", b"\x01\x01-\x89\x05decoy\x80\x07decoyre");
        assert!((1..=stream.len()).all(|size| rewritten(stream, size) == expected));
    }

    #[test]
    fn a_long_frame_is_fragmented() {
        let stream = [&b"\x82\x7f"[..], &80_000u64.to_be_bytes(), &b"real".repeat(20_000)].concat();
        let out = rewritten(&stream, 1000);
        let second = 10 + u64::from_be_bytes(*out[2..].first_chunk().unwrap()) as usize;
        assert_eq!((out[0], out[second], payloads(&out, 999)), (0x02, FINAL, b"decoy".repeat(20_000)));
    }
}
