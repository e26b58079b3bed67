//! The events of `go test -json`.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::super::excerpt::Excerpt;
use super::{Cases, Failure, MAX_LISTED, MAX_NAME_BYTES, Printed, Reading, TEXT_BUDGET};
use crate::events::TestState;
use crate::report::Counts;

/// The memory for the names of unfinished tests. A test beyond it is still counted, but without its text.
const NAME_BUDGET: usize = 1 << 20;
const ENTRY_BYTES: usize = 128;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event<'a> {
    #[serde(borrow)]
    action: Cow<'a, str>,
    #[serde(borrow)]
    package: Cow<'a, str>,
    #[serde(borrow)]
    test: Cow<'a, str>,
    output: String,
    import_path: String,
    failed_build: String,
}

/// A package and a test in it; the test is empty for the package itself.
type Key = (String, String);

#[derive(Debug, Default)]
struct Unfinished {
    output: Excerpt,
    is_paused: bool,
    /// For a package: one of its tests failed.
    is_explained: bool,
}

#[derive(Debug, Default)]
pub struct Parser {
    has_events: bool,
    counts: Counts,
    unfinished: BTreeMap<Key, Unfinished>,
    /// The compiler's output, by import path.
    builds: BTreeMap<String, Excerpt>,
    /// Before Go 1.24, a package that does not build gets a plain line and no event.
    unbuilt: Vec<String>,
    failures: Vec<Failure>,
    /// Those of packages that have ended. Another run of one is a retry, unlike a round of `-count`.
    failed_earlier: BTreeSet<Key>,
    cases: Cases,
    text_bytes: usize,
    name_bytes: usize,
}

impl Parser {
    /// Whether the line was Go's.
    pub fn line(&mut self, line: &[u8]) -> bool {
        if let Some(rest) = line.strip_prefix(b"FAIL\t").filter(|rest| rest.ends_with(b" failed]")) {
            if self.unbuilt.len() < MAX_LISTED && rest.len() <= MAX_NAME_BYTES {
                self.unbuilt.push(String::from_utf8_lossy(rest).into_owned());
            }
            return true;
        }
        let is_event = line.starts_with(b"{") && memchr::memmem::find(line, b"\"Action\":").is_some();
        is_event && serde_json::from_slice(line).is_ok_and(|event| self.event(event))
    }

    fn event(&mut self, event: Event) -> bool {
        if event.action == "build-output" {
            self.build_output(event);
            return true;
        }
        if event.package.is_empty() && event.test.is_empty() {
            return false;
        }
        let key = (bounded(&event.package), bounded(&event.test));
        match &*event.action {
            "start" | "run" | "cont" | "pause" => {
                self.open(&(key.0.clone(), String::new()));
                if let Some((test, _)) = self.open(&key) {
                    test.is_paused = event.action == "pause";
                }
            }
            "output" => {
                // A test may print after its end; only `run` begins one.
                let is_known = key.1.is_empty() || self.unfinished.contains_key(&key);
                if let Some((test, used)) = is_known.then(|| self.open(&key)).flatten() {
                    test.output.push_within(event.output.as_bytes(), used, TEXT_BUDGET);
                }
            }
            "pass" | "skip" | "fail" if key.1.is_empty() => self.end_package(key, &event),
            "fail" => {
                self.take_back(&key);
                self.fail_test(key);
            }
            "pass" if self.take_back(&key) => {
                self.close(&key);
                self.cases.add_flaky(&key.0, &key.1);
                (self.counts.passed, self.counts.flaky) = (self.counts.passed + 1, self.counts.flaky + 1);
            }
            "pass" => {
                self.close(&key);
                self.cases.add(&key.0, &key.1, TestState::Passed);
                self.counts.passed += 1;
            }
            "skip" => {
                let output = self.close(&key).output.redacted(&str::to_owned);
                let last_logged = output.lines().rfind(|line| line.contains(".go:")).unwrap_or_default();
                self.cases.add_skipped(&key.0, &key.1, last_logged);
                self.counts.skipped += 1;
            }
            _ => return false,
        }
        self.has_events = true;
        true
    }

    fn build_output(&mut self, event: Event) {
        let path = bounded(&event.import_path);
        if !self.builds.contains_key(&path) {
            if self.name_bytes >= NAME_BUDGET {
                return;
            }
            self.name_bytes += path.len() + ENTRY_BYTES;
        }
        self.builds.entry(path).or_default().push_within(event.output.as_bytes(), &mut self.text_bytes, TEXT_BUDGET);
    }

    fn open(&mut self, key: &Key) -> Option<(&mut Unfinished, &mut usize)> {
        if !self.unfinished.contains_key(key) && self.name_bytes < NAME_BUDGET {
            self.name_bytes += cost(key);
            self.unfinished.insert(key.clone(), Unfinished::default());
        }
        Some((self.unfinished.get_mut(key)?, &mut self.text_bytes))
    }

    fn close(&mut self, key: &Key) -> Unfinished {
        let Some(closed) = self.unfinished.remove(key) else { return Unfinished::default() };
        self.name_bytes -= cost(key);
        self.text_bytes = self.text_bytes.saturating_sub(closed.output.size());
        closed
    }

    /// Whether this was a retry, which then stands for the failure.
    fn take_back(&mut self, key: &Key) -> bool {
        let is_it = |failure: &Failure| (&failure.class, &failure.name) == (&key.0, &key.1);
        let position = self.failed_earlier.remove(key).then(|| self.failures.iter().position(is_it)).flatten();
        position.map(|position| self.failures.remove(position)).inspect(|_| self.counts.failed -= 1).is_some()
    }

    fn fail_test(&mut self, key: Key) {
        let trace = self.close(&key).output;
        if let Some(package) = self.unfinished.get_mut(&(key.0.clone(), String::new())) {
            package.is_explained = true;
        }
        self.fail(Failure { class: key.0, name: key.1, trace, ..Failure::default() });
    }

    fn end_package(&mut self, key: Key, event: &Event) {
        let inside = self.unfinished.range(key.clone()..).take_while(|((package, _), _)| *package == key.0);
        let tests: Vec<(Key, bool)> =
            inside.filter(|((_, test), _)| !test.is_empty()).map(|(key, test)| (key.clone(), test.is_paused)).collect();
        let has_failed = event.action == "fail";
        for (test, is_paused) in tests {
            // A time-out or `os.Exit` ends the package, and the test that was running gets no event.
            if has_failed && !is_paused && !test.1.starts_with("Benchmark") {
                self.fail_test(test);
            } else {
                self.close(&test);
            }
        }
        if has_failed {
            let own = self.failures.iter().filter(|failure| failure.class == key.0);
            self.failed_earlier.extend(own.map(|failure| (failure.class.clone(), failure.name.clone())));
        }
        let package = self.close(&key);
        if has_failed && !package.is_explained {
            let build = self.builds.get(&event.failed_build).filter(|_| self.text_bytes < TEXT_BUDGET);
            let trace = build.cloned().unwrap_or(package.output);
            self.fail(Failure {
                name: key.0,
                summary: "The package failed outside its tests.".to_owned(),
                trace,
                ..Failure::default()
            });
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.counts.failed += 1;
        if self.failures.len() < MAX_LISTED {
            self.text_bytes += failure.trace.size();
            self.failures.push(failure);
        }
    }

    pub fn finish(mut self) -> Printed {
        // Without events this is plain `go test`, of which the rest was not read.
        for line in std::mem::take(&mut self.unbuilt).into_iter().filter(|_| self.has_events).collect::<Vec<_>>() {
            let name = line.split(" [").next().unwrap_or_default().to_owned();
            self.fail(Failure { name, summary: line, ..Failure::default() });
        }
        for (package, test) in self.unfinished.keys().filter(|(_, test)| !test.is_empty()) {
            self.cases.add(package, test, TestState::Started);
        }
        let reading = match (self.has_events, self.unfinished.is_empty()) {
            (false, _) => Reading::NoReport,
            (true, true) => Reading::Whole(self.counts),
            (true, false) => Reading::Broken("it is truncated: `go test` did not finish a package".to_owned()),
        };
        Printed {
            reading,
            unlisted: self.counts.failed - self.failures.len() as u64,
            failures: self.failures,
            cases: self.cases,
        }
    }
}

fn cost((package, test): &Key) -> usize {
    package.len() + test.len() + ENTRY_BYTES
}

/// An overlong name is replaced and not cut, since a cut could split a secret before it is redacted.
fn bounded(name: &str) -> String {
    if name.len() <= MAX_NAME_BYTES { name.to_owned() } else { format!("(a name of {} bytes)", name.len()) }
}
