//! Follows the requests of an HTTP/1 connection, to find one with both Content-Length and Transfer-Encoding.
//!
//! hyper drops the first of those and does not tell. This only decides on a refusal: hyper still frames what is sent on.

/// hyper has closed the connection long before.
const LONGEST_LINE: usize = 128 << 10;

#[derive(Default)]
pub struct Framing {
    state: State,
    line: Vec<u8>,
    /// What is left of a body or a chunk.
    skipped: u64,
    heads: u64,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Between,
    Head {
        length: Option<u64>,
        is_chunked: bool,
    },
    ChunkSize,
    ChunkEnd,
    Trailers,
    Done,
}

impl Framing {
    /// Takes each byte from the client once. Returns the number of such a request, from 1, and then looks no further.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Option<u64> {
        loop {
            let skipped = self.skipped.min(bytes.len() as u64);
            (self.skipped, bytes) = (self.skipped - skipped, &bytes[skipped as usize..]);
            if bytes.is_empty() || matches!(self.state, State::Done) || self.line.len() > LONGEST_LINE {
                return None;
            }
            let (part, rest) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1));
            self.line.extend(part);
            bytes = rest;
            if part.ends_with(b"\n") {
                self.state = self.after_line();
                self.line.clear();
                if matches!(self.state, State::Done) {
                    return Some(self.heads);
                }
            }
        }
    }

    fn after_line(&mut self) -> State {
        let (line, is_blank) = (&*self.line, matches!(*self.line, [b'\n'] | [b'\r', b'\n']));
        let value_of = |name: &[u8]| line.split_at_checked(name.len()).filter(|it| it.0.eq_ignore_ascii_case(name));
        match self.state {
            State::Between | State::Trailers if is_blank => State::Between,
            State::Between => {
                self.heads += 1;
                State::Head { length: None, is_chunked: false }
            }
            State::Head { length, is_chunked } if !is_blank => State::Head {
                length: value_of(b"content-length:").map(|(_, value)| number(value, 10)).or(length),
                is_chunked: is_chunked || value_of(b"transfer-encoding:").is_some(),
            },
            State::Head { length: Some(_), is_chunked: true } => State::Done,
            State::Head { is_chunked: true, .. } | State::ChunkEnd => State::ChunkSize,
            State::Head { length, .. } => {
                self.skipped = length.unwrap_or(0);
                State::Between
            }
            State::ChunkSize => {
                self.skipped = number(line, 16);
                if self.skipped == 0 { State::Trailers } else { State::ChunkEnd }
            }
            State::Trailers | State::Done => self.state,
        }
    }
}

/// The one that the text begins with.
fn number(text: &[u8], radix: u32) -> u64 {
    let digits = text.trim_ascii_start().iter().map_while(|byte| char::from(*byte).to_digit(radix));
    digits.fold(0, |sum: u64, digit| sum.saturating_mul(radix.into()).saturating_add(digit.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_head_counts_wherever_the_stream_is_cut() {
        let both = "PUT / HTTP/1.1\r\ntransfer-encoding: chunked\r\nCONTENT-LENGTH:0\r\n\r\n";
        let sized = format!("PUT / HTTP/1.1\nContent-Length: {}\n\n{both}\r\n", both.len());
        let chunks = format!("{:X};a=1\r\n{both}\r\n0\r\nContent-Length: 1\r\n\r\n", both.len());
        let text =
            format!("GET / HTTP/1.1\r\n\r\n{sized}PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}{both}");
        for size in 1..=text.len() {
            let mut framing = Framing::default();
            assert_eq!(Vec::from_iter(text.as_bytes().chunks(size).filter_map(|it| framing.feed(it))), [4], "{size}");
        }
    }
}
