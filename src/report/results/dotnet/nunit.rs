//! NUnit's XML, of versions 2 and 3.

use std::io::Read;

use super::super::tally::{Outcome, Tally};
use super::super::xml::{Element, Node, Xml};
use super::{describe, test};

pub const ROOTS: [&str; 3] = ["test-run", "test-results", "test-suite"];

pub fn read(mut xml: Xml<impl Read>, tally: &mut Tally) -> Result<(), String> {
    while let Node::Open(root) = xml.next(None)? {
        suite(&mut xml, &root, tally)?;
    }
    Ok(())
}

fn suite(xml: &mut Xml<impl Read>, element: &Element, tally: &mut Tally) -> Result<(), String> {
    let (mut own, failed_before) = (test("", element.attribute("name")), tally.counts.failed);
    while let Node::Open(child) = xml.next(None)? {
        match child.name.as_str() {
            "test-suite" | "results" => suite(xml, &child, tally)?,
            "test-case" => {
                let mut case = test(child.attribute("classname"), child.attribute("name"));
                describe(xml, &mut case)?;
                // In the oldest reports, only what a case holds tells that it failed.
                let is_silent = child.attribute("result").is_empty() && child.attribute("success").is_empty();
                let has_failed = is_silent && outcome(&child) == Outcome::Passed && !case.trace.is_blank();
                tally.add(case, if has_failed { Outcome::Failed } else { outcome(&child) });
            }
            "failure" | "reason" => describe(xml, &mut own)?,
            _ => xml.rest_of_element(None)?,
        }
    }
    // A one-time teardown failed, or an assembly did not load.
    let [site, kind, label] = ["site", "type", "label"].map(|key| element.attribute(key));
    let is_own_fault = site == "TearDown" || (kind, label) == ("Assembly", "Invalid");
    if is_own_fault && outcome(element) == Outcome::Failed && tally.counts.failed == failed_before {
        tally.add(own, Outcome::Failed);
    }
    Ok(())
}

fn outcome(element: &Element) -> Outcome {
    let [result, executed, success] =
        ["result", "executed", "success"].map(|key| element.attribute(key).to_lowercase());
    match result.as_str() {
        "passed" | "success" | "warning" => Outcome::Passed,
        "skipped" | "ignored" | "inconclusive" => Outcome::Skipped,
        // Before version 2.5 there is no result.
        "" if executed == "false" => Outcome::Skipped,
        "" if success != "false" => Outcome::Passed,
        _ => Outcome::Failed,
    }
}
