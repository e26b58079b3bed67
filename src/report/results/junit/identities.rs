//! Which of the cases in Gradle's reports are tries of one test. The reports give only titles, which may repeat, and a
//! retry runs a whole parameterized test again. The hook knows each test's id.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use wire::journal::{Listed, Outcome};

use super::tries::MOST_TESTS;

#[derive(Default)]
pub struct Identities {
    hasher: RandomState,
    /// By task, class, title, and how many cases had those before.
    cases: HashMap<(u64, u32), u64>,
    namesakes: HashMap<u64, u32>,
    outcomes: HashMap<u64, Outcome>,
    /// In any other, a test that runs twice does so on purpose.
    failed_classes: HashSet<u64>,
}

impl Identities {
    /// Takes the cases in the order in which they ended. Gives the outcome of the try that this one replaces.
    pub fn add(&mut self, Listed { task, class, title, id }: &Listed, outcome: Outcome) -> Option<Outcome> {
        if self.cases.len() == MOST_TESTS {
            return None;
        }
        let (name, class) = (self.hasher.hash_one((task, class, title)), self.hasher.hash_one((task, class)));
        let (position, test) = (self.namesakes.entry(name).or_default(), self.hasher.hash_one((task, id)));
        let earlier = self.outcomes.insert(test, outcome);
        let is_another_run = earlier.is_some() && !self.failed_classes.contains(&class);
        self.cases
            .insert((name, *position), if is_another_run { self.hasher.hash_one((test, *position)) } else { test });
        *position += 1;
        self.failed_classes.extend((outcome == Outcome::Failed).then_some(class));
        earlier.filter(|_| !is_another_run)
    }

    /// `position` counts the earlier cases of this class and title.
    pub(super) fn of(&self, task: &str, class: &str, title: &str, position: u32) -> Option<u64> {
        self.cases.get(&(self.hasher.hash_one((task, class, title)), position)).copied()
    }
}
