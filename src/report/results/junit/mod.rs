//! JUnit XML, in the dialects that runners write. Cases are counted; the totals that suites declare often disagree.

mod identities;
mod tries;

use std::io::Read;

use super::Failure;
use super::tally::{Outcome, Tally};
use super::xml::{Element, Node, Xml};
use crate::report::Counts;
pub use identities::Identities;
pub use tries::Tries;

pub const ROOTS: [&str; 2] = ["testsuites", "testsuite"];
/// A longer name or path of a suite is no file's, and is not worth holding for each level.
const MAX_SUITE_BYTES: usize = 1024;
/// jest-junit lists such a file twice.
const JEST_LOAD_FAILURE: &str = "Test suite failed to run";

/// Takes the same report twice.
pub fn read<R: Read>([first, second]: [Xml<R>; 2], mut tries: Tries, tally: &mut Tally) -> Result<(), String> {
    // The second reading meets any fault again, after it has handed on the failures before it.
    _ = Parser::new(first, &mut |suite, test, outcome, _| tries.learn(suite, &test, outcome)).document();
    tries.rewind();
    let mut on_case = |suite, test: Failure, outcome, reason: &str| {
        if let Some(outcome) = tries.judge(suite, &test, outcome) {
            tally.add_with_reason(test, outcome, reason);
        }
    };
    let declares_failures = Parser::new(second, &mut on_case).document()?;
    if declares_failures && tally.counts == Counts::default() {
        return Err("it declares failures but lists no test".to_owned());
    }
    Ok(())
}

/// Takes the suite's number, the test, its outcome and the reason for a skip.
type OnCase<'a> = &'a mut dyn FnMut(u64, Failure, Outcome, &str);

struct Parser<'a, R> {
    xml: Xml<R>,
    on_case: OnCase<'a>,
    suites: u64,
    declares_failures: bool,
    last_unloadable: Option<String>,
}

#[derive(Default)]
struct Suite {
    number: u64,
    name: String,
    file: String,
}

impl<'a, R: Read> Parser<'a, R> {
    fn new(xml: Xml<R>, on_case: OnCase<'a>) -> Self {
        Self { xml, on_case, suites: 0, declares_failures: false, last_unloadable: None }
    }

    /// Returns whether a suite declares failures.
    fn document(&mut self) -> Result<bool, String> {
        // Reports that were joined with `cat` have several roots.
        while let Node::Open(root) = self.xml.next(None)? {
            if !ROOTS.contains(&root.name.as_str()) {
                return Err("other XML follows the report".to_owned());
            }
            self.suite(root, &Suite::default())?;
        }
        Ok(self.declares_failures)
    }

    fn suite(&mut self, element: Element, parent: &Suite) -> Result<(), String> {
        let short = |key| Some(element.attribute(key)).filter(|value| (1..=MAX_SUITE_BYTES).contains(&value.len()));
        self.suites += 1;
        let suite = Suite {
            number: self.suites,
            name: short("name").unwrap_or_default().to_owned(),
            file: short("file").or(short("filepath")).unwrap_or(&parent.file).to_owned(),
        };
        let declares = |key| element.attribute(key).parse().is_ok_and(|count: u64| count > 0);
        self.declares_failures |= declares("failures") || declares("errors");
        drop(element);
        while let Node::Open(child) = self.xml.next(None)? {
            match child.name.as_str() {
                "testsuite" | "testsuites" => self.suite(child, &suite)?,
                "testcase" => self.case(&child, &suite)?,
                // A suite that could not be set up.
                "failure" | "error" => {
                    let mut failure = Failure { name: suite.name.clone(), file: suite.file.clone(), ..<_>::default() };
                    self.describe(&child, &mut failure)?;
                    self.fail(failure, &suite);
                }
                _ => self.xml.rest_of_element(None)?,
            }
        }
        Ok(())
    }

    fn case(&mut self, case: &Element, suite: &Suite) -> Result<(), String> {
        let mut failure = Failure::default();
        let mut failed = false;
        let mut skipped = matches!(case.attribute("status"), "notrun" | "disabled" | "skipped");
        let (mut is_todo, mut is_flaky, mut reason) = (false, false, String::new());
        while let Node::Open(child) = self.xml.next(None)? {
            match child.name.as_str() {
                "failure" | "error" if !failed => {
                    failed = true;
                    self.describe(&child, &mut failure)?;
                }
                "system-err" if failed && failure.trace.is_blank() => {
                    self.xml.rest_of_element(Some(&mut failure.trace))?
                }
                name => {
                    is_flaky |= matches!(name, "flakyFailure" | "flakyError");
                    if name == "skipped" {
                        (skipped, reason) = (true, child.attribute("message").to_owned());
                    }
                    is_todo |= name == "skipped" && child.attribute("type") == "todo";
                    self.xml.rest_of_element(None)?;
                }
            }
        }
        if !is_todo && (failed || matches!(case.attribute("status"), "fail" | "failed")) {
            self.fail(identify(failure, case, suite), suite);
            return Ok(());
        }
        let passed = if is_flaky { Outcome::Flaky } else { Outcome::Passed };
        let outcome = if skipped { Outcome::Skipped } else { passed };
        (self.on_case)(suite.number, identify(failure, case, suite), outcome, &reason);
        Ok(())
    }

    fn describe(&mut self, result: &Element, failure: &mut Failure) -> Result<(), String> {
        failure.summary = result.attribute("message").to_owned();
        self.xml.rest_of_element(Some(&mut failure.trace))
    }

    fn fail(&mut self, failure: Failure, suite: &Suite) {
        let unloadable = (failure.class == JEST_LOAD_FAILURE).then(|| failure.name.clone());
        if unloadable.is_none() || unloadable != self.last_unloadable {
            self.last_unloadable = unloadable;
            (self.on_case)(suite.number, failure, Outcome::Failed, "");
        }
    }
}

fn identify(failure: Failure, case: &Element, suite: &Suite) -> Failure {
    let file = Some(case.attribute("file")).filter(|file| !file.is_empty()).unwrap_or(&suite.file);
    let mut failure = Failure {
        class: case.attribute("classname").to_owned(),
        name: case.attribute("name").to_owned(),
        suite: suite.name.clone(),
        file: file.to_owned(),
        line: case.attribute("line").parse().ok(),
        ..failure
    };
    // node:test gives every test this class, and escapes quotes twice.
    if failure.class == "test" {
        failure.class.clear();
        failure.name = failure.name.replace("&quot;", "\"");
        failure.summary = failure.summary.replace("&quot;", "\"");
    }
    failure
}
