//! Which of the cases in Gradle's reports are tries of one test. The reports give only titles, which may repeat, and a
//! retry runs a whole parameterized test again. The hook knows each test's id.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use wire::journal::{Listed, Outcome};

use super::super::Failure;
use super::tries::MOST_TESTS;

#[derive(Default)]
pub struct Identities {
    hasher: RandomState,
    /// By task, class, title and whether it failed, and by how many cases had those before. The report has them in the
    /// order in which they began, and the hook as they ended, which matters only if their outcomes differ.
    cases: HashMap<(u64, u32), u64>,
    namesakes: HashMap<u64, u32>,
    /// Each test's last try, and its process.
    outcomes: HashMap<u64, (Outcome, u32)>,
    /// In any other, a test that runs twice does so on purpose.
    failed_classes: HashSet<u64>,
}

impl Identities {
    /// Gives the outcome of the try that this one replaces.
    pub fn add(&mut self, Listed { task, class, title, id }: &Listed, outcome: Outcome, pid: u32) -> Option<Outcome> {
        if self.cases.len() == MOST_TESTS {
            return None;
        }
        let has_failed = outcome == Outcome::Failed;
        let (name, class) =
            (self.hasher.hash_one((task, class, title, has_failed)), self.hasher.hash_one((task, class)));
        let (position, test) = (self.namesakes.entry(name).or_default(), self.hasher.hash_one((task, id)));
        let earlier = self.outcomes.insert(test, (outcome, pid));
        let is_retry = |(_, other): &(Outcome, u32)| *other != pid && self.failed_classes.contains(&class);
        let replaced = earlier.filter(is_retry).map(|(outcome, _)| outcome);
        let is_another_run = earlier.is_some() && replaced.is_none();
        self.cases
            .insert((name, *position), if is_another_run { self.hasher.hash_one((name, *position)) } else { test });
        *position += 1;
        self.failed_classes.extend(has_failed.then_some(class));
        replaced
    }

    /// `position` counts the earlier cases that were alike in all of this.
    pub(super) fn of(&self, task: &str, test: &Failure, has_failed: bool, position: u32) -> Option<u64> {
        self.cases.get(&(self.hasher.hash_one((task, &test.class, &test.name, has_failed)), position)).copied()
    }
}
