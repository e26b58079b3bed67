//! Result folders in the formats of other tools.

mod falco;
mod otlp;
mod protobuf;

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use policy::finding::Finding;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::history::{History, Problem, Query, Run, events};
pub use falco::falco;
pub use otlp::otlp;

type Fields = Map<String, Value>;

#[derive(Deserialize)]
struct Line {
    time: String,
    kind: String,
    #[serde(flatten)]
    fields: Fields,
}

struct Event {
    time: Timestamp,
    kind: String,
    fields: Fields,
}

impl Event {
    fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    /// What it is about, as a finding's subject would name it.
    fn subject(&self) -> String {
        match self.text("url") {
            Some(url) => {
                format!("{} {}", self.text("method").unwrap_or_default(), url.split('?').next().unwrap_or(url))
            }
            None => ["target", "name", "path", "call", "limit", "of"]
                .into_iter()
                .find_map(|field| self.text(field))
                .unwrap_or_default()
                .into(),
        }
    }

    fn is_denied(&self) -> bool {
        self.text("decision").or(self.text("source")) == Some("denied")
    }
}

/// A run, with the events that were asked about.
struct Timeline<'a> {
    run: &'a Run,
    start: Timestamp,
    end: Timestamp,
    events: Vec<Event>,
}

impl<'a> Timeline<'a> {
    fn read(run: &'a Run, query: &Query) -> (Self, Option<String>) {
        let wanted: HashSet<&str> = run.tests.iter().map(|test| test.test.as_str()).collect();
        let is_wanted = |test: &str| wanted.contains(test) || query.wants_test(test, None);
        let (mut events, mut undated) = (Vec::new(), 0);
        let read = events::each_line(&run.path, |Line { time, kind, fields }| match time.parse() {
            Ok(time) => events.push(Event { time, kind, fields }),
            Err(_) => undated += 1,
        });
        let start = run.started.parse().ok().or(events.first().map(|event| event.time)).unwrap_or_default();
        let length = SignedDuration::try_from_secs_f64(run.wall_seconds).unwrap_or_default();
        let end = events.iter().map(|event| event.time).chain(start.checked_add(length)).fold(start, Ord::max);
        events.retain(|event| query.is_open() || event.text("test").is_some_and(is_wanted));
        (Self { run, start, end, events }, events::gap(read.map(|damaged| damaged + undated)))
    }

    /// A finding has no time. It gets that of its first event, else that of its test's end, else the run's.
    fn findings(&self) -> impl Iterator<Item = (Timestamp, &'a Finding)> {
        let (mut first, mut last) = (HashMap::new(), HashMap::new());
        for event in &self.events {
            first.entry((event.text("test"), event.subject())).or_insert(event.time);
            last.extend(event.text("test").map(|test| (test, event.time)));
        }
        self.run.findings.iter().map(move |finding| {
            let own = first.get(&(finding.test.as_deref(), finding.subject.clone()));
            (*own.or_else(|| last.get(finding.test.as_deref()?)).unwrap_or(&self.end), finding)
        })
    }
}

/// Hands on each run in turn, and notes the logs that are damaged.
fn each_run(history: &mut History, query: &Query, mut export: impl FnMut(&Timeline)) {
    for run in &history.runs {
        let (timeline, gap) = Timeline::read(run, query);
        export(&timeline);
        // A search by test has read the log, and said so already.
        history
            .problems
            .extend(gap.filter(|_| query.is_open()).map(|cause| Problem { folder: run.folder.clone(), cause }));
    }
}

/// As `report.json` has them.
fn fields_of(finding: &Finding) -> Fields {
    match serde_json::to_value(finding) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("a finding is an object with text for keys"),
    }
}

/// The plain values, each under its name in `known`, or else under our own prefix.
fn renamed(fields: &Fields, known: &[(&str, &str)]) -> Fields {
    let name = |field: &str| match known.iter().find(|(ours, _)| *ours == field) {
        Some((_, theirs)) => (*theirs).to_owned(),
        None => format!("contain_tests.{field}"),
    };
    let plain = fields.iter().filter(|(_, value)| !(value.is_null() || value.is_object() || value.is_array()));
    plain.map(|(field, value)| (name(field), value.clone())).collect()
}
