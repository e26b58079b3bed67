//! Follows the file that the hooks append to. A file never blocks its writer, and a claim that was written before
//! a packet was sent is there when the packet arrives.

use std::fs::File;
use std::os::unix::fs::FileExt;

use wire::journal::{LONGEST_LINE, Message};

use crate::trace::OrTrace;

/// More than this between two looks is a flood, and is skipped rather than allowed to stall the gateway.
const LARGEST_BACKLOG: u64 = 16 << 20;

pub struct Journal {
    file: File,
    position: u64,
    buffer: Vec<u8>,
    /// Whether messages were lost, so that the hooks' counts cannot be relied on.
    pub has_gaps: bool,
}

impl Journal {
    pub fn new(file: File) -> Self {
        Self { file, position: 0, buffer: vec![0; 4 * LONGEST_LINE], has_gaps: false }
    }

    pub fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |facts| facts.len())
    }

    /// Takes the messages that end within the first `limit` bytes, each with the position of its start.
    pub fn catch_up(&mut self, limit: u64, mut take: impl FnMut(Message, u64)) {
        let end = self.length();
        if end < self.position || end - self.position > LARGEST_BACKLOG {
            (self.position, self.has_gaps) = (end, true);
        }
        while self.position < end.min(limit) {
            let wanted = (limit - self.position).min(self.buffer.len() as u64) as usize;
            let length = self
                .file
                .read_at(&mut self.buffer[..wanted], self.position)
                .or_trace("read the hooks' journal")
                .unwrap_or(0);
            let Some(last) = memchr::memrchr(b'\n', &self.buffer[..length]) else {
                if length <= LONGEST_LINE {
                    return;
                }
                (self.position, self.has_gaps) = (self.position + length as u64, true);
                continue;
            };
            for line in self.buffer[..last].split(|byte| *byte == b'\n') {
                match serde_json::from_slice(line) {
                    Ok(message) if line.len() <= LONGEST_LINE => take(message, self.position),
                    _ => self.has_gaps = true,
                }
                self.position += line.len() as u64 + 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn half_a_line_waits_and_rubbish_is_skipped() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let (mut journal, mut pids) = (Journal::new(file.reopen().unwrap()), Vec::new());
        let rubbish = format!("\n{}\n{{\"pid\":3,\"op\":\"start\"}}\n", "x".repeat(200_000));
        for (part, has_gaps) in [("{\"pid\":2,\"op\"", false), (":\"start\"}\n", false), (&rubbish, true)] {
            file.write_all(part.as_bytes()).unwrap();
            journal.catch_up(u64::MAX, |message, _| pids.push(message.pid));
            assert_eq!(journal.has_gaps, has_gaps);
        }
        assert_eq!(pids, [2, 3]);
    }
}
