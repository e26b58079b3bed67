//! The check run and its annotations.

use http::Method;
use serde_json::{Value, json};

use super::annotation::{self, Annotation};
use super::api::{Api, Failure, lacks};
use super::context::Context;
use crate::finding::Level;
use crate::report::{self, Report, Verdict};
use crate::sys::random;

const PAGE: usize = 50;
/// Twenty writes, which leaves the repository's hourly allowance to other jobs.
const MOST_ANNOTATIONS: usize = 1000;
/// The API counts its 65,535 in bytes.
const SUMMARY_BYTES: usize = 64_000;

pub struct Check {
    /// The login under which the token's app writes.
    pub author: Option<String>,
    /// How many annotations with a file arrived, counted from the first.
    pub annotated: usize,
    /// Why the others did not.
    pub shortfall: Option<Failure>,
}

pub fn post(
    api: &Api,
    context: &Context,
    name: &str,
    report: &Report,
    annotations: &[Annotation],
) -> Result<Check, Failure> {
    let placed: Vec<_> = annotations.iter().filter_map(placed).take(MOST_ANNOTATIONS).collect();
    let (title, summary) = (annotation::title(&report::headline(report)), report::markdown(report, SUMMARY_BYTES));
    let output = |page: &[Value]| json!({"title": title, "summary": summary, "annotations": page});
    let mut pages = placed.chunks(PAGE);
    let first = pages.next().unwrap_or_default();
    let created = create(api, context, name, report.verdict, output(first))?;
    let id = created["id"].as_u64().ok_or_else(|| lacks("check id"))?;
    let route = format!("/repos/{}/check-runs/{id}", context.repository);
    let mut annotated = first.len();
    let rest = pages.try_for_each(|page| {
        append(api, &route, output(page), annotated)?;
        annotated += page.len();
        Ok(())
    });
    let author = created["app"]["slug"].as_str().map(|app| format!("{app}[bot]"));
    Ok(Check { author, annotated, shortfall: rest.err() })
}

/// The check is complete from the start, so no later failure can leave it pending.
fn create(api: &Api, context: &Context, name: &str, verdict: Verdict, output: Value) -> Result<Value, Failure> {
    let Context { repository, commit, .. } = context;
    let conclusion = match verdict {
        Verdict::Passed => "success",
        Verdict::Cancelled => "cancelled",
        Verdict::Error | Verdict::Limited | Verdict::Violated | Verdict::Failed => "failure",
    };
    let mark = format!("contain-tests-{}", random::hex::<16>());
    let body = json!({
        "name": name, "head_sha": commit, "external_id": mark,
        "status": "completed", "conclusion": conclusion, "output": output,
    });
    let namesakes = format!("/repos/{repository}/commits/{commit}/check-runs?filter=all&check_name={}", in_url(name));
    api.write(Method::POST, &format!("/repos/{repository}/check-runs"), &body, || {
        api.find(&namesakes, "/check_runs", |check| Ok(check["external_id"] == mark))
    })
}

/// An update adds to the annotations, so their number tells whether it landed.
fn append(api: &Api, route: &str, output: Value, before: usize) -> Result<Value, Failure> {
    api.write(Method::PATCH, route, &json!({"output": output}), || {
        let check = api.get(route)?;
        let count = check["output"]["annotations_count"].as_u64().ok_or_else(|| lacks("count of annotations"))?;
        Ok((count > before as u64).then_some(check))
    })
}

fn placed(annotation: &Annotation) -> Option<Value> {
    let level = match annotation.level {
        Level::Error => "failure",
        Level::Warning => "warning",
        Level::Notice => "notice",
    };
    // The API demands a line, so a finding about a whole file sits at its top.
    let line = annotation.line.unwrap_or(1);
    Some(json!({
        "path": annotation.file.as_ref()?, "start_line": line, "end_line": line,
        "annotation_level": level, "title": annotation.title, "message": annotation.message,
    }))
}

pub fn in_url(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
