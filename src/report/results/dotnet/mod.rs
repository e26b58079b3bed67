//! The XML that .NET's runners write.

pub mod nunit;
pub mod trx;
pub mod xunit;

use std::io::Read;

use super::Failure;
use super::xml::{Node, Xml};

/// Reads the rest of an element that holds a message and a stack trace, at any depth.
fn describe(xml: &mut Xml<impl Read>, failure: &mut Failure) -> Result<(), String> {
    while let Node::Open(child) = xml.next(None)? {
        match child.name.as_str() {
            "failure" | "Output" | "ErrorInfo" => describe(xml, failure)?,
            "message" | "stack-trace" | "Message" | "StackTrace" | "Text" => {
                xml.rest_of_element(Some(&mut failure.trace))?;
                failure.trace.push(b"\n");
            }
            _ => xml.rest_of_element(None)?,
        }
    }
    Ok(())
}

/// Most runners repeat the class in the test's name.
fn test(class: &str, name: &str) -> Failure {
    let short = name.strip_prefix(class).and_then(|rest| rest.strip_prefix('.'));
    Failure { class: class.into(), name: short.unwrap_or(name).into(), ..Failure::default() }
}
