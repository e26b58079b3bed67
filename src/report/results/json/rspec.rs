//! `rspec --format json`

use serde::Deserialize;

use super::super::Failure;
use super::super::tally::{Outcome, Tally};
use super::{Text, trace};

#[derive(Deserialize)]
pub struct Report {
    examples: Vec<Example>,
    #[serde(default)]
    messages: Vec<String>,
    summary: Summary,
}

#[derive(Deserialize)]
struct Summary {
    #[serde(default)]
    errors_outside_of_examples_count: usize,
}

#[derive(Deserialize)]
struct Example {
    full_description: String,
    status: String,
    file_path: Option<String>,
    line_number: Option<u32>,
    exception: Option<Exception>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Exception {
    message: Text,
    backtrace: Option<Vec<String>>,
}

pub fn count(Report { examples, messages, summary }: Report, tally: &mut Tally) {
    for Example { full_description, status, file_path, line_number, exception } in examples {
        let Exception { message, backtrace } = exception.unwrap_or_default();
        let test = Failure {
            name: full_description,
            file: file_path.unwrap_or_default(),
            line: line_number,
            summary: message.0,
            trace: trace(backtrace.iter().flatten().map(String::as_str)),
            ..Failure::default()
        };
        let outcome = match status.as_str() {
            "passed" => Outcome::Passed,
            "pending" => Outcome::Skipped,
            _ => Outcome::Failed,
        };
        tally.add(test, outcome);
    }

    // A file that did not load, or a hook that failed, is only in the messages.
    let count = summary.errors_outside_of_examples_count;
    let errors = messages.iter().map(|text| text.trim()).filter(|text| text.contains("Failure/Error:"));
    let mut errors: Vec<&str> = errors.take(count).collect();
    errors.extend((count > 0 && errors.is_empty()).then_some("An error occurred outside of examples."));
    for error in errors {
        let heading = error.lines().next().unwrap_or_default().trim_end_matches('.');
        let file = heading.split_once(" loading ").map(|(_, file)| file.to_owned());
        let name = file.clone().unwrap_or_else(|| "RSpec".into());
        let test = Failure { name, file: file.unwrap_or_default(), trace: trace([error]), ..Failure::default() };
        tally.add(test, Outcome::Failed);
    }
}
