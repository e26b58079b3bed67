//! The summary for a check, a comment and `summary.md`.
//!
//! Untrusted text appears only as plain words, in code spans and in fenced blocks, where GitHub renders nothing.
//! There is no table, because a bar ends a cell even inside a code span.

use super::{controls, culprit, headline, level_name, place, ranked, removed_variables, some_of};
use crate::finding::{Finding, Level, Rule};
use crate::report::text::{counted, shorten, visible};
use crate::report::{Control, Report, Verdict};

const NAME_BYTES: usize = 400;
const PROSE_BYTES: usize = 2000;
const MESSAGE_LINES: usize = 15;
/// Kept free for the sentence that says what was cut.
const CUT_NOTICE_BYTES: usize = 140;

/// At most `max_bytes` long. Only whole blocks are left out, so a cut never opens a code span.
pub fn markdown(report: &Report, max_bytes: usize) -> String {
    let title = format!("## {} {}\n", icon(report.verdict), headline(report));
    let mut room = Room { bytes: max_bytes.saturating_sub(title.len() + CUT_NOTICE_BYTES), refused: false };
    let alerts: String = alerts(report).filter_map(|block| room.take(block)).collect();

    // A flood of findings leaves the closing details up to a quarter of the room.
    let details = details(report);
    let reserved = details.iter().map(String::len).sum::<usize>().min(room.bytes / 4);
    room.bytes -= reserved;
    let (findings, listed) = findings(report, &mut room);
    room.bytes += reserved;
    let details: String = details.into_iter().filter_map(|block| room.take(block)).collect();

    let cut = match (report.findings.len() - listed) as u64 {
        0 if !room.refused => String::new(),
        0 => "\n_Cut to fit. `report.json` has the rest._\n".to_owned(),
        unlisted => {
            format!("\n_Cut to fit: {} not shown. `report.json` has the rest._\n", counted(unlisted, "finding"))
        }
    };
    shorten(&[title, alerts, findings, cut, details].concat(), max_bytes).into_owned()
}

struct Room {
    bytes: usize,
    refused: bool,
}

impl Room {
    fn take(&mut self, block: String) -> Option<String> {
        self.refused |= block.len() > self.bytes;
        self.bytes = self.bytes.checked_sub(block.len())?;
        Some(block)
    }
}

const fn icon(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "✅",
        Verdict::Violated => "🚫",
        Verdict::Failed | Verdict::Error => "❌",
        Verdict::Limited | Verdict::Cancelled => "🛑",
    }
}

/// What changes the meaning of the verdict.
fn alerts(report: &Report) -> impl Iterator<Item = String> {
    let error = report.error.as_ref().map(|error| format!("\n{}", fenced(error, "")));
    let unavailable = controls(report, Control::Unavailable);
    let unavailable = (!unavailable.is_empty())
        .then(|| format!("\n**Controls unavailable on this machine:** {}\n", some_of(&unavailable, 20, code)));
    error.into_iter().chain(unavailable)
}

/// The findings that fit, gravest first, and their number.
fn findings(report: &Report, room: &mut Room) -> (String, usize) {
    let (mut text, mut listed, mut current) = (String::new(), 0, "");
    for finding in ranked(&report.findings) {
        let section = match finding.level {
            Level::Error if finding.is_violation() => "Violations",
            Level::Error => "Failed tests",
            Level::Warning => "Warnings",
            Level::Notice => "Notices",
        };
        let heading = if section == current { String::new() } else { format!("\n### {section}\n\n") };
        let Some(block) = room.take(heading + &item(finding)) else { break };
        text += &block;
        listed += 1;
        current = section;
    }
    (text, listed)
}

fn item(finding: &Finding) -> String {
    let mut text = format!("- **{}** {}", finding.rule, code(&finding.subject));
    if finding.count > 1 {
        text += &format!(" ({} times)", finding.count);
    }
    text.extend(culprit(finding).map(|test| format!(" in {}", code(test))));
    text.extend(place(finding).map(|place| format!(" at {}", code(&place))));
    text.push('\n');
    if finding.rule == Rule::TestFailed || finding.message.contains('\n') {
        text += &fenced(&finding.message, "  ");
    } else if !finding.message.trim().is_empty() {
        text += &format!("  - {}\n", prose(&finding.message));
    }
    text.extend(finding.fix.iter().map(|fix| format!("  - **Fix:** {}\n", prose(fix))));
    text
}

fn details(report: &Report) -> Vec<String> {
    let omitted = report
        .omitted
        .iter()
        .map(|more| format!("\n**Not listed:** {} more of `{}` ({})\n", more.count, more.rule, level_name(more.level)));
    let notes = report.notes.iter().map(|note| {
        format!("\n**{}:** {}\n", if note.level == Level::Notice { "Note" } else { "Warning" }, prose(&note.text))
    });
    let mut blocks: Vec<String> = omitted.chain(notes).collect();
    if !report.kept_files.is_empty() {
        blocks.push(format!("\n**Kept files:** {}\n", some_of(&report.kept_files, 50, code)));
    }
    if !report.removed_variables.is_empty() {
        let names = some_of(&removed_variables(report), 300, code);
        blocks.push(format!("\n**Removed variables** (`allow-env` passes one on): {names}\n"));
    }
    let enforced = controls(report, Control::Enforced);
    if !enforced.is_empty() {
        blocks.push(format!("\n**Enforced** by {}: {}\n", code(&report.backend), some_of(&enforced, 20, prose)));
    }
    blocks.extend(report.usage.map(|usage| {
        let (wall, cpu, memory) = (usage.wall_seconds, usage.cpu_seconds, usage.peak_memory_bytes >> 20);
        format!("\n**Used:** {wall:.1} s, {cpu:.1} s of CPU, {memory} MiB of memory\n")
    }));
    blocks
}

/// A sentence in which all but ordinary words is set as code.
fn prose(text: &str) -> String {
    let text = visible(&text.replace('\n', " "), PROSE_BYTES);
    let words = text.split(' ').filter(|word| !word.is_empty()).enumerate().map(|(index, word)| {
        let stem = word.trim_end_matches(['.', ',', ';', ':']);
        // A number that opens a line would start a list.
        if is_ordinary(stem) && (index > 0 || stem.starts_with(char::is_alphabetic)) {
            word.to_owned()
        } else if stem.is_empty() {
            span(word)
        } else {
            span(stem) + &word[stem.len()..]
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

fn is_ordinary(word: &str) -> bool {
    let could_be_a_commit = word.len() >= 7 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_number = word.bytes().all(|byte| byte.is_ascii_digit());
    let is_word = word.starts_with(|first: char| first.is_ascii_alphabetic())
        && word.bytes().all(|byte| byte.is_ascii_alphabetic() || b"'-".contains(&byte));
    !word.is_empty() && (is_number || is_word) && !could_be_a_commit
}

fn code(text: &str) -> String {
    span(&visible(text, NAME_BYTES))
}

fn span(line: &str) -> String {
    let (line, ticks) = fence_for(line, 1);
    let pad = if line.is_empty() || line.contains('`') { " " } else { "" };
    format!("{ticks}{pad}{line}{pad}{ticks}")
}

fn fenced(text: &str, indent: &str) -> String {
    let mut lines: Vec<String> = text.lines().take(MESSAGE_LINES).map(|line| visible(line, PROSE_BYTES)).collect();
    lines.extend(text.lines().nth(MESSAGE_LINES).map(|_| "…".to_owned()));
    let (body, ticks) = fence_for(&shorten(&lines.join("\n"), PROSE_BYTES), 3);
    let body: String = body.lines().map(|line| format!("{indent}{line}\n")).collect();
    format!("{indent}{ticks}text\n{body}{indent}{ticks}\n")
}

/// The text, and more backticks than any run in it. Parsers give up on very long fences, so long runs are replaced.
fn fence_for(text: &str, at_least: usize) -> (String, String) {
    match text.split(|character| character != '`').map(str::len).max().unwrap_or(0) {
        longest @ ..16 => (text.to_owned(), "`".repeat(at_least.max(longest + 1))),
        _ => (text.replace('`', "'"), "`".repeat(at_least)),
    }
}
