//! The summary for a check, a comment and `summary.md`.

use std::collections::BTreeSet;

use policy::finding::{Finding, Level, Rule};

use super::escape::{code, fenced, prose};
use super::{
    by_test, controls, culprit, doubt, headline, level_name, place, ranked, removed_variables, requests, some_of,
};
use crate::report::text::{counted, shorten};
use crate::report::{Control, Reached, Report, Verdict};

/// Kept free for the sentence that says what was cut.
const CUT_NOTICE_BYTES: usize = 140;
/// Kept free for the tags of the three folded sections.
const FOLD_BYTES: usize = 260;
const SHORT_HASH: usize = 12;
const NEW: &str = "New in this pull request";

/// At most `max_bytes` long. Only whole blocks are left out, so a cut never opens a code span.
pub fn markdown(report: &Report, max_bytes: usize) -> String {
    let title = format!("## {} {}\n", icon(report), headline(report));
    let mut room =
        Room { bytes: max_bytes.saturating_sub(title.len() + CUT_NOTICE_BYTES + FOLD_BYTES), refused: false };
    let alerts: String = alerts(report).filter_map(|block| room.take(block)).collect();

    // A flood of findings leaves the closing details up to a quarter of the room.
    let (remarks, details) = (remarks(report), details(report));
    let reserved = remarks.iter().chain(&details).map(String::len).sum::<usize>().min(room.bytes / 4);
    room.bytes -= reserved;
    let Findings { open, tabled, listed } = newest_first(report, &mut room);
    room.bytes += reserved;
    let remarks: String = remarks.into_iter().filter_map(|block| room.take(block)).collect();
    let details: String = details.into_iter().filter_map(|block| room.take(block)).collect();
    let requests: String = requests::blocks(&report.requests).filter_map(|block| room.take(block)).collect();

    let cut = match (report.findings.len() - listed) as u64 {
        0 if !room.refused => String::new(),
        0 => "\n_Cut to fit. `report.json` has the rest._\n".to_owned(),
        unlisted => {
            format!("\n_Cut to fit: {} not shown. `report.json` has the rest._\n", counted(unlisted, "finding"))
        }
    };
    let (tabled, details) = (folded("The table's findings in full", &tabled), folded("About this run", &details));
    let requests = folded("Each test's HTTP requests", &requests);
    shorten(&[title, alerts, open, cut, remarks, tabled, requests, details].concat(), max_bytes).into_owned()
}

fn folded(title: &str, body: &str) -> String {
    let body = body.trim_start_matches('\n');
    if body.is_empty() {
        String::new()
    } else {
        format!("\n<details><summary>{title}</summary>\n\n{body}\n</details>\n")
    }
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

/// None is above U+FFFF, which the Checks API may refuse.
fn icon(report: &Report) -> &'static str {
    match report.verdict {
        Verdict::Passed if doubt(report).is_some() => "⚠️",
        Verdict::Passed => "✅",
        Verdict::Violated => "⛔",
        Verdict::Failed | Verdict::Error => "❌",
        Verdict::Limited | Verdict::Cancelled => "⏹️",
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

#[derive(Default)]
struct Findings {
    open: String,
    /// Those that the table shows already.
    tabled: String,
    listed: usize,
}

/// What the pull request brings, and then the rest.
fn newest_first(report: &Report, room: &mut Room) -> Findings {
    let ranked = ranked(&report.findings);
    let (new, rest) = ranked.split_at(ranked.partition_point(|finding| finding.is_new()));
    if new.is_empty() || rest.is_empty() {
        return findings((!new.is_empty()).then_some(NEW), &ranked, &report.reached, room);
    }
    let tests: BTreeSet<&String> = new.iter().flat_map(|finding| &finding.test).collect();
    let is_of_new = |reached: &Reached| reached.test.as_ref().is_some_and(|test| tests.contains(test));
    let (reached_by_new, reached_by_rest): (Vec<_>, Vec<_>) = report.reached.iter().cloned().partition(is_of_new);
    // A flood of new notices must not hide an old violation.
    let reserved = room.bytes / 4;
    room.bytes -= reserved;
    let new = findings(Some(NEW), new, &reached_by_new, room);
    room.bytes += reserved;
    let rest = findings(Some("Other findings"), rest, &reached_by_rest, room);
    Findings { open: new.open + &rest.open, tabled: new.tabled + &rest.tabled, listed: new.listed + rest.listed }
}

/// The table, and the findings that fit, gravest first.
fn findings(title: Option<&str>, ranked: &[&Finding], reached: &[Reached], room: &mut Room) -> Findings {
    let marks = if title.is_some() { "####" } else { "###" };
    let title = title.and_then(|title| room.take(format!("\n### {title}\n"))).unwrap_or_default();
    let table = by_test::table(ranked, reached, room.bytes / 2);
    room.bytes -= table.text.len();
    let (mut findings, mut current) = (Findings { open: title + &table.text, ..Findings::default() }, "");
    for (position, finding) in ranked.iter().enumerate() {
        let is_tabled = table.shown.contains(&position);
        let section = match finding.level {
            _ if is_tabled => current,
            Level::Error if finding.is_violation() => "Violations",
            Level::Error if finding.rule == Rule::LimitHit => "Caps",
            Level::Error => "Failed tests",
            Level::Warning => "Warnings",
            Level::Notice => "Notices",
        };
        let heading = if section == current { String::new() } else { format!("\n{marks} {section}\n\n") };
        let Some(block) = room.take(heading + &item(finding)) else { break };
        *if is_tabled { &mut findings.tabled } else { &mut findings.open } += &block;
        findings.listed += 1;
        current = section;
    }
    findings
}

fn item(finding: &Finding) -> String {
    let mut text = format!("- **{}** {}", finding.rule, code(&finding.subject));
    if finding.count > 1 {
        text += &format!(" ({} times)", finding.count);
    }
    text.extend(culprit(finding).map(|test| format!(" in {}", code(test))));
    text.extend(place(finding).map(|place| format!(" at {}", code(&place))));
    text.extend(finding.process.iter().map(|process| format!(" by {}", code(process))));
    text.push('\n');
    if finding.rule == Rule::TestFailed || finding.message.contains('\n') {
        text += &fenced(&finding.message, "  ");
    } else if !finding.message.trim().is_empty() {
        text += &format!("  - {}\n", prose(&finding.message));
    }
    text.extend(finding.fix.text().iter().map(|fix| format!("  - **Fix:** {}\n", prose(fix))));
    text
}

fn remarks(report: &Report) -> Vec<String> {
    let omitted = report
        .omitted
        .iter()
        .map(|more| format!("\n**Not listed:** {} more of `{}` ({})\n", more.count, more.rule, level_name(more.level)));
    let notes = report.notes.iter().map(|note| {
        format!("\n**{}:** {}\n", if note.level == Level::Notice { "Note" } else { "Warning" }, prose(&note.text))
    });
    let flaky = (!report.flaky_tests.is_empty())
        .then(|| format!("\n**Flaky** (passed on a retry): {}\n", some_of(&report.flaky_tests, 20, code)));
    omitted.chain(flaky).chain(notes).collect()
}

fn details(report: &Report) -> Vec<String> {
    let short = |hash: &str| code(&hash.chars().take(SHORT_HASH).collect::<String>());
    let mut blocks = Vec::new();
    blocks.extend(report.commit.iter().map(|commit| format!("\n**Commit:** {}\n", short(commit))));
    blocks.extend(report.policy.iter().map(|policy| format!("\n**Policy's hash:** {}\n", short(&policy.sha256))));
    if !report.test_files.is_empty() {
        let generated = report.test_files.iter().filter(|file| file.generated).count();
        let generated = if generated > 0 { format!(", {generated} generated") } else { String::new() };
        blocks
            .push(format!("\n**Known to have run:** {}{generated}\n", counted(report.test_files.len() as u64, "file")));
    }
    if !report.not_known_to_have_run.is_empty() {
        let files = some_of(&report.not_known_to_have_run, 20, code);
        blocks.push(format!("\n**Generated, but not known to have run:** {files}\n"));
    }
    if !report.kept_files.is_empty() {
        blocks.push(format!("\n**Kept files:** {}\n", some_of(&report.kept_files, 50, code)));
    }
    if !report.hidden_files.is_empty() {
        blocks.push(format!("\n**Hidden or cleaned files:** {}\n", some_of(&report.hidden_files, 50, code)));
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
