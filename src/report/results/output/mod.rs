//! Results that runners print: `go test -json` and `cargo test`.

mod cargo;
mod go;
mod go_verbose;
mod summaries;

use memchr::{memchr, memmem, memrchr};

use super::cases::Cases;
use super::excerpt::without_colours;
use super::{Failure, MAX_LISTED, Reading, add_counts};
pub use go_verbose::GoLog;
pub use summaries::Summaries;

/// No runner's own line is longer.
const MAX_LINE_BYTES: usize = 64 << 10;
/// The text that each of the two parsers may hold for one stream.
const TEXT_BUDGET: usize = 2 << 20;
const MAX_NAME_BYTES: usize = 300;
/// Until a line holds one of these, the output is not even split into lines.
#[rustfmt::skip]
const MARKERS: [&[u8]; 11] = [
    b"\"Action\":", b"\nrunning ", b" panicked at ", b"FAIL\t", b"  \t", b" run: ", b"could not compile `", b", to rerun pass",
    b"\n=== ", b"--- FAIL: ", b"_test.go:",
];

/// Reads one stream of the command, in bounded memory.
#[derive(Debug, Default)]
pub struct OutputReader {
    unfinished_line: Vec<u8>,
    go: go::Parser,
    go_verbose: go_verbose::Parser,
    cargo: cargo::Parser,
    summaries: Summaries,
}

impl OutputReader {
    pub fn feed(&mut self, chunk: &[u8]) {
        let (Some(first), Some(last)) = (memchr(b'\n', chunk), memrchr(b'\n', chunk)) else { return self.hold(chunk) };
        self.hold(&chunk[..first]);
        self.end_line();
        self.whole_lines(&chunk[first..=last]);
        self.hold(&chunk[last + 1..]);
    }

    /// Keeps one byte too many of an overlong line, so that it is known as such.
    fn hold(&mut self, bytes: &[u8]) {
        let room = MAX_LINE_BYTES + 1 - self.unfinished_line.len();
        self.unfinished_line.extend(&bytes[..bytes.len().min(room)]);
    }

    fn end_line(&mut self) {
        let mut line = std::mem::take(&mut self.unfinished_line);
        self.line(&line);
        line.clear();
        self.unfinished_line = line;
    }

    /// `lines` begins and ends with a line feed.
    fn whole_lines(&mut self, lines: &[u8]) {
        // One past the start of the next marker, and so inside its line.
        let find =
            |marker: &[u8], from: usize| memmem::find(&lines[from - 1..], marker).map_or(lines.len(), |at| from + at);
        let mut next = MARKERS.map(|marker| find(marker, 1));
        let mut start = 1;
        while start < lines.len() {
            if !self.cargo.wants_every_line() {
                for (at, marker) in next.iter_mut().zip(MARKERS).filter(|(at, _)| **at < start) {
                    *at = find(marker, start);
                }
                let Some(at) = next.into_iter().min().filter(|at| *at < lines.len()) else { return };
                start += memrchr(b'\n', &lines[start..at]).map_or(0, |before| before + 1);
            }
            let end = memchr(b'\n', &lines[start..]).map_or(lines.len(), |length| start + length);
            self.line(&lines[start..end]);
            start = end + 1;
        }
    }

    fn line(&mut self, line: &[u8]) {
        if line.len() > MAX_LINE_BYTES {
            return self.cargo.overlong_line(&line[..MAX_LINE_BYTES]);
        }
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if !line.starts_with(b"{") {
            self.summaries.line(line);
            self.go_verbose.line(line);
        }
        if !self.go.line(line) {
            self.cargo.line(line);
        }
    }
}

#[derive(Debug)]
pub struct Printed {
    pub reading: Reading,
    pub failures: Vec<Failure>,
    pub unlisted: u64,
    pub cases: Cases,
}

pub fn summaries(readers: &[OutputReader]) -> Summaries {
    let mut all = Summaries::default();
    readers.iter().for_each(|reader| all.add(reader.summaries));
    all
}

pub fn go_logs(readers: &mut [OutputReader], redact: &dyn Fn(&str) -> String) -> Vec<GoLog> {
    let logs = readers.iter_mut().flat_map(|reader| reader.go_verbose.failed.drain(..));
    logs.map(|log| GoLog { text: redact(&without_colours(&log.text)), ..log }).collect()
}

pub fn finish(mut readers: Vec<OutputReader>) -> Printed {
    // With `--nocapture`, a test's name comes on one stream and its panic on the other.
    let mut panics = cargo::Texts::new();
    for reader in &mut readers {
        reader.end_line();
        panics.append(&mut reader.cargo.take_panics());
    }
    let parts: Vec<Printed> =
        readers.into_iter().flat_map(|reader| [reader.go.finish(), reader.cargo.finish(&mut panics)]).collect();
    let mut all = Printed { reading: Reading::NoReport, failures: Vec::new(), unlisted: 0, cases: Cases::default() };
    for part in parts {
        all.cases.append(part.cases);
        all.failures.extend(part.failures);
        all.unlisted = all.unlisted.saturating_add(part.unlisted);
        match (&mut all.reading, part.reading) {
            (Reading::Whole(sum), Reading::Whole(more)) => add_counts(sum, more),
            (Reading::Broken(_), _) | (_, Reading::NoReport) => {}
            (_, reading) => all.reading = reading,
        }
    }
    all
}
