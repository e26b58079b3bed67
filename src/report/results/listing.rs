//! Turns failures into findings as they are read, so that no trace is held for long.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use policy::finding::{Finding, Rule};

use super::cases::{Case, Cases, GoSkip, Ran};
use super::excerpt::without_colours;
use super::locate::{Described, Locator};
use super::output::Printed;
use super::{Failure, MAX_LISTED, Reading, Results, add_counts, message};
use crate::events::TestState;
use crate::report::text::shorten;
use crate::report::{Counts, Omitted, Sources};

const MAX_UNREADABLE: usize = 100;
/// Bounds the work of looking for files.
const MAX_NAMED: usize = 100_000;
const MAX_NAME_BYTES: usize = 400;
const UNREADABLE_FIX: &str = "Check that the test runner finished, and that `junit` matches only its reports.";

pub struct Listing<'a> {
    locator: Locator<'a>,
    redact: &'a dyn Fn(&str) -> String,
    on_test: &'a mut dyn FnMut(Ran),
    named: usize,
    unnamed: u64,
    counts: Option<Counts>,
    flaky: BTreeSet<String>,
    go_skips: Vec<GoSkip>,
    failed: Vec<Listed>,
    positions: HashMap<(String, Option<u32>), usize>,
    /// Failures that were located, repeats included: this bounds the work.
    located: usize,
    unlisted_failures: u64,
    unreadable: Vec<Finding>,
    unlisted_unreadable: u64,
}

struct Listed {
    finding: Finding,
    /// The package and the name of a Go test.
    go_test: Option<(String, String)>,
    panicked: bool,
}

impl<'a> Listing<'a> {
    pub fn new(sources: &'a Sources, redact: &'a dyn Fn(&str) -> String, on_test: &'a mut dyn FnMut(Ran)) -> Self {
        Self {
            locator: Locator::new(sources),
            redact,
            on_test,
            named: 0,
            unnamed: 0,
            counts: None,
            flaky: BTreeSet::new(),
            go_skips: Vec::new(),
            failed: Vec::new(),
            positions: HashMap::new(),
            located: 0,
            unlisted_failures: 0,
            unreadable: Vec::new(),
            unlisted_unreadable: 0,
        }
    }

    pub fn counts(&self) -> Option<Counts> {
        self.counts
    }

    /// `near` is the folder of the report that holds the failure.
    pub fn add(&mut self, failure: Failure, near: &Path) {
        if self.located == MAX_LISTED {
            self.unlisted_failures = self.unlisted_failures.saturating_add(1);
            let Failure { class, name, suite, file, .. } = &failure;
            let (state, reason) = (TestState::Failed, "");
            return self.name(Case { class, name, suite, file, state, is_flaky: false, is_rust: false, reason }, near);
        }
        self.located += 1;
        let clean = |text: &str| (self.redact)(&without_colours(text));
        let short = |text: &str| shorten(clean(text).trim(), MAX_NAME_BYTES).into_owned();
        let (class, name) = (short(&failure.class), short(&failure.name));
        let trace = failure.trace.redacted(self.redact);
        let (suite, file, line) = (&failure.suite, &failure.file, failure.line);
        let place =
            self.locator.locate(&Described { class: &class, name: &name, suite, file, line, trace: &trace, near });

        let test = (self.redact)(&place.test);
        (self.on_test)(Ran { test: &test, file: place.home.as_deref(), state: TestState::Failed, is_flaky: false });
        let position = *self.positions.entry((test.clone(), place.line)).or_insert(self.failed.len());
        if let Some(repeated) = self.failed.get_mut(position) {
            repeated.finding.count += 1;
            return;
        }
        let message = message::concise(&clean(&failure.summary), &trace, place.is_go);
        let finding = Finding {
            test: Some(test.clone()),
            file: place.file.as_deref().map(self.redact),
            line: place.line,
            ..Finding::new(Rule::TestFailed, test, message)
        };
        let panicked = finding.message.starts_with("panic: ");
        self.failed.push(Listed { finding, go_test: place.is_go.then_some((class, name)), panicked });
    }

    pub fn name(&mut self, Case { class, name, suite, file, state, is_flaky, is_rust, reason }: Case, near: &Path) {
        if self.named == MAX_NAMED {
            self.unnamed = self.unnamed.saturating_add(1);
            return;
        }
        self.named += 1;
        let short = |text| shorten((self.redact)(&without_colours(text)).trim(), MAX_NAME_BYTES).into_owned();
        let described =
            Described { class: &short(class), name: &short(name), suite, file, line: None, trace: "", near };
        let (test, file) = self.locator.identify(&described, is_rust);
        let test = (self.redact)(&test);
        (self.on_test)(Ran { test: &test, file: file.as_deref(), state, is_flaky });
        self.flaky.extend(is_flaky.then(|| test.clone()));
        self.go_skips.extend(file.and_then(|home| GoSkip::find(&test, &home, reason)));
    }

    pub fn name_all(&mut self, cases: &Cases, near: &Path) {
        cases.cases().for_each(|case| self.name(case, near));
        self.unnamed = self.unnamed.saturating_add(cases.dropped);
    }

    pub fn add_printed(&mut self, printed: Printed, near: &Path) -> Reading {
        self.name_all(&printed.cases, near);
        self.unnamed = self.unnamed.saturating_add(printed.unlisted);
        printed.failures.into_iter().for_each(|failure| self.add(failure, near));
        self.unlisted_failures = self.unlisted_failures.saturating_add(printed.unlisted);
        printed.reading
    }

    pub fn record(&mut self, source: &str, reading: Reading) {
        match reading {
            Reading::Whole(counts) => add_counts(self.counts.get_or_insert_default(), counts),
            Reading::Broken(_) if self.unreadable.len() == MAX_UNREADABLE => self.unlisted_unreadable += 1,
            Reading::Broken(cause) => {
                let source = (self.redact)(source);
                let message = format!("The tests in {source} were not counted, because {cause}.");
                self.unreadable.push(Finding::new(Rule::ReportUnreadable, source, message).with_fix(UNREADABLE_FIX));
            }
            Reading::NoReport => {}
        }
    }

    pub fn finish(self) -> Results {
        // Go fails a test along with its subtest. That is one failure, unless the parent holds the panic.
        let go_tests = self.failed.iter().filter_map(|listed| listed.go_test.as_ref());
        let parents: BTreeSet<(&str, &str)> = go_tests
            .flat_map(|(package, name)| name.match_indices('/').map(|(end, _)| (package.as_str(), &name[..end])))
            .collect();
        let is_parent = |(package, name): &(String, String)| parents.contains(&(package.as_str(), name.as_str()));
        let repeats: Vec<bool> = self
            .failed
            .iter()
            .map(|listed| !listed.panicked && listed.go_test.as_ref().is_some_and(is_parent))
            .collect();
        let failed =
            self.failed.into_iter().zip(repeats).filter(|(_, repeats)| !repeats).map(|(listed, _)| listed.finding);

        let omitted = [(Rule::TestFailed, self.unlisted_failures), (Rule::ReportUnreadable, self.unlisted_unreadable)];
        let omitted = omitted.into_iter().filter(|(_, count)| *count > 0);
        Results {
            counts: self.counts,
            flaky: self.flaky,
            go_skips: self.go_skips,
            unnamed: self.unnamed,
            findings: failed.chain(self.unreadable).collect(),
            omitted: omitted.map(|(rule, count)| Omitted { rule, level: rule.level(), count }).collect(),
            ..Results::default()
        }
    }
}
