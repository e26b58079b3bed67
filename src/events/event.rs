//! The lines of `events.jsonl`.

use policy::finding::Culprit;
use serde::{Deserialize, Serialize};
use sys::sockets::Transport;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Allowed,
    Denied,
    /// Answered without the policy having a say, and without leaving the sandbox.
    Local,
}

/// Who answered an HTTP request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Network,
    Stub,
    Recording,
    Denied,
}

impl Source {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::Stub => "stub",
            Self::Recording => "recording",
            Self::Denied => "denied",
        }
    }
}

/// The class of `test` events, as a `dropped` event names it.
pub const TEST_EVENTS: &str = "tests";

/// Of several states of one test, the last in this order counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TestState {
    Started,
    Skipped,
    Passed,
    Failed,
}

impl TestState {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Skipped => "skipped",
            Self::Passed => "passed",
            Self::Failed => "failed",
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Event<'a> {
    Connect {
        protocol: Transport,
        target: &'a str,
        decision: Decision,
        reason: &'a str,
        #[serde(flatten)]
        by: &'a Culprit,
    },
    Dns {
        name: &'a str,
        r#type: &'a str,
        decision: Decision,
    },
    Http {
        method: &'a str,
        url: &'a str,
        /// Null if no reply came.
        status: Option<u16>,
        source: Source,
        #[serde(flatten)]
        by: &'a Culprit,
    },
    File {
        path: &'a str,
        action: &'a str,
    },
    #[serde(rename = "file")]
    FileAttempt {
        path: &'a str,
        action: &'a str,
        call: &'a str,
        pid: u32,
        #[serde(flatten)]
        by: &'a Culprit,
    },
    Exec {
        path: &'a str,
        pid: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent: Option<u32>,
        #[serde(flatten)]
        by: &'a Culprit,
    },
    Syscall {
        call: &'a str,
        pid: u32,
        #[serde(flatten)]
        by: &'a Culprit,
    },
    Limit {
        limit: &'a str,
        value: &'a str,
    },
    Test {
        test: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        file: Option<&'a str>,
        outcome: TestState,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        flaky: bool,
    },
    /// Marks where detail is missing.
    Dropped {
        of: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        count: Option<u64>,
    },
}

impl Event<'_> {
    /// Each class has a budget of its own, so that a flood of one cannot crowd out another.
    pub(super) fn class(&self) -> &'static str {
        match self {
            Self::Connect { decision: Decision::Denied, .. } => "denied connections",
            Self::Connect { .. } => "allowed connections",
            Self::Dns { decision: Decision::Denied, .. } => "denied lookups",
            Self::Dns { .. } => "allowed lookups",
            Self::Http { source: Source::Denied, .. } => "denied requests",
            Self::Http { .. } => "answered requests",
            Self::Test { .. } => TEST_EVENTS,
            Self::File { .. } => "files",
            Self::FileAttempt { .. } => "refused file accesses",
            Self::Exec { .. } => "programs",
            Self::Syscall { .. } => "refused system calls",
            Self::Limit { .. } | Self::Dropped { .. } => "marks",
        }
    }
}
