//! The order of publishing: the step's own files, then the API, then commands for what it did not take.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{self, PathBuf};

use http::StatusCode;
use policy::finding::Level;

use super::annotation::Annotation;
use super::api::{Api, Failure};
use super::caller::Caller;
use super::changes::Changes;
use super::context::{Context, token, variable};
use super::lines::Mapper;
use super::{check, comment, defuse, merge, shards, standby, step};
use crate::report::{self, Report, Verdict};
use crate::secrets::Redactor;
use crate::trace::OrTrace;

pub struct Request {
    pub folders: Vec<PathBuf>,
    pub shards: Option<usize>,
    pub check_name: Option<String>,
    pub comment: bool,
    pub use_api: bool,
    /// The run is known to have failed, so a pass in the folder is not its result.
    pub run_failed: bool,
}

/// Whether the result arrived anywhere.
pub fn publish(request: &Request) -> bool {
    let folders = merge::folders(&request.folders);
    let mut reports = merge::read_all(&folders, request.shards);
    reports.iter_mut().flat_map(|report| &mut report.findings).for_each(|finding| finding.new = None);
    // With `publish: false` the action calls this for its one shard.
    if !variable("CONTAIN_TESTS_INPUT_PUBLISH").is_some_and(|value| value.eq_ignore_ascii_case("false")) {
        shards::judge_together(&mut reports);
    }
    let mut connection = Api::from_environment().and_then(|api| Ok((api, Context::from_environment()?)));
    let mut unmarked = None;
    if let Ok((api, context)) = &mut connection {
        context.follow_comment(api, reports.iter().find_map(|report| report.commit.as_deref()));
        unmarked = place_findings(api, context, &folders, &mut reports);
    }
    let mut report = merge::merge(reports);
    if request.run_failed && report.verdict == Verdict::Passed {
        report = merge::failure("The run was interrupted or refused, and left an earlier run's result.".into());
    }
    // The runner's masking does not cover the API, and this step knows a secret that the run did not: the token.
    let redactor = redactor_for(&report);
    report.redact(&|text| redactor.text(text).into_owned());
    let mut publisher = Publisher {
        request,
        report: &report,
        redactor,
        unposted: report.findings.iter().map(Annotation::of).collect(),
        remarks: Vec::new(),
        arrived: false,
    };
    publisher.say(&report::headline(&report));
    unmarked.iter().for_each(|failure| publisher.explain_unmarked(failure));
    publisher.write_step_files();
    let posted = request.use_api && publisher.use_api(&connection);
    publisher.print_the_rest(posted);
    publisher.arrived
}

/// Moves the findings to the head commit's lines, and marks those that are new. Returns why that is not known.
fn place_findings(api: &Api, context: &Context, folders: &[PathBuf], reports: &mut [Report]) -> Option<Failure> {
    let has_files = reports.iter().flat_map(|report| &report.findings).any(|finding| finding.file.is_some());
    let changes = context.pull_request.filter(|_| has_files).map(|number| Changes::fetch(api, context, number));
    let mut mapper = Mapper::new(api, context);
    for (report, folder) in reports.iter_mut().zip(folders) {
        let tested: Vec<_> = report.findings.iter().map(|finding| (finding.file.clone(), finding.line)).collect();
        let unmoved = mapper.map(report);
        let Some(Ok(changes)) = &changes else { continue };
        report.findings.iter_mut().for_each(|finding| finding.new = changes.has(finding, &unmoved));
        let marks = tested.into_iter().zip(report.findings.iter().map(|finding| finding.new)).collect();
        report::mark_new(folder, &marks).or_trace(format_args!("mark what is new in {}", folder.display()));
    }
    changes?.err()
}

/// The run has judged the findings' paths already, and knew which of them are in the commit.
fn redactor_for(report: &Report) -> Redactor {
    let of_token = Redactor::new(&BTreeMap::new(), bare_token().as_slice());
    let paths = report.findings.iter().filter_map(|finding| finding.file.as_deref());
    let paths = paths.filter(|path| of_token.text(path) == *path).map(str::as_bytes);
    job_redactor().sparing(paths)
}

/// Knows the secrets of this process's variables.
pub fn job_redactor() -> Redactor {
    Redactor::new(&std::env::vars_os().collect(), bare_token().as_slice())
}

/// The variable may hold the token with white space around it.
fn bare_token() -> Option<(String, String)> {
    token().map(|token| ("GITHUB_TOKEN".to_owned(), token))
}

struct Publisher<'a> {
    request: &'a Request,
    report: &'a Report,
    redactor: Redactor,
    unposted: Vec<Annotation>,
    /// What went wrong with publishing itself.
    remarks: Vec<Annotation>,
    arrived: bool,
}

impl Publisher<'_> {
    fn write_step_files(&mut self) {
        if let [shard] = &self.request.folders[..]
            && !self.request.use_api
            && variable("CONTAIN_TESTS_FOLDER").is_some()
        {
            // Without it, the check only gets a longer name.
            Caller::from_environment().leave_count_in(shard).or_trace("leave the count of uses in the result folder");
        }
        if let Some(file) = variable("GITHUB_OUTPUT") {
            let whole = |folder: &PathBuf| path::absolute(folder).as_ref().unwrap_or(folder).display().to_string();
            let folders = self.request.folders.iter().map(whole).collect::<Vec<_>>().join("\n");
            let violations = self.report.violations().to_string();
            let outputs = [("verdict", self.report.verdict.name()), ("violations", &violations), ("report", &folders)];
            self.note_written("The outputs", step::write_outputs(&file, &outputs));
        }
        if let Some(file) = variable("GITHUB_STEP_SUMMARY") {
            self.note_written("The step summary", step::write_summary(&file, self.report));
        }
    }

    fn explain_unmarked(&self, failure: &Failure) {
        let advice = if failure.is(StatusCode::FORBIDDEN) { " Give the job `pull-requests: read`." } else { "" };
        self.say(&format!("It is not known which findings the pull request brings: {failure}.{advice}"));
    }

    fn note_written(&mut self, what: &str, outcome: io::Result<()>) {
        match outcome {
            Ok(()) => self.arrived = true,
            Err(error) => self.remark(Level::Warning, &format!("{what} could not be written: {error}.")),
        }
    }

    /// Whether the check was posted.
    fn use_api(&mut self, connection: &Result<(Api, Context), String>) -> bool {
        let (api, context) = match connection {
            Ok(connection) => connection,
            Err(cause) => {
                let level = if token().is_some() { Level::Warning } else { Level::Notice };
                self.remark(level, &format!("No check was posted: {cause}."));
                return false;
            }
        };
        let name =
            self.request.check_name.clone().unwrap_or_else(|| {
                Caller::from_environment().check_name(api, &context.repository, &self.request.folders)
            });
        let check = self.post_check(api, context, &name);
        let posted = check.is_some();
        if self.request.comment {
            self.post_comment(api, context, &name, check.and_then(|check| check.author));
        }
        if posted {
            standby::note_posted();
        }
        posted
    }

    fn post_check(&mut self, api: &Api, context: &Context, name: &str) -> Option<check::Check> {
        let placed: Vec<_> = self.unposted.iter().filter(|annotation| annotation.file.is_some()).collect();
        let check = check::post(api, context, name, self.report, &placed)
            .inspect_err(|failure| self.refused("No check was posted", failure, "checks"))
            .ok()?;
        self.arrived = true;
        self.say(&format!("Posted the check \"{name}\" on {}; annotations: {}.", context.commit, check.count()));
        self.unposted.retain(|annotation| annotation.file.is_some());
        check.annotated.iter().rev().for_each(|page| drop(self.unposted.drain(page.clone())));
        if let Some(failure) = &check.refused_summary {
            self.remark(Level::Warning, &format!("The check lacks its summary: {failure}."));
        }
        if let Some(failure) = &check.shortfall {
            let lacking = report::counted(self.unposted.len() as u64, "annotation");
            self.remark(Level::Warning, &format!("The check lacks {lacking}: {failure}."));
        }
        Some(check)
    }

    fn post_comment(&mut self, api: &Api, context: &Context, name: &str, author: Option<String>) {
        let Some(number) = context.pull_request else {
            return self.say("No comment was posted: this event has no pull request.");
        };
        match comment::post(api, &context.repository, number, name, author, self.report) {
            Ok(()) => {
                self.arrived = true;
                self.say(&format!("Commented on pull request {number}."));
            }
            Err(failure) => self.refused("No comment was posted", &failure, "pull-requests"),
        }
    }

    fn refused(&mut self, loss: &str, failure: &Failure, permission: &str) {
        if failure.is(StatusCode::FORBIDDEN) {
            let advice = format!("That is normal for a fork; otherwise give the job `{permission}: write`.");
            self.remark(Level::Notice, &format!("{loss}: {failure}. {advice}"));
        } else {
            self.remark(Level::Warning, &format!("{loss}: {failure}."));
        }
    }

    fn print_the_rest(&mut self, posted: bool) {
        let error = self.report.error.as_ref().map(|cause| Annotation::general(Level::Error, cause));
        let own = error.into_iter().chain(self.remarks.drain(..));
        if variable("GITHUB_ACTIONS").as_deref() != Some("true") {
            return own.collect::<Vec<_>>().iter().for_each(|remark| self.say(&remark.message));
        }
        let annotations: Vec<_> = own.chain(self.unposted.drain(..)).collect();
        let commands = step::commands(&annotations);
        let printed = commands.iter().try_for_each(|command| writeln!(io::stdout(), "{command}"));
        self.arrived |= !posted && printed.is_ok();
        if let left_out @ 1.. = annotations.len() - commands.len() {
            self.say(&format!("{left_out} more findings have no annotation; see the summary and report.json."));
        }
    }

    fn remark(&mut self, level: Level, text: &str) {
        self.remarks.push(Annotation::general(level, &self.redactor.text(text)));
    }

    fn say(&self, text: &str) {
        // A closed log is no reason to stop publishing.
        let _ = writeln!(io::stdout(), "contain-tests: {}", defuse(&self.redactor.text(text)));
    }
}
