//! The tests' results as the hooks report them, for runs that write no report of their own.

use std::collections::{BTreeMap, BTreeSet};

use policy::finding::{Culprit, Finding, Rule};
use wire::journal::{Listed, Outcome, Place};

use crate::events::TestState;
use crate::report::Identities;

const MOST_FAILURES_LISTED: usize = 2000;
const MOST_FILES: usize = 20_000;
const MESSAGE_CHARACTERS: usize = 1000;
const MOST_RUNNERS: usize = 256;

/// A read of a removed setting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Miss {
    pub name: String,
    pub stack: Vec<Place>,
    /// Whether the workspace's own code read it, and not a library.
    pub is_direct: bool,
}

#[derive(PartialEq)]
pub struct Skip {
    /// The test, and the file that defines it.
    pub culprit: Culprit,
    /// A stack for each thing that skips it.
    pub causes: Vec<Vec<Place>>,
    /// In JavaScript, in place of stacks.
    pub titles: Vec<String>,
    pub reason: String,
}

#[derive(Default)]
pub struct Outcomes {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
    pub failures: Vec<Finding>,
    /// The tests among the passed that needed a retry.
    pub flaky: BTreeSet<String>,
    /// The tests among the failed whose retry could still be told from another test.
    pub(super) failed_tests: BTreeSet<String>,
    pub identities: Identities,
    /// The files in which a test began, relative to the repository's root.
    pub files: BTreeSet<String>,
    /// Those of all tests, skipped or not, and the scripts that Python and Node ran.
    pub homes: BTreeSet<String>,
    /// Whether some test's file is not among them.
    pub has_unplaced: bool,
    /// The names of the programs and scripts that ran.
    pub programs: BTreeSet<String>,
    pub has_runner: bool,
    /// By pid, the runners that failed, with their status, or that have not ended.
    pub failed_runners: BTreeMap<u32, (String, Option<i32>)>,
    /// The tests that began and never ended.
    pub unfinished: Vec<Culprit>,
    pub misses: BTreeSet<Miss>,
    pub skips: Vec<Skip>,
    /// Whether messages were lost, which makes the counts too low.
    pub has_gaps: bool,
    /// Absent if there was no observer in the kernel.
    pub kernel_records_lost: Option<u64>,
}

impl From<Outcome> for TestState {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Passed | Outcome::Flaky => Self::Passed,
            Outcome::Failed => Self::Failed,
            Outcome::Skipped => Self::Skipped,
        }
    }
}

impl Outcomes {
    pub(super) fn began_in(&mut self, file: String) {
        if self.files.len() < MOST_FILES {
            self.homes.insert(file.clone());
            self.files.insert(file);
        }
    }

    /// For a run that ended by itself: their process crashed or exited.
    pub fn unfinished_as_failures(&self) -> impl Iterator<Item = Finding> {
        self.unfinished.iter().map(|culprit| failed(culprit.clone(), "its process ended before it did"))
    }

    pub fn failure_message(test: &str, text: &str) -> String {
        let text: String = text.trim().chars().take(MESSAGE_CHARACTERS).collect();
        format!("{test} failed{}{text}", if text.is_empty() { "" } else { ": " })
    }

    pub fn total(&self) -> u64 {
        self.passed + self.failed + self.skipped
    }

    pub(super) fn place(&mut self, file: Option<String>) {
        match file.filter(|_| self.homes.len() < MOST_FILES) {
            Some(file) => _ = self.homes.insert(file),
            None => self.has_unplaced = true,
        }
    }

    pub(super) fn ran(&mut self, path: &str) {
        if self.programs.len() < MOST_FILES {
            self.programs.extend(path.rsplit('/').next().map(String::from));
        }
    }

    pub(super) fn runner(&mut self, pid: u32, name: String, status: Option<i32>) {
        self.has_runner = true;
        if status == Some(0) {
            self.failed_runners.remove(&pid);
        } else if self.failed_runners.len() < MOST_RUNNERS {
            self.failed_runners.insert(pid, (name, status));
        }
    }

    pub(super) fn missed(&mut self, miss: Miss) {
        if self.misses.len() < MOST_FILES {
            self.misses.insert(miss);
        }
    }

    pub(super) fn skipped(&mut self, skip: Skip) {
        // Each worker of xdist reports a skipped file.
        let is_repeat = skip.culprit.test.is_none() && self.skips.contains(&skip);
        if self.skips.len() < MOST_FILES && !is_repeat {
            self.skips.push(skip);
        }
    }

    /// Says whether this try follows one that failed. One that did not is taken back at once.
    pub(super) fn listed(&mut self, listed: &Listed, outcome: Outcome, pid: u32) -> bool {
        let earlier = self.identities.add(listed, outcome, pid);
        match earlier {
            Some(Outcome::Passed) => self.passed = self.passed.saturating_sub(1),
            Some(Outcome::Skipped) => self.skipped = self.skipped.saturating_sub(1),
            _ => {}
        }
        earlier == Some(Outcome::Failed)
    }

    /// Takes back the failure of a test that was tried again. Returns whether there was one.
    pub(super) fn retried(&mut self, test: &str) -> bool {
        let had_failed = self.failed_tests.remove(test);
        if had_failed {
            self.failed -= 1;
            let listed = self.failures.iter().rposition(|failure| failure.subject == test);
            listed.into_iter().for_each(|position| _ = self.failures.remove(position));
        }
        had_failed
    }

    /// `failure` gives the culprit and the redacted message.
    pub(super) fn count(
        &mut self,
        outcome: Outcome,
        test: Option<String>,
        failure: impl FnOnce() -> (Culprit, String),
    ) {
        match outcome {
            Outcome::Passed => self.passed += 1,
            Outcome::Flaky => {
                self.passed += 1;
                self.flaky.extend(test.filter(|_| self.flaky.len() < MOST_FILES));
            }
            Outcome::Skipped => self.skipped += 1,
            Outcome::Failed => {
                self.failed += 1;
                self.failed_tests.extend(test.filter(|_| self.failed_tests.len() < MOST_FILES));
            }
        }
        if outcome == Outcome::Failed && self.failures.len() < MOST_FAILURES_LISTED {
            let (culprit, message) = failure();
            self.failures.push(failed(culprit, &message));
        }
    }
}

fn failed(culprit: Culprit, message: &str) -> Finding {
    let subject = culprit.test.clone().or(culprit.file.clone()).unwrap_or_else(|| "a test".into());
    let message = Outcomes::failure_message(culprit.short_test().unwrap_or(&subject), message);
    Finding::new(Rule::TestFailed, subject, message).by(culprit)
}
