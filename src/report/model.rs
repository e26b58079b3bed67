//! The shape of `report.json`. Fields added later need a default, so that older result folders still open.

use std::collections::BTreeMap;

use policy::finding::{Finding, Level, Rule};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::events::Source;

pub const SCHEMA: u32 = 1;

/// Declared in order of precedence: the first that applies wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    #[default]
    Error,
    Cancelled,
    Limited,
    Violated,
    Failed,
    Passed,
}

impl Verdict {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Cancelled => "cancelled",
            Self::Limited => "limited",
            Self::Violated => "violated",
            Self::Failed => "failed",
            Self::Passed => "passed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Control {
    Enforced,
    Unavailable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub passed: u64,
    /// Errors count as failures.
    pub failed: u64,
    pub skipped: u64,
    /// Those among the passed that needed a retry.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub flaky: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Counts {
    pub fn plus(self, more: Self) -> Self {
        Self {
            passed: self.passed.saturating_add(more.passed),
            failed: self.failed.saturating_add(more.failed),
            skipped: self.skipped.saturating_add(more.skipped),
            flaky: self.flaky.saturating_add(more.flaky),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
}

/// Something that the reader should know and that is no finding, such as the likely cause of a failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub level: Level,
    pub text: String,
}

/// Occurrences of a rule that a flood left no room to list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Omitted {
    pub rule: Rule,
    pub level: Level,
    pub count: u64,
}

/// Allowed connections from one test, or from no known test, to one target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reached {
    pub test: Option<String>,
    pub target: String,
    pub count: u64,
}

/// The HTTP requests of one test, or of no known test, with one method and URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requested {
    pub test: Option<String>,
    /// `METHOD URL`, without the query.
    pub request: String,
    pub source: Source,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// For the action, the shell.
    pub words: Vec<String>,
    /// A workflow can expand secrets into the action's script, so only its hash is recorded.
    pub script_sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedPolicy {
    pub sha256: String,
    /// In the shape of a policy file.
    pub effective: Value,
}

/// Which content a test file's hash is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileOrigin {
    Checkout,
    /// The checkout had no such file: this is what the tests left.
    Run,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TestFile {
    pub path: String,
    /// Null for a file that is too large or cannot be read.
    pub sha256: Option<String>,
    pub origin: FileOrigin,
    /// Whether `tests` names it.
    pub generated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub verdict: Verdict,
    /// The exit status of `contain-tests run`.
    #[serde(default)]
    pub exit_code: u8,
    /// Why the verdict is `error`.
    #[serde(default)]
    pub error: Option<String>,
    #[serde(default)]
    pub backend: String,
    /// How the sandbox got its privilege: `root`, `sudo` or `rootless`.
    #[serde(default)]
    pub route: Option<String>,
    /// RFC 3339, in UTC.
    #[serde(default)]
    pub started: String,
    #[serde(default)]
    pub controls: BTreeMap<String, Control>,
    pub tests: Option<Counts>,
    /// The first thousand at most.
    #[serde(default)]
    pub flaky_tests: Vec<String>,
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub omitted: Vec<Omitted>,
    #[serde(default)]
    pub notes: Vec<Note>,
    /// Names only.
    #[serde(default)]
    pub removed_variables: Vec<String>,
    /// The workspace's paths that were hidden or cleaned; the first thousand at most.
    #[serde(default)]
    pub hidden_files: Vec<String>,
    /// Files copied out of the throw-away workspace; the first thousand at most.
    #[serde(default)]
    pub kept_files: Vec<String>,
    #[serde(default)]
    pub reached: Vec<Reached>,
    #[serde(default)]
    pub requests: Vec<Requested>,
    #[serde(default)]
    pub usage: Option<Usage>,
    #[serde(default)]
    pub command: Option<Command>,
    #[serde(default)]
    pub commit: Option<String>,
    #[serde(default)]
    pub policy: Option<RecordedPolicy>,
    /// The files known to have run.
    #[serde(default)]
    pub test_files: Vec<TestFile>,
    /// The other files that `tests` names.
    #[serde(default)]
    pub not_known_to_have_run: Vec<String>,
    /// Whether `tests` was an option or an input, so that one of those files had to run.
    #[serde(default)]
    pub tests_required: bool,
}

impl Report {
    /// The number of error findings, failed tests and caps aside, those that a flood left unlisted included.
    pub fn violations(&self) -> u64 {
        let listed = self.findings.iter().filter(|finding| finding.is_violation()).count() as u64;
        let omitted = self.omitted.iter().filter(|more| more.level == Level::Error && more.rule.can_violate());
        omitted.fold(listed, |sum, more| sum.saturating_add(more.count))
    }

    /// Rewrites every field that holds free text.
    pub fn redact(&mut self, redact: &dyn Fn(&str) -> String) {
        let findings = self.findings.iter_mut().flat_map(|finding| {
            // No `..` here: a field added later has to be considered.
            let Finding { rule: _, level: _, count: _, line: _, new: _, subject, message, process, test, file, fix } =
                finding;
            [subject, message].into_iter().chain(process).chain(test).chain(file).chain(fix.free_texts())
        });
        let notes = self.notes.iter_mut().map(|note| &mut note.text);
        let names = self.removed_variables.iter_mut().chain(&mut self.hidden_files).chain(&mut self.kept_files);
        let names = names.chain(&mut self.flaky_tests);
        let reached = self.reached.iter_mut().flat_map(|Reached { test, target, .. }| test.iter_mut().chain([target]));
        let requests = self.requests.iter_mut().flat_map(|it| it.test.iter_mut().chain([&mut it.request]));
        let reached = reached.chain(requests);
        let files = self.test_files.iter_mut().map(|file| &mut file.path).chain(&mut self.not_known_to_have_run);
        let words = self.command.iter_mut().flat_map(|command| &mut command.words);
        for text in findings.chain(reached).chain(files).chain(words).chain(notes).chain(names).chain(&mut self.error) {
            *text = redact(text);
        }
        self.policy.iter_mut().for_each(|policy| redact_values(&mut policy.effective, redact));
    }
}

fn redact_values(value: &mut Value, redact: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = redact(text),
        Value::Array(items) => items.iter_mut().for_each(|item| redact_values(item, redact)),
        Value::Object(entries) => entries.values_mut().for_each(|item| redact_values(item, redact)),
        _ => {}
    }
}
