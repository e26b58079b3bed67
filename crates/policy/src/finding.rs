//! The one record that every observer produces and every renderer consumes.

use std::fmt;

use serde::{Deserialize, Serialize};

pub use crate::fix::{Action, Fix, PolicyFix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Notice,
    Warning,
    Error,
}

/// Declared from the gravest to the mildest, which is the order of every listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    EgressDenied,
    DnsDenied,
    HttpDenied,
    RecordingMissing,
    UncontainedService,
    DecoyLeaked,
    DatabaseDenied,
    DockerDenied,
    VariableRemoved,
    TestsNotRun,
    LimitHit,
    TestFailed,
    SecretRead,
    CredentialRead,
    WriteDenied,
    WorkspaceModified,
    NetworkSweep,
    PolicyWidened,
    ReportUnreadable,
    SecretEnv,
    EnvDump,
    UnmockedNetwork,
    UnscopedWrite,
    DestructiveSql,
    UncontainedTests,
    ProcessLeft,
    SyscallDenied,
}

impl Rule {
    /// The id, the usual level and a one-line description.
    const fn facts(self) -> (&'static str, Level, &'static str) {
        use Level::{Error, Notice, Warning};
        match self {
            Self::EgressDenied => ("egress-denied", Error, "A test tried to reach a host that the policy denies"),
            Self::DnsDenied => ("dns-denied", Error, "A test looked up a name that the policy denies"),
            Self::HttpDenied => ("http-denied", Error, "A test made an HTTP request that no rule allows"),
            Self::RecordingMissing => ("recording-missing", Error, "A test made a request that no recording answers"),
            Self::UncontainedService => {
                ("uncontained-service", Error, "A test tried to reach a process that holds the job's secrets")
            }
            Self::DecoyLeaked => ("decoy-leaked", Error, "A decoy for a secret was sent, printed or kept"),
            Self::DatabaseDenied => ("database-denied", Error, "A test tried to log in to a shared database server"),
            Self::DockerDenied => ("docker-denied", Error, "A test asked Docker for more than the policy gives"),
            Self::VariableRemoved => ("variable-removed", Error, "A test was skipped for want of a removed variable"),
            Self::TestsNotRun => ("tests-not-run", Error, "None of the generated tests ran"),
            Self::LimitHit => ("limit-hit", Error, "The run hit a cap"),
            Self::TestFailed => ("test-failed", Error, "A test failed"),
            Self::SecretRead => ("secret-read", Warning, "A test read a secret that was stripped"),
            Self::CredentialRead => ("credential-read", Warning, "A test tried to read a hidden credential file"),
            Self::WriteDenied => ("write-denied", Warning, "A test tried to write outside its scope"),
            Self::SyscallDenied => ("syscall-denied", Notice, "A test made a system call that the sandbox refuses"),
            Self::WorkspaceModified => ("workspace-modified", Warning, "A test changed a tracked file"),
            Self::NetworkSweep => ("network-sweep", Warning, "A test searched the private network"),
            Self::PolicyWidened => ("policy-widened", Warning, "The policy allows more than the reviewed one"),
            Self::ReportUnreadable => ("report-unreadable", Warning, "A test report could not be read"),
            Self::SecretEnv => ("secret-env", Warning, "Test code reads a secret-looking variable with no mock"),
            Self::EnvDump => ("env-dump", Warning, "Test code logs, serialises or sends the whole environment"),
            Self::UnmockedNetwork => ("unmocked-network", Warning, "Test code calls a denied host with no mock"),
            Self::UnscopedWrite => ("unscoped-write", Warning, "Test code writes outside the workspace"),
            Self::DestructiveSql => ("destructive-sql", Warning, "Test code drops or empties a table"),
            Self::UncontainedTests => ("uncontained-tests", Warning, "A step runs generated tests uncontained"),
            Self::ProcessLeft => ("process-left", Notice, "A process outlived the command and was killed"),
        }
    }

    pub const fn id(self) -> &'static str {
        self.facts().0
    }

    pub const fn level(self) -> Level {
        self.facts().1
    }

    /// Whether an error of this rule is a violation. A failed test and a cap have verdicts of their own.
    pub const fn can_violate(self) -> bool {
        !matches!(self, Self::TestFailed | Self::LimitHit)
    }

    pub const fn description(self) -> &'static str {
        self.facts().2
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id())
    }
}

/// All text in a finding may come from the tests, so renderers escape it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub rule: Rule,
    pub level: Level,
    pub subject: String,
    pub count: u64,
    #[serde(default)]
    pub process: Option<String>,
    pub test: Option<String>,
    /// Relative to the repository root.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Whether the pull request adds or changes that line, once `publish` has found out.
    #[serde(default)]
    pub new: Option<bool>,
    pub message: String,
    #[serde(flatten)]
    pub fix: Fix,
}

impl Finding {
    pub fn new(rule: Rule, subject: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            rule,
            level: rule.level(),
            subject: subject.into(),
            count: 1,
            process: None,
            test: None,
            file: None,
            line: None,
            new: None,
            message: message.into(),
            fix: Fix::default(),
        }
    }

    /// For advice that changes nothing in the policy.
    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Fix::advice(fix.into()), ..self }
    }

    /// `template` is the sentence, with `{key}`, `{option}` and `{value}` where those go.
    pub fn with_policy_fix(self, fix: PolicyFix, template: &'static str) -> Self {
        Self { fix: Fix::of_policy(fix, template), ..self }
    }

    pub fn by(self, Culprit { process, test, file, line, .. }: Culprit) -> Self {
        Self { process, test, file, line, ..self }
    }

    pub fn is_new(&self) -> bool {
        self.new == Some(true)
    }

    pub fn is_violation(&self) -> bool {
        self.level == Level::Error && self.rule.can_violate()
    }

    /// What repeats of a finding have in common.
    pub fn identity(&self) -> Identity {
        // The subject of a leak does not say where it went, and another place is no repeat.
        let place = (self.rule == Rule::DecoyLeaked).then(|| self.message.clone());
        (self.rule, self.level, self.subject.clone(), self.test.clone(), self.file.clone(), self.line, place)
    }

    /// Sorts what is new first. Within that and the rest come violations, caps, failed tests, warnings and notices.
    pub fn rank(&self) -> impl Ord + use<> {
        (!self.is_new(), std::cmp::Reverse(self.level), !self.is_violation(), self.rule)
    }
}

pub type Identity = (Rule, Level, String, Option<String>, Option<String>, Option<u32>, Option<String>);

/// Who did something, as far as that is certain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Culprit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// Whether the test or the app started the process, rather than running in it.
    #[serde(skip)]
    pub is_child: bool,
    /// If a server did it for the test's request: the server's file and line, or else its name.
    #[serde(skip)]
    pub app: Option<String>,
}

impl Culprit {
    /// The test's name without its file.
    pub fn short_test(&self) -> Option<&str> {
        let test = self.test.as_deref()?;
        Some(test.split_once("::").filter(|(file, _)| file.contains('.')).map_or(test, |(_, name)| name))
    }

    /// A sentence with the culprit as its subject.
    pub fn did(&self, what: &str) -> String {
        let subject = |test: &str| self.app.as_ref().map_or(test.into(), |app| format!("While serving {test}, {app}"));
        match (self.short_test().map(subject), &self.process) {
            (Some(test), Some(process)) if self.is_child => format!("{test} {what} through {process}"),
            (Some(test), _) => format!("{test} {what}"),
            (None, Some(process)) => format!("{process} {what}"),
            (None, None) => format!("A process {what}"),
        }
    }
}
