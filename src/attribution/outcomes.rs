//! The tests' results as the hooks report them, for runs that write no report of their own.

use std::collections::BTreeSet;

use super::message::Outcome;
use crate::audit::TestState;
use crate::finding::{Culprit, Finding, Rule};

const MOST_FAILURES_LISTED: usize = 2000;
const MOST_FILES: usize = 20_000;
const MESSAGE_CHARACTERS: usize = 1000;

#[derive(Default)]
pub struct Outcomes {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
    pub failures: Vec<Finding>,
    /// The files in which a test began, relative to the repository's root.
    pub files: BTreeSet<String>,
    /// Whether messages were lost, which makes the counts too low.
    pub has_gaps: bool,
    /// Absent if there was no observer in the kernel.
    pub kernel_records_lost: Option<u64>,
}

impl From<Outcome> for TestState {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Passed => Self::Passed,
            Outcome::Failed => Self::Failed,
            Outcome::Skipped => Self::Skipped,
        }
    }
}

impl Outcomes {
    pub(super) fn began_in(&mut self, file: String) {
        if self.files.len() < MOST_FILES {
            self.files.insert(file);
        }
    }

    /// `failure` gives the culprit and the redacted message.
    pub(super) fn count(&mut self, outcome: Outcome, failure: impl FnOnce() -> (Culprit, String)) {
        match outcome {
            Outcome::Passed => self.passed += 1,
            Outcome::Skipped => self.skipped += 1,
            Outcome::Failed => self.failed += 1,
        }
        if outcome == Outcome::Failed && self.failures.len() < MOST_FAILURES_LISTED {
            let (culprit, message) = failure();
            let subject = culprit.test.clone().or(culprit.file.clone()).unwrap_or_else(|| "a test".into());
            let message: String = message.trim().chars().take(MESSAGE_CHARACTERS).collect();
            let message = format!(
                "{} failed{}{message}",
                culprit.short_test().unwrap_or(&subject),
                if message.is_empty() { "" } else { ": " }
            );
            self.failures.push(Finding::new(Rule::TestFailed, subject, message).by(culprit));
        }
    }
}
