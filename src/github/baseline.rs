//! Fetches the reviewed policy through the API, since the checkout holds only what a pull request put there.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use base64::Engine;
use http::StatusCode;
use serde_json::Value;

use super::api::{Api, Failure, lacks};
use super::context::{self, Context, variable};
use super::step;
use crate::report;
use crate::sys::random;

const DEFAULTS: &[u8] = b"version: 1\n";

enum Revision {
    Base(String),
    DefaultBranch,
}

/// Saves the reviewed version of `path`, which starts at the repository's root, and names it in the step's output.
/// `path` is asked only if this event has a baseline. Returns what to tell the log.
pub fn fetch_baseline(path: impl FnOnce() -> Result<Option<String>, String>) -> Result<String, String> {
    let (Context { repository, .. }, event) = (Context::from_environment()?, context::event()?);
    let connect = || Api::new(&context::api_url(), &context::token().ok_or("the input github-token is empty")?);
    let Some(revision) = revision(&event, || default_branch(&connect()?, &repository).map_err(explain))? else {
        return Ok("There is no baseline: this is the default branch.".into());
    };
    let Some(path) = path()? else {
        return Ok("There is no baseline: the policy lies outside the checkout.".into());
    };
    let content = read(&connect()?, &repository, &revision, &path).map_err(explain)?;
    let file = save(content.as_deref().unwrap_or(DEFAULTS)).map_err(|error| format!("it cannot be saved: {error}"))?;
    set_baseline(&file.to_string_lossy())?;
    let place = match revision {
        Revision::Base(commit) => format!("the base commit {commit}"),
        Revision::DefaultBranch => "the default branch".into(),
    };
    Ok(match content {
        Some(_) => format!("The baseline is {path} of {place}."),
        None => format!("The baseline is the built-in defaults: {place} has no {path}."),
    })
}

/// Hands a file to the run step.
pub fn set_baseline(file: &str) -> Result<(), String> {
    let outputs = variable("GITHUB_OUTPUT").ok_or("GITHUB_OUTPUT is not set")?;
    step::write_outputs(&outputs, &[("file", file)]).map_err(|error| format!("{outputs} cannot be written: {error}"))
}

fn revision(event: &Value, ask: impl FnOnce() -> Result<String, String>) -> Result<Option<Revision>, String> {
    let name = variable("GITHUB_EVENT_NAME").unwrap_or_default();
    if matches!(&*name, "pull_request" | "pull_request_target") {
        let base = event["pull_request"]["base"]["sha"].as_str().filter(|commit| context::is_commit(commit));
        return Ok(Some(Revision::Base(base.ok_or("the event names no base commit")?.into())));
    }
    // These run on the default branch, but are about other code, which the job may well have checked out.
    let is_about_other_code = name == "workflow_run" || event.pointer("/issue/pull_request").is_some();
    let reference = variable("GITHUB_REF").unwrap_or_default();
    let Some(branch) = reference.strip_prefix("refs/heads/").filter(|_| !is_about_other_code) else {
        return Ok(Some(Revision::DefaultBranch));
    };
    let default = event["repository"]["default_branch"].as_str().map_or_else(ask, |name| Ok(name.into()))?;
    Ok((branch != default).then_some(Revision::DefaultBranch))
}

fn default_branch(api: &Api, repository: &str) -> Result<String, Failure> {
    let answer = api.get(&format!("/repos/{repository}"))?;
    answer["default_branch"].as_str().map(str::to_owned).ok_or_else(|| lacks("default branch"))
}

fn read(api: &Api, repository: &str, revision: &Revision, path: &str) -> Result<Option<Vec<u8>>, Failure> {
    // With no ref GitHub takes the default branch, which a tag of the same name then cannot stand in for.
    let query = if let Revision::Base(commit) = revision { format!("?ref={commit}") } else { String::new() };
    let entry =
        |path: &str| match api.get(&format!("/repos/{repository}/contents/{}{query}", report::path_in_url(path))) {
            Err(Failure::Refused { status: StatusCode::NOT_FOUND, message }) if !message.starts_with("No commit") => {
                Ok(None)
            }
            answer => answer.map(Some),
        };
    if let Some(file) = entry(path)? {
        return content(&file, path).map(Some);
    }
    // GitHub gives the same 404 for a file behind a linked folder, and for a repository that the token cannot see.
    for folder in path.rmatch_indices('/').map(|(end, _)| &path[..end]) {
        match entry(folder)? {
            Some(Value::Array(_)) => return Ok(None),
            Some(_) => return Err(Failure::Unavailable(format!("{folder} is not a plain folder there"))),
            None => {}
        }
    }
    default_branch(api, repository).map(|_| None)
}

fn content(file: &Value, path: &str) -> Result<Vec<u8>, Failure> {
    // For a link to a file, GitHub describes that file.
    if file["type"] != "file" || file["path"].as_str().is_some_and(|found| found != path) {
        return Err(Failure::Unavailable(format!("{path} is a link, a folder or a submodule there")));
    }
    let text = file["content"].as_str().filter(|_| file["encoding"] == "base64");
    let text = text.ok_or_else(|| lacks(&format!("content for {path}, which may be too large")))?;
    base64::engine::general_purpose::STANDARD.decode(text.replace('\n', "")).map_err(|_| lacks("valid base64"))
}

fn explain(failure: Failure) -> String {
    match failure.is(StatusCode::FORBIDDEN) || failure.is(StatusCode::NOT_FOUND) {
        true => format!("{failure}; check that the job has `contents: read`"),
        false => failure.to_string(),
    }
}

fn save(content: &[u8]) -> std::io::Result<PathBuf> {
    let folder = variable("RUNNER_TEMP").map_or_else(std::env::temp_dir, PathBuf::from);
    let file = std::path::absolute(folder)?.join(format!("contain-tests-baseline-{}.yml", random::hex::<6>()));
    File::create_new(&file)?.write_all(content)?;
    Ok(file)
}
