//! Visual Studio's test results, as `dotnet test --logger trx` writes them.

use std::collections::HashMap;
use std::io::Read;

use super::super::Failure;
use super::super::tally::{Outcome, Tally};
use super::super::xml::{Element, Node, Xml};
use super::{describe, test};

pub const ROOTS: [&str; 1] = ["TestRun"];
/// Tests beyond this go by the name in their result alone.
const CLASSES_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 64;

/// By the test's id.
type Classes = HashMap<String, String>;

/// Takes the same report twice, since the classes may follow the results.
pub fn read<R: Read>([first, mut xml]: [Xml<R>; 2], tally: &mut Tally) -> Result<(), String> {
    let classes = classes(first);
    let (mut run, mut has_failed) = (test("", "The test run"), false);
    loop {
        match xml.next(None)? {
            Node::Open(element) => match element.name.as_str() {
                _ if is_result(&element) => result(&mut xml, &element, &classes, tally)?,
                "ResultSummary" => has_failed |= outcome(&element) == Outcome::Failed,
                "RunInfo" if outcome(&element) == Outcome::Failed => describe(&mut xml, &mut run)?,
                _ => {}
            },
            Node::Close => {}
            Node::End => break,
        }
    }
    // The test host crashed, or could not start.
    if has_failed && tally.counts.failed == 0 && !run.trace.is_blank() {
        tally.add(run, Outcome::Failed);
    }
    Ok(())
}

fn classes(mut xml: Xml<impl Read>) -> Classes {
    let (mut classes, mut id, mut bytes) = (Classes::new(), String::new(), 0);
    while let Ok(node @ (Node::Open(_) | Node::Close)) = xml.next(None)
        && bytes < CLASSES_BYTES
    {
        match node {
            Node::Open(element) if element.name == "UnitTest" => id = element.attribute("id").into(),
            Node::Open(element) if element.name == "TestMethod" => {
                // MSTest adds the assembly.
                let class = element.attribute("className").split(',').next().unwrap_or_default();
                bytes += id.len() + class.len() + ENTRY_BYTES;
                classes.insert(std::mem::take(&mut id), class.into());
            }
            _ => {}
        }
    }
    classes
}

fn is_result(element: &Element) -> bool {
    matches!(element.name.as_str(), "UnitTestResult" | "TestResult" | "TestResultAggregation" | "WebTestResult")
}

/// The rows of a data-driven test count in its place.
fn result(xml: &mut Xml<impl Read>, element: &Element, classes: &Classes, tally: &mut Tally) -> Result<(), String> {
    let class = classes.get(element.attribute("testId")).map_or("", String::as_str);
    let (mut own, before): (Failure, _) = (test(class, element.attribute("testName")), tally.counts);
    while let Node::Open(child) = xml.next(None)? {
        match child.name.as_str() {
            "Output" => describe(xml, &mut own)?,
            "InnerResults" => {
                while let Node::Open(row) = xml.next(None)? {
                    result(xml, &row, classes, tally)?;
                }
            }
            _ => xml.rest_of_element(None)?,
        }
    }
    let is_unexplained = outcome(element) == Outcome::Failed && tally.counts.failed == before.failed;
    if tally.counts == before || is_unexplained {
        tally.add(own, outcome(element));
    }
    Ok(())
}

fn outcome(element: &Element) -> Outcome {
    match element.attribute("outcome").to_ascii_lowercase().as_str() {
        "passed" | "completed" | "warning" | "passedbutrunaborted" => Outcome::Passed,
        "notexecuted" | "inconclusive" | "pending" | "notrunnable" | "skipped" => Outcome::Skipped,
        _ => Outcome::Failed,
    }
}
