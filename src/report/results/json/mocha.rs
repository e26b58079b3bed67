//! `mocha --reporter json`

use serde::Deserialize;

use super::super::Failure;
use super::super::tally::{Outcome, Tally};
use super::{Text, trace};

#[derive(Deserialize)]
pub struct Report {
    passes: Vec<Test>,
    pending: Vec<Test>,
    /// Failed hooks are among them.
    failures: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Test {
    full_title: String,
    file: Option<String>,
    current_retry: Option<u32>,
    err: Option<Error>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Error {
    message: Text,
    stack: Text,
}

pub fn count(Report { passes, pending, failures }: Report, tally: &mut Tally) {
    for (tests, outcome) in [(passes, Outcome::Passed), (pending, Outcome::Skipped), (failures, Outcome::Failed)] {
        for Test { full_title, file, current_retry, err } in tests {
            let Error { message, stack } = err.unwrap_or_default();
            let is_flaky = outcome == Outcome::Passed && current_retry > Some(0);
            let (file, trace) = (file.unwrap_or_default(), trace([&*stack.0]));
            let test = Failure { name: full_title, file, summary: message.0, trace, ..Failure::default() };
            tally.add(test, if is_flaky { Outcome::Flaky } else { outcome });
        }
    }
}
