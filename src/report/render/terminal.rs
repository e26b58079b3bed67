//! The summary printed after the command's own output.
//!
//! No line starts with text from the tests, and none holds `##[`, so an Actions runner obeys none of it.

use std::path::Path;

use policy::finding::{Finding, Level};

use super::{controls, culprit, doubt, headline, level_name, place, ranked, removed_variables, some_of};
use crate::report::text::{counted, visible};
use crate::report::{Control, Report, Verdict};

const FINDINGS: usize = 20;
const NOTES: usize = 10;
const MESSAGE_LINES: usize = 5;
const ERROR_LINES: usize = 30;
const NAME_BYTES: usize = 200;
const LINE_BYTES: usize = 1000;

const RED: &str = "1;31";
const GREEN: &str = "1;32";
const YELLOW: &str = "1;33";
const CYAN: &str = "36";
const FAINT: &str = "2";

pub fn terminal(report: &Report, folder: &Path, colour: bool) -> String {
    let mut screen = Screen { text: String::new(), colour };
    let style = match report.verdict {
        Verdict::Passed if doubt(report).is_some() => YELLOW,
        Verdict::Passed => GREEN,
        _ => RED,
    };
    screen.line("", style, &format!("contain-tests: {}", headline(report)), "");
    if let Some(error) = &report.error {
        screen.quote("  ", error, ERROR_LINES);
    }
    screen.findings(report);
    screen.details(report);
    screen.line("  ", FAINT, "results:", &folder.to_string_lossy());
    screen.text.replace("##[", "## [")
}

struct Screen {
    text: String,
    colour: bool,
}

impl Screen {
    fn line(&mut self, indent: &str, style: &str, label: &str, text: &str) {
        let label = if self.colour { format!("\x1b[{style}m{label}\x1b[0m") } else { label.to_owned() };
        self.text += format!("{indent}{label} {}", visible(text, LINE_BYTES)).trim_end();
        self.text.push('\n');
    }

    fn quote(&mut self, indent: &str, text: &str, most: usize) {
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        for line in lines.by_ref().take(most) {
            self.line(indent, FAINT, "|", line);
        }
        if lines.next().is_some() {
            self.line(indent, FAINT, "|", "…");
        }
    }

    fn findings(&mut self, report: &Report) {
        for finding in ranked(&report.findings).into_iter().take(FINDINGS) {
            self.text.push('\n');
            self.finding(finding);
        }
        if !report.findings.is_empty() {
            self.text.push('\n');
        }
        if report.findings.len() > FINDINGS {
            let more = counted((report.findings.len() - FINDINGS) as u64, "more finding");
            self.line("  ", YELLOW, "not shown:", &format!("{more}, in summary.md and report.json"));
        }
        for more in report.omitted.iter().take(FINDINGS) {
            self.line("  ", YELLOW, "not listed:", &format!("{} more of {}", more.count, more.rule));
        }
    }

    fn finding(&mut self, finding: &Finding) {
        let label = format!("{} {}:", level_name(finding.level), finding.rule);
        let times = if finding.count > 1 { format!(" ({} times)", finding.count) } else { String::new() };
        let process = finding.process.as_ref().map(|it| format!(", by {}", name(it))).unwrap_or_default();
        self.line("  ", style(finding.level), &label, &(name(&finding.subject) + &times + &process));
        match (place(finding), culprit(finding)) {
            (Some(place), Some(test)) => self.line("    ", FAINT, "at", &format!("{place}, in {test}")),
            (Some(place), None) => self.line("    ", FAINT, "at", &place),
            (None, Some(test)) => self.line("    ", FAINT, "in", test),
            (None, None) => {}
        }
        self.quote("    ", &finding.message, MESSAGE_LINES);
        if let Some(fix) = &finding.fix.text() {
            self.line("    ", CYAN, "fix:", fix);
        }
    }

    fn details(&mut self, report: &Report) {
        if !report.flaky_tests.is_empty() {
            self.line("  ", YELLOW, "flaky:", &some_of(&report.flaky_tests, 5, name));
        }
        let mut notes: Vec<_> = report.notes.iter().collect();
        notes.sort_by_key(|note| std::cmp::Reverse(note.level));
        for note in notes.iter().take(NOTES) {
            let label = if note.level == Level::Notice { "note:" } else { "warning:" };
            self.line("  ", style(note.level), label, &note.text.replace('\n', " "));
        }
        if notes.len() > NOTES {
            self.line("  ", YELLOW, "not shown:", &counted((notes.len() - NOTES) as u64, "more note"));
        }
        let unavailable = controls(report, Control::Unavailable);
        if !unavailable.is_empty() {
            self.line("  ", YELLOW, "unavailable on this machine:", &some_of(&unavailable, 20, name));
        }
        if !report.kept_files.is_empty() {
            self.line("  ", FAINT, "kept files:", &some_of(&report.kept_files, 5, name));
        }
        if !report.hidden_files.is_empty() {
            self.line("  ", FAINT, "hidden or cleaned files:", &some_of(&report.hidden_files, 5, name));
        }
        if !report.removed_variables.is_empty() {
            let names = some_of(&removed_variables(report), 8, name);
            self.line("  ", FAINT, "removed variables:", &format!("{names} (--allow-env NAME passes one on)"));
        }
    }
}

fn name(text: &str) -> String {
    visible(text, NAME_BYTES)
}

const fn style(level: Level) -> &'static str {
    match level {
        Level::Error => RED,
        Level::Warning => YELLOW,
        Level::Notice => CYAN,
    }
}
