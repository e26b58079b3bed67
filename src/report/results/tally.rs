//! Counts the tests of one report file, and hands each on.

use super::Failure;
use super::cases::Case;
use crate::events::TestState;
use crate::report::Counts;

pub enum Item<'a> {
    Failed(Failure),
    Other(Case<'a>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Passed,
    Flaky,
    Failed,
    Skipped,
}

/// The same for two reports of one run, whatever their formats.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fingerprint {
    counts: [u64; 3],
    /// The first in the alphabet, without its class and its arguments.
    first_name: Option<String>,
}

pub struct Tally<'a> {
    on_item: &'a mut dyn FnMut(Item),
    pub counts: Counts,
    first_name: Option<String>,
}

impl<'a> Tally<'a> {
    pub fn new(on_item: &'a mut dyn FnMut(Item)) -> Self {
        Self { on_item, counts: Counts::default(), first_name: None }
    }

    pub fn add(&mut self, test: Failure, outcome: Outcome) {
        self.add_with_reason(test, outcome, "");
    }

    /// `reason` is what the runner said of a skip.
    pub fn add_with_reason(&mut self, test: Failure, outcome: Outcome, reason: &str) {
        let bare = test.name.split('(').next().and_then(|name| name.rsplit('.').next()).unwrap_or_default();
        if self.first_name.as_deref().is_none_or(|first| bare < first) {
            self.first_name = Some(bare.into());
        }
        let (count, state) = match outcome {
            Outcome::Passed | Outcome::Flaky => (&mut self.counts.passed, TestState::Passed),
            Outcome::Skipped => (&mut self.counts.skipped, TestState::Skipped),
            Outcome::Failed => (&mut self.counts.failed, TestState::Failed),
        };
        *count += 1;
        if outcome == Outcome::Failed {
            return (self.on_item)(Item::Failed(test));
        }
        let is_flaky = outcome == Outcome::Flaky;
        self.counts.flaky += u64::from(is_flaky);
        let Failure { class, name, suite, file, .. } = &test;
        // nextest names the crate and the test binary as the class.
        let is_rust = class.contains("::") || name.contains("::");
        (self.on_item)(Item::Other(Case { class, name, suite, file, state, is_flaky, is_rust, reason }));
    }

    pub fn fingerprint(self) -> Fingerprint {
        let Counts { passed, failed, skipped, .. } = self.counts;
        Fingerprint { counts: [passed, failed, skipped], first_name: self.first_name }
    }
}
