//! Tells the tries of one test from namesakes, where a report lists each try as a case of its own.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::super::Failure;
use super::super::tally::Outcome;

/// Tests past this many are counted as they are listed.
const MOST_TESTS: usize = 200_000;
const SCRIPT_EXTENSIONS: [&str; 8] = ["js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"];

/// The report is read twice: first to `learn`, then to `judge`.
#[derive(Default)]
pub struct Tries {
    hasher: RandomState,
    tests: HashMap<u64, History>,
}

struct History {
    cases: u32,
    judged: u32,
    last: Outcome,
    are_tries: bool,
    is_counted: bool,
}

impl Tries {
    /// `suite` numbers the `testsuite` elements: the same test in another one is another run of it.
    fn key(&self, suite: u64, test: &Failure) -> u64 {
        self.hasher.hash_one((suite, &test.class, &test.name))
    }

    pub fn learn(&mut self, suite: u64, test: &Failure, outcome: Outcome) {
        // pytest-rerunfailures lists a failed try as if it had passed.
        let is_pytest = test.suite == "pytest";
        let (key, has_room) = (self.key(suite, test), self.tests.len() < MOST_TESTS);
        if let Some(history) = self.tests.get_mut(&key) {
            history.are_tries &= is_pytest || history.last == Outcome::Failed;
            (history.cases, history.last) = (history.cases + 1, outcome);
        } else if has_room && (is_pytest || is_unique(test)) {
            self.tests.insert(key, History { cases: 1, judged: 0, last: outcome, are_tries: true, is_counted: false });
        }
    }

    /// `None` for a try that another one stands for: the last, or the first failure if the test failed in the end.
    pub fn judge(&mut self, suite: u64, test: &Failure, outcome: Outcome) -> Option<Outcome> {
        let key = self.key(suite, test);
        let Some(history) = self.tests.get_mut(&key).filter(|history| history.are_tries && history.cases > 1) else {
            return Some(outcome);
        };
        history.judged += 1;
        match history.last {
            Outcome::Failed if outcome != Outcome::Failed => None,
            Outcome::Failed => (!std::mem::replace(&mut history.is_counted, true)).then_some(outcome),
            _ if history.judged < history.cases => None,
            Outcome::Passed => Some(Outcome::Flaky),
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
