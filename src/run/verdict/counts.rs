//! The run's test counts, from reports and hooks together, and the failures that the command's status hid.

use std::collections::BTreeSet;

use policy::finding::{Finding, Level, Rule};

use crate::attribution::Outcomes;
use crate::report::{Counts, Note, Omitted, Results};

/// A runner's own report is preferred, so that nothing counts twice. `retried` are the tests that failed before a hook
/// and passed in a report. `status` is the command's, if it ended by itself.
pub fn complete(
    results: &mut Results,
    outcomes: &mut Outcomes,
    retried: &BTreeSet<String>,
    status: Option<u8>,
) -> Option<Note> {
    let note = if has_failure(results) { None } else { add_hooks(results, outcomes, retried, status) };
    let Some(counts) = &mut results.counts else { return note };
    // Many reports show only a test's last try.
    if counts.flaky == 0 {
        results.flaky = outcomes.flaky.union(retried).cloned().collect();
        counts.flaky = counts.passed.min(results.flaky.len() as u64);
    }
    // One that is run twice on purpose, and fails once, has failed.
    for failure in results.findings.iter().filter(|finding| finding.rule == Rule::TestFailed) {
        counts.flaky = counts.flaky.saturating_sub(results.flaky.remove(&failure.subject).into());
    }
    note
}

fn add_hooks(
    results: &mut Results,
    outcomes: &mut Outcomes,
    retried: &BTreeSet<String>,
    status: Option<u8>,
) -> Option<Note> {
    let is_unreadable = results.findings.iter().any(|finding| finding.rule == Rule::ReportUnreadable);
    let needs_hooks = results.counts.is_none_or(|counts| counts == Counts::default());
    let is_countable = !(outcomes.has_gaps || is_unreadable);
    let unlisted = outcomes.failed - outcomes.failures.len() as u64;
    if needs_hooks && is_countable {
        let has_runner = outcomes.has_runner || results.summaries.has_runner;
        if outcomes.total() > 0 || (has_runner && !results.summaries.has_tests) {
            results.counts = Some(Counts { passed: outcomes.passed, skipped: outcomes.skipped, ..Counts::default() });
        }
    }

    let mut failures = std::mem::take(&mut outcomes.failures);
    failures.retain(|failure| status != Some(0) || !retried.contains(&failure.subject));
    failures.iter_mut().for_each(|failure| add_go_log(failure, results));
    if outcomes.failed == 0 && status.is_some() && !outcomes.has_gaps {
        failures.extend(outcomes.unfinished_as_failures());
    }
    if outcomes.failed == 0 && failures.is_empty() && status == Some(0) {
        failures.extend(hidden_failure(results, outcomes));
    }
    let failed = failures.len() as u64 + unlisted;
    if failed > 0 && is_countable && !results.summaries.has_tests {
        results.counts.get_or_insert_default();
    }
    results.counts.iter_mut().for_each(|counts| counts.failed += failed);
    results.findings.append(&mut failures);
    results.omitted.extend((unlisted > 0).then_some(Omitted {
        rule: Rule::TestFailed,
        level: Level::Error,
        count: unlisted,
    }));

    let text = "Some of the hooks' messages were unreadable, so test counts are missing and lines may be.";
    (needs_hooks && outcomes.has_gaps).then(|| Note { level: Level::Notice, text: text.into() })
}

fn add_go_log(failure: &mut Finding, results: &Results) {
    let Some((file, test)) = failure.subject.rsplit('/').next().and_then(|name| name.split_once("::")) else { return };
    if let Some(log) = results.go_logs.iter().rfind(|log| log.test == test && log.file == file) {
        (failure.line, failure.message) = (Some(log.line), Outcomes::failure_message(test, &log.text));
    }
}

fn has_failure(results: &Results) -> bool {
    results.findings.iter().any(|finding| finding.rule == Rule::TestFailed)
}

/// A runner that failed with no failed test to show for it.
fn hidden_failure(results: &Results, outcomes: &Outcomes) -> Option<Finding> {
    // Node's runners say so when they find no test.
    let found_none = |status| status == Some(1) && outcomes.total() == 0;
    let hooked = outcomes.failed_runners.values().find(|(_, status)| !outcomes.has_gaps && !found_none(*status));
    let hooked = hooked.map(|(runner, status)| match status {
        Some(status) => (runner.clone(), format!("it exited with status {status}")),
        None => (runner.clone(), "it ended before it had finished".into()),
    });
    let (runner, what) =
        hooked.or_else(|| results.summaries.failure.map(|(runner, what)| (runner.into(), what.into())))?;
    let message = format!("{runner} failed, although the command passed: {what}");
    Some(Finding::new(Rule::TestFailed, runner, message).with_fix("See the output. In a pipe, use `set -o pipefail`."))
}
