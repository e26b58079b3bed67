//! The answer of `log` as text. As in the run's summary, no line starts with text from the tests.

use super::{culprit, level_name, place};
use crate::report::history::{History, Query, Run};
use crate::report::text::{counted, visible};
use crate::report::{Command, FileOrigin, Requested, TestFile, Verdict};

const LINE_BYTES: usize = 2000;

pub fn history(history: &History, query: &Query) -> String {
    let mut text = String::new();
    for run in &history.runs {
        rows(run).iter().for_each(|(label, value)| text += &line(label, value));
        text.push('\n');
    }
    history.not_known_to_have_run.iter().for_each(|folder| text += &line("not known to have run in", folder));
    for problem in &history.problems {
        text += &line("incomplete", &format!("{}: {}", problem.folder, problem.cause));
    }
    let searched = counted(history.searched, "run");
    text += &match history.runs.len() {
        _ if history.searched == 0 => "No run could be searched.\n".to_owned(),
        _ if query.is_open() => format!("Found {searched}.\n"),
        0 => format!("No record of it in {searched}.\n"),
        found => format!("Recorded in {found} of {searched}.\n"),
    };
    text.replace("##[", "## [")
}

fn line(label: &str, value: &str) -> String {
    format!("{label:<10} {}\n", visible(value, LINE_BYTES))
}

fn rows(run: &Run) -> Vec<(&'static str, String)> {
    let verdict = run.verdict.map_or("unknown: there is no report", Verdict::name);
    let mut rows = vec![("run", run.folder.clone()), ("  started", run.started.clone()), ("  verdict", verdict.into())];
    rows.extend(run.commit.iter().map(|commit| ("  commit", commit.clone())));
    rows.extend(run.command.iter().map(|it| ("  command", command(it))));
    rows.extend(run.policy.iter().map(|policy| ("  policy", format!("sha256:{}", policy.sha256))));
    rows.extend(run.files.iter().map(|it| ("  file", file(it))));
    for test in &run.tests {
        let flaky = if test.flaky { ", flaky" } else { "" };
        rows.push(("  test", format!("{} ({}{flaky})", test.test, test.outcome.name())));
    }
    for reached in &run.reached {
        let from = reached.test.as_ref().map(|test| format!(" in {test}")).unwrap_or_default();
        rows.push(("  reached", format!("{} ({}){from}", reached.target, counted(reached.count, "time"))));
    }
    for Requested { test, request, source, count } in &run.requests {
        let from = test.as_ref().map(|test| format!(" in {test}")).unwrap_or_default();
        rows.push(("  request", format!("{request} ({}, {}){from}", source.name(), counted(*count, "time"))));
    }
    for finding in &run.findings {
        let mut text = format!("{} {}: {}", level_name(finding.level), finding.rule, finding.subject);
        text.extend((finding.count > 1).then(|| format!(" ({} times)", finding.count)));
        text.extend(culprit(finding).map(|test| format!(" in {test}")));
        text.extend(place(finding).map(|place| format!(" at {place}")));
        text.extend(finding.process.iter().map(|process| format!(" by {process}")));
        rows.push(("  finding", text));
    }
    if run.unattributed_findings > 0 {
        rows.push(("  also", format!("{} with no known test", counted(run.unattributed_findings, "finding"))));
    }
    rows
}

fn command(Command { words, script_sha256 }: &Command) -> String {
    let words = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "));
    script_sha256.iter().fold(words, |words, hash| format!("{words} (script sha256:{hash})"))
}

fn file(file: &TestFile) -> String {
    let hash = file.sha256.as_ref().map_or("(not hashed)".to_owned(), |hash| format!("sha256:{hash}"));
    let generated = if file.generated { ", generated" } else { "" };
    let origin = if file.origin == FileOrigin::Run { ", written during the run" } else { "" };
    format!("{} {hash}{generated}{origin}", file.path)
}
