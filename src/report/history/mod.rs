//! Searches result folders: did a file or a test ever run, and what did it do.

pub(super) mod events;
mod query;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use policy::finding::Finding;
use serde::Serialize;

use super::folder::{EVENTS, REPORT};
use super::{Command, Reached, ReadError, RecordedPolicy, Report, Requested, TestFile, Verdict, read};
use crate::events::TestState;
pub use query::Query;

const DEEPEST: usize = 16;

#[derive(Debug, Default, Serialize)]
pub struct History {
    /// How many result folders could be searched.
    pub searched: u64,
    /// The runs that match, oldest first.
    pub runs: Vec<Run>,
    /// The folders whose `--tests` named the file, but in which it is not known to have run.
    pub not_known_to_have_run: Vec<String>,
    pub problems: Vec<Problem>,
}

/// One run, narrowed to what was asked about.
#[derive(Debug, Serialize)]
pub struct Run {
    pub folder: String,
    #[serde(skip)]
    pub path: PathBuf,
    #[serde(skip)]
    pub wall_seconds: f64,
    pub started: String,
    /// Null if the run left no readable report.
    pub verdict: Option<Verdict>,
    pub commit: Option<String>,
    pub command: Option<Command>,
    pub policy: Option<RecordedPolicy>,
    pub files: Vec<TestFile>,
    pub tests: Vec<Test>,
    pub findings: Vec<Finding>,
    pub reached: Vec<Reached>,
    pub requests: Vec<Requested>,
    /// Findings that name no test, and so may or may not be of the tests asked about.
    pub unattributed_findings: u64,
}

#[derive(Debug, Serialize)]
pub struct Test {
    pub test: String,
    pub file: Option<String>,
    pub outcome: TestState,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
}

/// Something that makes the answer incomplete.
#[derive(Debug, Serialize)]
pub struct Problem {
    pub folder: String,
    pub cause: String,
}

pub fn search(roots: &[PathBuf], query: &Query) -> History {
    let (mut history, mut seen) = (History::default(), BTreeSet::new());
    for root in roots {
        let mut folders = Vec::new();
        let problems = history.problems.len();
        history.find_folders(root, 0, &mut folders);
        if folders.is_empty() && history.problems.len() == problems {
            history.problem(root, "it holds no result folder");
        }
        folders.retain(|folder| seen.insert(folder.canonicalize().unwrap_or_else(|_| folder.clone())));
        folders.iter().for_each(|folder| history.search_folder(folder, query));
    }
    history.runs.sort_by_cached_key(|run| run.started.parse::<jiff::Timestamp>().ok());
    history
}

impl History {
    fn problem(&mut self, folder: &Path, cause: impl Into<String>) {
        self.problems.push(Problem { folder: folder.display().to_string(), cause: cause.into() });
    }

    fn find_folders(&mut self, folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
        if [REPORT, EVENTS].iter().any(|name| folder.join(name).symlink_metadata().is_ok()) {
            found.push(folder.into());
        }
        match subfolders(folder) {
            Ok(inner) if depth == DEEPEST && !inner.is_empty() => self.problem(folder, "it is nested too deeply"),
            Ok(inner) => inner.iter().for_each(|inner| self.find_folders(inner, depth + 1, found)),
            Err(error) => self.problem(folder, format!("it cannot be listed: {error}")),
        }
    }

    fn search_folder(&mut self, folder: &Path, query: &Query) {
        let report = read(folder).map_err(|error| match error {
            ReadError::Interrupted => self.problem(folder, "the run was interrupted, and left no report.json"),
            ReadError::Unreadable(cause) => self.problem(folder, cause),
        });
        // A test that ran is in the events even if its run never wrote a report.
        let events = if query.is_open() { events::Found::default() } else { events::search(folder, query) };
        events.gaps.iter().for_each(|gap| self.problem(folder, gap));
        if report.is_err() && events.tests.is_empty() {
            return;
        }
        self.searched += 1;
        let verdict = report.as_ref().ok().map(|report| report.verdict);
        let report = report.unwrap_or_else(|()| Report { started: events.first_time, ..Report::default() });
        let is_listed = query.file.is_some() && report.not_known_to_have_run.iter().any(|path| query.wants_file(path));
        match narrow(folder, verdict, report, events.tests, query) {
            Some(run) => self.runs.push(run),
            None if is_listed => self.not_known_to_have_run.push(folder.display().to_string()),
            None => {}
        }
    }
}

/// Links are not followed: an artifact is untrusted.
fn subfolders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
    }
    folders.sort();
    Ok(folders)
}

fn narrow(folder: &Path, verdict: Option<Verdict>, report: Report, tests: Vec<Test>, query: &Query) -> Option<Run> {
    let Report {
        started,
        usage,
        commit,
        command,
        policy,
        test_files: mut files,
        mut findings,
        mut reached,
        mut requests,
        ..
    } = report;
    let mut unattributed_findings = 0;
    if !query.is_open() {
        let named: BTreeSet<&str> = tests.iter().map(|test| test.test.as_str()).collect();
        let is_wanted = |test: &str| named.contains(test) || query.wants_test(test, None);
        let is_wanted_file = |file: &str| query.test.is_none() && query.wants_file(file);
        let unnamed = |findings: &[Finding]| findings.iter().filter(|finding| finding.test.is_none()).count() as u64;
        let all_unnamed = unnamed(&findings);
        findings
            .retain(|it| it.test.as_deref().is_some_and(is_wanted) || it.file.as_deref().is_some_and(is_wanted_file));
        unattributed_findings = all_unnamed - unnamed(&findings);
        reached.retain(|reached| reached.test.as_deref().is_some_and(is_wanted));
        requests.retain(|request| request.test.as_deref().is_some_and(is_wanted));

        let homes: BTreeSet<&str> = tests.iter().filter_map(|test| test.file.as_deref()).collect();
        files.retain(|file| is_wanted_file(&file.path) || homes.contains(file.path.as_str()));
        // A finding with a file and no line is about a file that was changed, not one that ran.
        let shows_a_run = findings.iter().any(|finding| finding.test.is_some() || finding.line.is_some());
        if files.is_empty() && tests.is_empty() && reached.is_empty() && requests.is_empty() && !shows_a_run {
            return None;
        }
    }
    Some(Run {
        folder: folder.display().to_string(),
        path: folder.into(),
        wall_seconds: usage.map_or(0.0, |usage| usage.wall_seconds),
        started,
        verdict,
        commit,
        command,
        policy,
        files,
        tests,
        findings,
        reached,
        requests,
        unattributed_findings,
    })
}
