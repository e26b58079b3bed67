//! The names of the tests in a report, whatever their outcome, for the run's log.

use std::path::Path;

use crate::events::TestState;
use crate::report::text::shorten;

/// The memory that one parser of one stream may spend on names.
const BUDGET_BYTES: usize = 1 << 20;
const ENTRY_BYTES: usize = 64;

/// A test with no trace, as its runner named it. Nothing here is redacted yet.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub class: &'a str,
    pub name: &'a str,
    pub suite: &'a str,
    pub file: &'a str,
    pub state: TestState,
    pub is_flaky: bool,
    pub is_rust: bool,
    /// What the runner said of a skip.
    pub reason: &'a str,
}

pub struct Ran<'a> {
    /// As findings give it, redacted.
    pub test: &'a str,
    /// The file that defines it, relative to the repository's root, where that is certain.
    pub file: Option<&'a str>,
    pub state: TestState,
    pub is_flaky: bool,
}

/// Where a Go test says that it was skipped. The paths are relative to the repository's root.
#[derive(Debug)]
pub struct GoSkip {
    pub test: String,
    pub home: String,
    pub place: (String, u32),
    pub reason: String,
}

impl GoSkip {
    /// Go starts each message with the file's name and the line, and the last message is the skip's.
    pub fn find(test: &str, home: &str, output: &str) -> Option<Self> {
        output.lines().rev().filter(|_| home.ends_with(".go")).find_map(|line| {
            let (name, rest) = line.trim_start().split_once(".go:")?;
            let (line, reason) = rest.split_once(':')?;
            let file = Path::new(home).with_file_name(Path::new(&format!("{name}.go")).file_name()?);
            let place = (file.to_str()?.to_owned(), line.parse().ok()?);
            Some(Self { test: test.into(), home: home.into(), place, reason: shorten(reason, 400).into_owned() })
        })
    }
}

/// Holds the names from a stream until the run has ended and their files can be looked for.
#[derive(Debug, Default)]
pub struct Cases {
    /// The Go package, which Rust's tests lack, the name, and the reason for a skip; and whether it is flaky.
    names: Vec<([Box<str>; 3], TestState, bool)>,
    bytes: usize,
    pub dropped: u64,
}

impl Cases {
    pub fn add(&mut self, package: &str, name: &str, state: TestState) {
        self.push([package, name, ""], state, false);
    }

    pub fn add_flaky(&mut self, package: &str, name: &str) {
        self.push([package, name, ""], TestState::Passed, true);
    }

    pub fn add_skipped(&mut self, package: &str, name: &str, reason: &str) {
        self.push([package, name, reason], TestState::Skipped, false);
    }

    fn push(&mut self, texts: [&str; 3], state: TestState, is_flaky: bool) {
        self.bytes = self.bytes.saturating_add(texts.iter().map(|text| text.len()).sum::<usize>() + ENTRY_BYTES);
        if self.bytes <= BUDGET_BYTES {
            self.names.push((texts.map(Box::from), state, is_flaky));
        } else {
            self.dropped += 1;
        }
    }

    pub fn append(&mut self, mut other: Self) {
        self.names.append(&mut other.names);
        self.dropped += other.dropped;
    }

    pub fn cases(&self) -> impl Iterator<Item = Case<'_>> {
        self.names.iter().map(|([class, name, reason], state, is_flaky)| Case {
            class,
            name,
            suite: "",
            file: "",
            state: *state,
            is_flaky: *is_flaky,
            is_rust: class.is_empty(),
            reason,
        })
    }
}
