//! The text that Rust's test harness prints. Counts come from its closing line, and names from its closing list.

use std::collections::BTreeMap;

use super::super::add_counts;
use super::super::excerpt::{Excerpt, without_colours};
use super::{Cases, Failure, MAX_LISTED, MAX_NAME_BYTES, Printed, Reading, TEXT_BUDGET};
use crate::events::TestState;
use crate::report::Counts;

const MAX_NESTING: usize = 16;
const PANIC_LINES: usize = 512;

/// Output by the name of its test.
pub type Texts = BTreeMap<String, Excerpt>;

#[derive(Debug, Default, PartialEq)]
enum Position {
    #[default]
    Elsewhere,
    /// In the captured output of this test.
    Captured(String),
    /// In a panic that was not captured.
    Panic { thread: String, lines_left: usize },
    /// After `failures:`.
    List,
}

#[derive(Debug, Default)]
pub struct Parser {
    /// How many tests each unfinished binary announced. There are several when a test starts one, or one crashed.
    running: Vec<u64>,
    has_progress: bool,
    position: Position,
    counts: Option<Counts>,
    /// The running binary's failed tests, so far.
    failed: Vec<String>,
    captured: Texts,
    panics: Texts,
    failures: Vec<Failure>,
    cases: Cases,
    text_bytes: usize,
}

impl Parser {
    pub fn wants_every_line(&self) -> bool {
        !self.running.is_empty() || self.position != Position::Elsewhere
    }

    pub fn line(&mut self, raw: &[u8]) {
        let text = String::from_utf8_lossy(raw);
        let line = if raw.contains(&0x1b) { without_colours(&text) } else { (&*text).into() };
        if !self.running.is_empty() && self.harness_line(&line) {
            return;
        }
        if !matches!(self.position, Position::Captured(_)) {
            if let Some(tests) = announced(&line) {
                self.running.truncate(MAX_NESTING);
                self.running.push(tests);
                self.position = Position::Elsewhere;
            } else if let Some(thread) = panicked_thread(&line) {
                self.position = Position::Panic { thread: thread.to_owned(), lines_left: PANIC_LINES };
            }
        }
        self.keep(raw, true);
    }

    pub fn overlong_line(&mut self, start: &[u8]) {
        self.keep(start, false);
    }

    /// Whether the harness wrote the line.
    fn harness_line(&mut self, line: &str) -> bool {
        let is_captured = matches!(self.position, Position::Captured(_));
        if let Some((counts, total)) = closing_line(line) {
            match self.running.iter().rposition(|announced| *announced == total) {
                Some(depth) if !is_captured => self.end_binary(depth, counts),
                // A test printed it.
                _ => return false,
            }
        } else if line == "failures:" || line == "successes:" {
            self.failed.clear();
            self.position = if line == "failures:" { Position::List } else { Position::Elsewhere };
        } else if let Some(name) = line.strip_prefix("---- ").and_then(|rest| rest.strip_suffix(" stdout ----")) {
            self.position = Position::Captured(name.to_owned());
        } else if let Some(name) = line.strip_prefix("    ").filter(|_| self.position == Position::List) {
            self.note_failed(name);
        } else if let Some((name, outcome)) = progress(line).filter(|_| !is_captured) {
            self.has_progress = true;
            self.position = Position::Elsewhere;
            let name = name.trim_end_matches(" - should panic");
            match outcome {
                _ if outcome.starts_with("FAILED") => self.note_failed(name),
                _ if outcome.starts_with("ignored") => self.cases.add("", name, TestState::Skipped),
                "ok" => self.cases.add("", name, TestState::Passed),
                _ => self.cases.add("", name, TestState::Started),
            }
            // Under `--nocapture` a panic may follow on the same line.
            return !outcome.contains(" panicked at ");
        } else {
            self.has_progress |= line.starts_with('.') && line.trim_start_matches(['.', 'i', 'F']).is_empty();
            return false;
        }
        true
    }

    fn note_failed(&mut self, name: &str) {
        if self.failures.len() + self.failed.len() < MAX_LISTED && name.len() <= MAX_NAME_BYTES {
            self.failed.push(name.to_owned());
        }
    }

    /// Adds a line to the text that is open, if one is.
    fn keep(&mut self, line: &[u8], is_whole: bool) {
        let (texts, name, is_last) = match &mut self.position {
            Position::Captured(name) => (&mut self.captured, &*name, false),
            Position::Panic { thread, lines_left } => {
                *lines_left -= 1;
                let has_ended =
                    line.starts_with(b"note: ") || line == b"FAILED" || line.starts_with(b"error: test failed");
                if has_ended {
                    self.position = Position::Elsewhere;
                    return;
                }
                (&mut self.panics, &*thread, *lines_left == 0)
            }
            Position::Elsewhere | Position::List => return,
        };
        if texts.contains_key(name) || (texts.len() < MAX_LISTED && name.len() <= MAX_NAME_BYTES) {
            let text = texts.entry(name.clone()).or_default();
            text.push_within(line, &mut self.text_bytes, TEXT_BUDGET);
            if is_whole {
                text.push_within(b"\n", &mut self.text_bytes, TEXT_BUDGET);
            } else {
                text.close();
            }
        }
        if is_last {
            self.position = Position::Elsewhere;
        }
    }

    fn end_binary(&mut self, depth: usize, counts: Counts) {
        self.running.truncate(depth);
        // A binary inside another was started by a test, and is no part of the suite.
        if depth == 0 {
            add_counts(self.counts.get_or_insert_default(), counts);
        }
        self.failed.truncate(counts.failed.try_into().unwrap_or(usize::MAX));
        self.list_failed();
        self.position = Position::Elsewhere;
    }

    fn list_failed(&mut self) {
        for name in std::mem::take(&mut self.failed) {
            let trace = self.captured.remove(&name).or_else(|| self.panics.remove(&name)).unwrap_or_default();
            self.failures.push(Failure { name, trace, ..Failure::default() });
        }
        let unused: usize = std::mem::take(&mut self.captured).values().map(Excerpt::size).sum();
        self.text_bytes = self.text_bytes.saturating_sub(unused);
    }

    pub fn take_panics(&mut self) -> Texts {
        std::mem::take(&mut self.panics)
    }

    pub fn finish(mut self, panics: &mut Texts) -> Printed {
        self.list_failed();
        for failure in self.failures.iter_mut().filter(|failure| failure.trace.is_blank()) {
            failure.trace = panics.remove(&failure.name).unwrap_or_default();
        }
        // Any program may print `running 2 tests`; that alone is no report.
        let reading = if !self.running.is_empty() && (self.has_progress || self.counts.is_some()) {
            Reading::Broken("it is truncated: a test binary ended before it printed its result".to_owned())
        } else {
            self.counts.map_or(Reading::NoReport, Reading::Whole)
        };
        let unlisted = self.counts.map_or(0, |counts| counts.failed.saturating_sub(self.failures.len() as u64));
        Printed { reading, failures: self.failures, unlisted, cases: self.cases }
    }
}

/// `running 4 tests`
fn announced(line: &str) -> Option<u64> {
    let (count, noun) = line.strip_prefix("running ")?.split_once(' ')?;
    count.parse().ok().filter(|_| noun == "test" || noun == "tests")
}

/// `test adds ... ok`, or with `-q`, `adds --- FAILED`.
fn progress(line: &str) -> Option<(&str, &str)> {
    let quiet = || line.strip_suffix(" --- FAILED").map(|name| (name, "FAILED"));
    line.strip_prefix("test ").and_then(|rest| rest.split_once(" ... ")).or_else(quiet)
}

/// `thread 'adds' (63) panicked at src/lib.rs:8:9:`
fn panicked_thread(line: &str) -> Option<&str> {
    let (thread, rest) = line.split_once("thread '")?.1.split_once("' ")?;
    rest.contains("panicked at ").then_some(thread)
}

/// `test result: ok. 1 passed; 0 failed; 1 ignored; 0 measured; ...`, and the number of tests that it covers.
fn closing_line(line: &str) -> Option<(Counts, u64)> {
    let (_, fields) = line.strip_prefix("test result: ")?.split_once(". ")?;
    let field = |label: &str| {
        fields.split("; ").find_map(|field| field.strip_suffix(label)?.parse::<u32>().ok()).map(u64::from)
    };
    let counts = Counts { passed: field(" passed")?, failed: field(" failed")?, skipped: field(" ignored")?, flaky: 0 };
    Some((counts, counts.passed + counts.failed + counts.skipped + field(" measured").unwrap_or(0)))
}
