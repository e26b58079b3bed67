//! The events of `dart test --reporter json` and `flutter test --machine`, one a line.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use super::super::Failure;
use super::super::tally::{Outcome, Tally};
use super::{TRUNCATED, trace};

/// Flutter prints what went wrong, and gives only this as the error.
const SEE_ABOVE: &str = "Test failed. See exception logs above.";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    r#type: String,
    suite: Suite,
    /// Of all suites.
    count: usize,
    group: Group,
    test: Declared,
    #[serde(rename = "testID")]
    test_id: u64,
    message: String,
    error: String,
    stack_trace: String,
    result: String,
    skipped: bool,
    hidden: bool,
}

#[derive(Default, Deserialize)]
struct Suite {
    id: u64,
    path: Option<String>,
}

#[derive(Default, Deserialize)]
struct Group {
    #[serde(rename = "suiteID")]
    suite_id: u64,
    #[serde(rename = "testCount")]
    tests: usize,
}

#[derive(Default, Deserialize)]
struct Declared {
    id: u64,
    name: String,
    #[serde(rename = "suiteID")]
    suite_id: u64,
    line: Option<u32>,
    /// The line in the suite's own file, if a helper such as `testWidgets` declared the test.
    root_line: Option<u32>,
}

#[derive(Default)]
struct Test {
    declared: Declared,
    /// None while it runs.
    outcome: Option<Outcome>,
    /// Loading a file, or a `setUpAll`.
    is_hidden: bool,
    last_printed: String,
    errors: Vec<String>,
}

/// Takes one run from the start of `text`.
pub fn count(text: &mut &[u8], tally: &mut Tally) -> Result<(), String> {
    let (mut files, mut tests, mut has_started) = (HashMap::new(), BTreeMap::new(), false);
    let (mut suites, mut sizes) = (None, HashMap::new());
    loop {
        let line = text.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
        if line.is_empty() || (has_started && line.starts_with(b"{\"protocolVersion\"")) {
            // Flutter may exit before the last event is written.
            if suites == Some(sizes.len()) && have_all_ended(&tests, sizes.values().sum()) {
                break;
            }
            return Err(TRUNCATED.into());
        }
        *text = &text[line.len()..];
        let Ok(event) = serde_json::from_slice::<Event>(line) else {
            let has = |mark: &str| memchr::memmem::find(line, mark.as_bytes()).is_some();
            if line.ends_with(b"\n") && (has("\"testID\"") || has("\"testStart\"")) {
                return Err("one of its events is not as Dart's `json` reporter writes it".into());
            }
            continue;
        };
        match event.r#type.as_str() {
            "start" if std::mem::replace(&mut has_started, true) => return Err(TRUNCATED.into()),
            "suite" => _ = files.insert(event.suite.id, event.suite.path.filter(|path| path.len() <= 1024)),
            "allSuites" => suites = Some(event.count),
            // A suite's first group holds all the others.
            "group" => _ = sizes.entry(event.group.suite_id).or_insert(event.group.tests),
            "testStart" => _ = tests.insert(event.test.id, Test { declared: event.test, ..Test::default() }),
            "done" => break,
            _ => tests.get_mut(&event.test_id).map_or((), |test| test.take(event)),
        }
    }
    for Test { declared, outcome, is_hidden, errors, .. } in tests.into_values() {
        let Some(outcome) = outcome.filter(|outcome| !is_hidden || *outcome == Outcome::Failed) else { continue };
        let test = Failure {
            name: declared.name,
            file: files.get(&declared.suite_id).cloned().flatten().unwrap_or_default(),
            line: declared.root_line.or(declared.line),
            summary: errors.first().cloned().unwrap_or_default(),
            trace: trace(errors.iter().map(String::as_str)),
            ..Failure::default()
        };
        tally.add(test, outcome);
    }
    Ok(())
}

fn have_all_ended(tests: &BTreeMap<u64, Test>, announced: usize) -> bool {
    tests.values().all(|test| test.outcome.is_some()) && tests.values().filter(|it| !it.is_hidden).count() >= announced
}

impl Test {
    fn take(&mut self, event: Event) {
        match event.r#type.as_str() {
            "print" => self.last_printed = event.message,
            "error" => {
                let is_printed = event.error.starts_with(SEE_ABOVE) && !self.last_printed.is_empty();
                let error = if is_printed { std::mem::take(&mut self.last_printed) } else { event.error };
                self.errors.extend([error, event.stack_trace]);
                // A test can fail after it has ended.
                self.outcome = self.outcome.map(|_| Outcome::Failed);
            }
            "testDone" => {
                self.is_hidden = event.hidden;
                self.outcome = Some(match event.result.as_str() {
                    "success" if event.skipped => Outcome::Skipped,
                    "success" if self.errors.is_empty() => Outcome::Passed,
                    // The errors were those of earlier tries.
                    "success" => Outcome::Flaky,
                    _ => Outcome::Failed,
                });
            }
            _ => {}
        }
    }
}
