//! Finds the test reports among the files that the run wrote.

use std::path::Path;

use policy::Globs;
use policy::finding::{Finding, Rule};

use crate::events::Recorder;
use crate::report::ReportFile;
use crate::sandbox::Changes;

const MOST_REPORTS: usize = 10_000;
const LONGEST_PATH: usize = 512;

pub struct Reports<'a> {
    changes: &'a Changes<'a>,
    junit: &'a Globs,
    recorder: &'a Recorder,
    found: Vec<ReportFile>,
}

impl<'a> Reports<'a> {
    pub fn new(changes: &'a Changes<'a>, junit: &'a Globs, recorder: &'a Recorder) -> Self {
        Self { changes, junit, recorder, found: Vec::new() }
    }

    pub fn consider(&mut self, path: &Path) {
        let named = self.junit.covers(path);
        let is_xml =
            path.extension().is_some_and(|ending| ["xml", "trx"].iter().any(|it| ending.eq_ignore_ascii_case(it)));
        if named || (self.junit.is_empty() && is_xml) {
            if self.found.len() < MOST_REPORTS && path.as_os_str().len() <= LONGEST_PATH {
                self.changes.make_readable(path);
                self.found.push(ReportFile { path: path.into(), named });
            } else {
                let subject = path.to_string_lossy();
                self.recorder.finding(Finding::new(
                    Rule::ReportUnreadable,
                    &*subject,
                    format!("{subject} was not read: its path is too long, or there are over {MOST_REPORTS} reports"),
                ));
            }
        }
    }

    pub fn finish(mut self) -> Vec<ReportFile> {
        if self.found.is_empty() {
            for pattern in self.junit.patterns() {
                let message = format!("The run wrote no report that matches {}", pattern.value);
                let fix = "Check the path: it is relative to the workspace, and the file must be written by the run.";
                self.recorder.finding(Finding::new(Rule::ReportUnreadable, &pattern.value, message).with_fix(fix));
            }
        }
        self.found.sort_by(|one, other| one.path.cmp(&other.path));
        self.found
    }
}
