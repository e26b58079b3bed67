//! A trace for each run, as one `ExportTraceServiceRequest`. The field numbers are those of OTLP 1.

use std::collections::HashMap;

use jiff::Timestamp;
use policy::finding::Level;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::protobuf::Message;
use super::{Event, Fields, Timeline, each_run, fields_of, renamed};
use crate::report::Verdict;
use crate::report::history::{History, Query};

/// OpenTelemetry's names for our fields.
const CONVENTIONS: [(&str, &str); 12] = [
    ("test", "test.case.name"),
    ("file", "code.file.path"),
    ("line", "code.line.number"),
    ("process", "process.executable.name"),
    ("pid", "process.pid"),
    ("parent", "process.parent_pid"),
    ("protocol", "network.transport"),
    ("method", "http.request.method"),
    ("url", "url.full"),
    ("status", "http.response.status_code"),
    ("name", "dns.question.name"),
    ("commit", "vcs.ref.head.revision"),
];
/// Viewers that follow OpenInference show only spans that have it.
const OPEN_INFERENCE_KIND: &str = "openinference.span.kind";
const KIND_INTERNAL: u64 = 1;
const KIND_CLIENT: u64 = 3;
const STATUS_ERROR: u64 = 2;
const ROOT: usize = 0;

pub fn otlp(history: &mut History, query: &Query) -> Vec<u8> {
    let mut request = Vec::new();
    each_run(history, query, |timeline| request.extend(Message::default().bytes(1, resource_spans(timeline)).as_ref()));
    request
}

fn resource_spans(timeline: &Timeline) -> Message {
    let mut trace = Trace { spans: vec![root(timeline)], tests: HashMap::new() };
    timeline.events.iter().for_each(|event| trace.add(event));
    for (time, finding) in timeline.findings() {
        let position = trace.span_of(finding.test.as_deref(), time);
        let span = &mut trace.spans[position];
        span.note(time, finding.rule.id(), &fields_of(finding));
        if finding.level == Level::Error && position != ROOT {
            span.error.get_or_insert_with(|| finding.message.clone());
        }
    }
    // The same folder gives the same ids, so that a backend can tell a repeat.
    let seed = json!([timeline.start.to_string(), timeline.end.to_string(), timeline.run.commit]).to_string();
    let trace_id = digest(&SHA256, seed.as_bytes());
    let spans =
        trace.spans.into_iter().enumerate().map(|(position, span)| span.encode(&trace_id.as_ref()[..16], position));
    let (name, version) = (env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    let scope = Message::default().bytes(1, name).bytes(2, version);
    let resource = Message::default().bytes(1, attribute(("service.name".into(), name.into())));
    Message::default().bytes(1, resource).bytes(2, Message::default().bytes(1, scope).each(2, spans))
}

fn root(Timeline { run, start, end, .. }: &Timeline) -> Span {
    let facts = [
        ("verdict", json!(run.verdict)),
        ("commit", json!(run.commit)),
        ("command", json!(run.command.as_ref().map(|command| command.words.join(" ")))),
        ("policy_sha256", json!(run.policy.as_ref().map(|policy| &policy.sha256))),
    ];
    let facts = facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    let error = (run.verdict != Some(Verdict::Passed)).then(|| run.verdict.map_or("interrupted", Verdict::name).into());
    Span { end: *end, error, ..Span::new("contain-tests run".into(), "CHAIN", *start, &facts) }
}

struct Trace {
    spans: Vec<Span>,
    /// The position of each test's latest span.
    tests: HashMap<String, usize>,
}

impl Trace {
    fn add(&mut self, event: &Event) {
        let (test, time) = (event.text("test"), event.time);
        if let Some(test) = test.filter(|_| event.kind == "test") {
            return self.add_state(test, event);
        }
        let parent = self.span_of(test, time);
        if !matches!(event.kind.as_str(), "connect" | "http" | "exec") {
            return self.spans[parent].note(time, &event.kind, &event.fields);
        }
        self.spans[parent].end = time.max(self.spans[parent].end);
        self.spans.push(Span {
            parent,
            kind: if event.kind == "exec" { KIND_INTERNAL } else { KIND_CLIENT },
            error: event.is_denied().then(|| "denied".into()),
            ..Span::new(format!("{} {}", event.kind, event.subject()), "TOOL", time, &event.fields)
        });
    }

    /// A test that runs again after its end gets another span.
    fn add_state(&mut self, test: &str, event: &Event) {
        if self.tests.get(test).is_some_and(|&position| self.spans[position].has_ended) {
            self.tests.remove(test);
        }
        let (position, outcome) = (self.span_of(Some(test), event.time), event.text("outcome"));
        let span = &mut self.spans[position];
        (span.end, span.has_ended) = (event.time.max(span.end), outcome != Some("started"));
        span.attributes.extend(renamed(&event.fields, &CONVENTIONS));
        let status = [("passed", "pass"), ("failed", "fail")].into_iter().find(|(ours, _)| outcome == Some(ours));
        span.attributes.extend(status.map(|(_, theirs)| ("test.case.result.status".into(), theirs.into())));
        span.has_failed = outcome == Some("failed");
    }

    fn span_of(&mut self, test: Option<&str>, time: Timestamp) -> usize {
        let Some(test) = test else { return ROOT };
        *self.tests.entry(test.into()).or_insert_with(|| {
            self.spans.push(Span::new(test.into(), "CHAIN", time, &Fields::from_iter([("test".into(), test.into())])));
            self.spans.len() - 1
        })
    }
}

#[derive(Default)]
struct Span {
    name: String,
    parent: usize,
    kind: u64,
    start: Timestamp,
    end: Timestamp,
    attributes: Fields,
    events: Vec<Message>,
    error: Option<String>,
    has_ended: bool,
    has_failed: bool,
}

impl Span {
    fn new(name: String, role: &str, time: Timestamp, fields: &Fields) -> Self {
        let mut attributes = renamed(fields, &CONVENTIONS);
        attributes.insert(OPEN_INFERENCE_KIND.into(), role.into());
        Self { name, kind: KIND_INTERNAL, start: time, end: time, attributes, ..Self::default() }
    }

    fn note(&mut self, time: Timestamp, name: &str, fields: &Fields) {
        let attributes = renamed(fields, &CONVENTIONS).into_iter().map(attribute);
        self.events.push(Message::default().fixed(1, nanoseconds(time)).bytes(2, name).each(3, attributes));
    }

    fn encode(self, trace_id: &[u8], position: usize) -> Message {
        // Some backends want a span's id to be unique beyond its trace.
        let id =
            |position: usize| digest(&SHA256, &[trace_id, &position.to_le_bytes()].concat()).as_ref()[..8].to_vec();
        let error = self.error.or(self.has_failed.then(String::new));
        Message::default()
            .bytes(1, trace_id)
            .bytes(2, id(position))
            .bytes(4, if position == ROOT { Vec::new() } else { id(self.parent) })
            .bytes(5, self.name)
            .number(6, self.kind)
            .fixed(7, nanoseconds(self.start))
            .fixed(8, nanoseconds(self.end))
            .each(9, self.attributes.into_iter().map(attribute))
            .each(11, self.events)
            .each(15, error.map(|message| Message::default().bytes(2, message).number(3, STATUS_ERROR)))
    }
}

fn attribute((key, value): (String, Value)) -> Message {
    let any = Message::default();
    let any = match (&value, value.as_i64()) {
        (Value::String(text), _) => any.bytes(1, text),
        (Value::Bool(truth), _) => any.number(2, (*truth).into()),
        (_, Some(integer)) => any.number(3, integer.cast_unsigned()),
        _ => any.bytes(1, value.to_string()),
    };
    Message::default().bytes(1, key).bytes(2, any)
}

fn nanoseconds(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or(0)
}
