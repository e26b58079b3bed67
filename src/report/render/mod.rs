//! A report for people and for other tools. Each renderer treats all text in it as untrusted.

mod by_test;
mod escape;
mod history;
mod markdown;
mod requests;
mod sarif;
mod terminal;

use policy::finding::{Finding, Level, Rule};

use super::text::counted;
use super::{Control, Counts, Report, Verdict};
use crate::secrets::looks_secret;
pub use escape::code;
pub use history::history;
pub use markdown::markdown;
pub use sarif::sarif;
pub use terminal::terminal;

/// One plain line, such as `Violated: 1 violation; 11 tests passed, 1 skipped`. It holds no text from the tests.
pub fn headline(report: &Report) -> String {
    let word = match report.verdict {
        Verdict::Error => "Error",
        Verdict::Cancelled => "Cancelled",
        Verdict::Limited => "Limited",
        Verdict::Violated => "Violated",
        Verdict::Failed => "Failed",
        Verdict::Passed if doubt(report).is_some() => "Inconclusive",
        Verdict::Passed => "Passed",
    };
    let cause = match report.verdict {
        Verdict::Error => Some("the run could not be completed".to_owned()),
        Verdict::Cancelled => Some("the run was interrupted".to_owned()),
        Verdict::Limited => Some("the run hit a cap".to_owned()),
        Verdict::Failed if report.tests.is_none_or(|tests| tests.failed == 0) => {
            Some(format!("the command exited with status {}", report.exit_code))
        }
        _ => doubt(report).map(String::from),
    };
    let listed = report.findings.iter().filter(|finding| finding.level == Level::Warning).count() as u64;
    let omitted = report.omitted.iter().filter(|more| more.level == Level::Warning);
    let warnings = omitted.fold(listed, |sum, more| sum.saturating_add(more.count));
    let findings = [(report.violations(), "violation"), (warnings, "warning")];
    let findings = findings.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(count, noun));
    let tests = report.tests.filter(|tests| *tests != Counts::default() || doubt(report).is_none());
    let new = report.findings.iter().filter(|finding| finding.is_new()).count() as u64;
    let new = (new > 0).then(|| counted(new, "new finding"));
    let parts: Vec<String> = cause.into_iter().chain(findings).chain(tests.map(test_counts)).chain(new).collect();
    if parts.is_empty() { word.to_owned() } else { format!("{word}: {}", parts.join("; ")) }
}

/// Why a command that passed does not show that the tests did.
pub fn doubt(report: &Report) -> Option<&'static str> {
    let is_failure = |rule, level| rule == Rule::TestFailed && level == Level::Error;
    let has_failure = report.tests.is_some_and(|tests| tests.failed > 0)
        || report.findings.iter().any(|finding| is_failure(finding.rule, finding.level))
        || report.omitted.iter().any(|more| is_failure(more.rule, more.level));
    match report.verdict {
        Verdict::Passed if has_failure => Some("the command exited with status 0 although a test failed"),
        Verdict::Passed if report.tests == Some(Counts::default()) => {
            Some("the command exited with status 0 although no tests ran")
        }
        _ => None,
    }
}

fn test_counts(Counts { passed, failed, skipped, flaky }: Counts) -> String {
    let have_passed = if flaky > 0 { format!("passed ({flaky} flaky)") } else { "passed".into() };
    let mut kinds =
        [(failed, "failed"), (passed, &have_passed), (skipped, "skipped")].into_iter().filter(|kind| kind.0 > 0);
    let Some((count, outcome)) = kinds.next() else { return "no tests ran".to_owned() };
    kinds.fold(format!("{} {outcome}", counted(count, "test")), |text, (count, outcome)| {
        format!("{text}, {count} {outcome}")
    })
}

fn ranked(findings: &[Finding]) -> Vec<&Finding> {
    let mut ranked: Vec<&Finding> = findings.iter().collect();
    ranked.sort_by_key(|finding| finding.rank());
    ranked
}

fn place(finding: &Finding) -> Option<String> {
    let file = finding.file.as_ref()?;
    Some(finding.line.map_or_else(|| file.clone(), |line| format!("{file}:{line}")))
}

/// The test that caused a finding, unless the subject already says so.
fn culprit(finding: &Finding) -> Option<&str> {
    finding.test.as_deref().filter(|test| finding.rule != Rule::TestFailed || *test != finding.subject)
}

fn controls(report: &Report, state: Control) -> Vec<&str> {
    report.controls.iter().filter(|(_, control)| **control == state).map(|(name, _)| name.as_str()).collect()
}

fn some_of(names: &[impl AsRef<str>], most: usize, show: impl Fn(&str) -> String) -> String {
    super::listed(names.iter().map(|name| show(name.as_ref())), most)
}

/// Names that look like secrets come first: a reader looks for those, and a long list is cut.
fn removed_variables(report: &Report) -> Vec<&str> {
    let mut names: Vec<&str> = report.removed_variables.iter().map(String::as_str).collect();
    names.sort_by_cached_key(|name| !looks_secret(name));
    names
}

const fn level_name(level: Level) -> &'static str {
    match level {
        Level::Error => "error",
        Level::Warning => "warning",
        Level::Notice => "notice",
    }
}
