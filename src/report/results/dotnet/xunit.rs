//! xUnit.net's XML, of versions 1 to 3.

use std::io::Read;

use super::super::Failure;
use super::super::tally::{Outcome, Tally};
use super::super::xml::{Node, Xml};
use super::{describe, test};

pub const ROOTS: [&str; 2] = ["assemblies", "assembly"];

pub fn read(mut xml: Xml<impl Read>, tally: &mut Tally) -> Result<(), String> {
    loop {
        // An error is a failure outside the tests, such as a fixture's clean-up.
        let element = match xml.next(None)? {
            Node::Open(element) if matches!(element.name.as_str(), "test" | "error") => element,
            Node::End => return Ok(()),
            _ => continue,
        };
        let mut case = Failure {
            file: element.attribute("source-file").into(),
            line: element.attribute("source-line").parse().ok(),
            ..test(element.attribute("type"), element.attribute("name"))
        };
        describe(&mut xml, &mut case)?;
        let outcome = match element.attribute("result").to_ascii_lowercase().as_str() {
            "pass" => Outcome::Passed,
            "skip" | "notrun" => Outcome::Skipped,
            _ => Outcome::Failed,
        };
        tally.add(case, outcome);
    }
}
