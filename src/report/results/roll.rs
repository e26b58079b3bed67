//! The names of the tests in a report, whatever their outcome, for the run's log.

use crate::audit::TestState;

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
    pub is_rust: bool,
}

pub struct Ran<'a> {
    /// As findings give it, redacted.
    pub test: &'a str,
    /// The file that defines it, relative to the repository's root, where that is certain.
    pub file: Option<&'a str>,
    pub state: TestState,
}

/// Holds the names from a stream until the run has ended and their files can be looked for.
#[derive(Debug, Default)]
pub struct Roll {
    /// The Go package, which Rust's tests lack, and the name.
    names: Vec<(Box<str>, Box<str>, TestState)>,
    bytes: usize,
    pub dropped: u64,
}

impl Roll {
    pub fn add(&mut self, package: &str, name: &str, state: TestState) {
        self.bytes = self.bytes.saturating_add(package.len() + name.len() + ENTRY_BYTES);
        if self.bytes <= BUDGET_BYTES {
            self.names.push((package.into(), name.into(), state));
        } else {
            self.dropped += 1;
        }
    }

    pub fn append(&mut self, mut other: Self) {
        self.names.append(&mut other.names);
        self.dropped += other.dropped;
    }

    pub fn cases(&self) -> impl Iterator<Item = Case<'_>> {
        self.names.iter().map(|(class, name, state)| Case {
            class,
            name,
            suite: "",
            file: "",
            state: *state,
            is_rust: class.is_empty(),
        })
    }
}
