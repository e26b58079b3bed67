//! Tells the tries of one test from namesakes, where a report lists each try as a case of its own.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::super::Failure;
use super::super::tally::Outcome;
use super::Identities;

/// Tests past this many are counted as they are listed.
pub(super) const MOST_TESTS: usize = 200_000;
const SCRIPT_EXTENSIONS: [&str; 8] = ["js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"];

/// The report is read twice: first to `learn`, then to `judge`.
pub struct Tries<'a> {
    hasher: RandomState,
    tests: HashMap<u64, History>,
    identities: &'a Identities,
    task: &'a str,
    /// In this reading, how many cases that the hook knows have had each name, failed or not.
    namesakes: HashMap<(u64, bool), u32>,
}

struct History {
    cases: u32,
    judged: u32,
    last: Outcome,
    has_failed: bool,
    are_tries: bool,
    is_counted: bool,
}

impl<'a> Tries<'a> {
    /// `task` is the name of the report's folder.
    pub fn new(identities: &'a Identities, task: &'a str) -> Self {
        Self { hasher: RandomState::new(), tests: HashMap::new(), identities, task, namesakes: HashMap::new() }
    }

    /// `suite` numbers the `testsuite` elements: the same test in another one is another run of it. Also says whether
    /// the hook has told the test from its namesakes.
    fn key(&mut self, suite: u64, test: &Failure, outcome: Outcome) -> (u64, bool) {
        let (name, has_failed) = (self.hasher.hash_one((suite, &test.class, &test.name)), outcome == Outcome::Failed);
        let position = self.namesakes.get(&(name, has_failed)).copied().unwrap_or(0);
        let Some(identity) = self.identities.of(self.task, test, has_failed, position) else { return (name, false) };
        self.namesakes.insert((name, has_failed), position + 1);
        (self.hasher.hash_one((suite, identity)), true)
    }

    pub fn learn(&mut self, suite: u64, test: &Failure, outcome: Outcome) {
        // pytest-rerunfailures lists a failed try as if it had passed.
        let is_pytest = test.suite == "pytest";
        let ((key, is_known), has_room) = (self.key(suite, test, outcome), self.tests.len() < MOST_TESTS);
        if let Some(history) = self.tests.get_mut(&key) {
            history.has_failed |= is_pytest || history.last == Outcome::Failed;
            history.are_tries &= is_pytest || is_known || history.last == Outcome::Failed;
            (history.cases, history.last) = (history.cases + 1, outcome);
        } else if has_room && (is_pytest || is_known || is_unique(test)) {
            let first =
                History { cases: 1, judged: 0, last: outcome, has_failed: false, are_tries: true, is_counted: false };
            self.tests.insert(key, first);
        }
    }

    pub fn rewind(&mut self) {
        self.namesakes.clear();
    }

    /// `None` for a try that another one stands for: the last, or the first failure if the test failed in the end.
    pub fn judge(&mut self, suite: u64, test: &Failure, outcome: Outcome) -> Option<Outcome> {
        let (key, _) = self.key(suite, test, outcome);
        let Some(history) = self.tests.get_mut(&key).filter(|history| history.are_tries && history.cases > 1) else {
            return Some(outcome);
        };
        history.judged += 1;
        match history.last {
            Outcome::Failed if outcome != Outcome::Failed => None,
            Outcome::Failed => (!std::mem::replace(&mut history.is_counted, true)).then_some(outcome),
            _ if history.judged < history.cases => None,
            Outcome::Passed if history.has_failed => Some(Outcome::Flaky),
            last => Some(last),
        }
    }
}

/// Whether the name is a function's, which no other test of its class can have. Titles may repeat.
fn is_unique(Failure { class, name, .. }: &Failure) -> bool {
    let function = name.split(['[', '(', '/']).next().unwrap_or_default();
    let is_identifier =
        function.starts_with(char::is_alphabetic) && function.chars().all(|c| c.is_alphanumeric() || "_:".contains(c));
    let is_script = class.rsplit_once('.').is_some_and(|(_, extension)| SCRIPT_EXTENSIONS.contains(&extension));
    let is_class = !(class.is_empty() || class == name || class.contains(' ') || is_script);
    is_class && (is_identifier || name.ends_with("()"))
}
