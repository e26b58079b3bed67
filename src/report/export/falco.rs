//! Findings and events as Falco's JSON output has its alerts: one object a line.

use jiff::Timestamp;
use policy::finding::Level;
use serde_json::json;

use super::{Fields, Timeline, each_run, fields_of, renamed};
use crate::report::history::{History, Query};
use crate::report::text::visible;

/// Falco's names for our fields.
const FIELD_NAMES: [(&str, &str); 6] = [
    ("process", "proc.name"),
    ("pid", "proc.pid"),
    ("parent", "proc.ppid"),
    ("target", "fd.name"),
    ("protocol", "fd.l4proto"),
    ("call", "syscall.type"),
];
const OUTPUT_BYTES: usize = 2000;

struct Alert<'a> {
    time: Timestamp,
    rule: &'a str,
    priority: &'a str,
    tag: &'a str,
    text: String,
    fields: Fields,
}

pub fn falco(history: &mut History, query: &Query) -> String {
    let (mut lines, system) = (String::new(), rustix::system::uname());
    let hostname = system.nodename().to_string_lossy();
    each_run(history, query, |timeline| {
        lines.extend(alerts(timeline).into_iter().map(|alert| line(alert, timeline, &hostname)));
    });
    // The Actions runner finds the old form of a command anywhere in a line.
    lines.replace("##[", "##\\u005b")
}

fn alerts<'a>(timeline: &'a Timeline) -> Vec<Alert<'a>> {
    let events = timeline.events.iter().filter(|event| event.kind != "test").map(|event| {
        let decision = event.text("decision").or(event.text("source")).or(event.text("action"));
        let text = format!("{} {}", decision.unwrap_or(&event.kind), event.subject());
        let (time, fields) = (event.time, event.fields.clone());
        Alert { time, rule: &event.kind, priority: "Informational", tag: "event", text, fields }
    });
    let findings = timeline.findings().map(|(time, finding)| {
        let priority = match finding.level {
            Level::Error => "Error",
            Level::Warning => "Warning",
            Level::Notice => "Notice",
        };
        let subject = if finding.message.contains(&finding.subject) { "" } else { &format!("{}: ", finding.subject) };
        let text = format!("{subject}{}", finding.message.replace('\n', " "));
        Alert { time, rule: finding.rule.id(), priority, tag: "finding", text, fields: fields_of(finding) }
    });
    let mut alerts: Vec<Alert> = events.chain(findings).collect();
    alerts.sort_by_key(|alert| alert.time);
    alerts
}

fn line(Alert { time, rule, priority, tag, text, mut fields }: Alert, timeline: &Timeline, hostname: &str) -> String {
    fields.extend([("commit".into(), json!(timeline.run.commit)), ("started".into(), json!(timeline.run.started))]);
    let mut fields = renamed(&fields, &FIELD_NAMES);
    fields.insert("evt.time".into(), json!(i64::try_from(time.as_nanosecond()).unwrap_or(0)));
    let output = format!("{}: {priority} {}", time.strftime("%H:%M:%S%.9f"), visible(&text, OUTPUT_BYTES));
    let line = json!({
        "time": format!("{time:.9}"), "rule": rule, "priority": priority, "output": output, "output_fields": fields,
        "source": "contain-tests", "tags": [tag], "hostname": hostname,
    });
    format!("{line}\n")
}
