//! The few lines of a failure that say what went wrong. The text is redacted before it gets here.

use super::locate::frames::is_go_log;
use crate::report::text::shorten;

const MAX_LINES: usize = 12;
const MAX_BYTES: usize = 800;
/// Summaries that say less than the trace does.
const EMPTY_SUMMARIES: [&str; 6] = ["", "Failed", "failed", "test failure", "test failed", "collection failure"];

pub fn concise(summary: &str, trace: &str, is_go: bool) -> String {
    let summary = summary.trim();
    let lines: Vec<&str> = trace.lines().map(str::trim_end).collect();
    let chosen = if is_go { go(&lines) } else { rust_panic(&lines).or_else(|| node_error(&lines)).unwrap_or_default() };
    let chosen = match chosen {
        chosen if !chosen.is_empty() => chosen,
        _ if !EMPTY_SUMMARIES.contains(&summary) => pytest_errors(summary.lines()).unwrap_or(summary.lines().collect()),
        _ => pytest_errors(trace.lines()).unwrap_or_else(|| before_stack(&lines)),
    };
    let mut chosen = chosen.into_iter().filter(|line| !line.trim().is_empty());
    let mut text = chosen.by_ref().take(MAX_LINES).collect::<Vec<_>>().join("\n");
    text.extend(chosen.next().map(|_| "\n…"));
    match (text.trim(), summary) {
        ("", "") => "The test failed, and its report gives no message.".to_owned(),
        ("", text) | (text, _) => shorten(text, MAX_BYTES).into_owned(),
    }
}

fn before_stack<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let is_frame = |line: &str| {
        line.starts_with([' ', '\t']) && ["at ", "❯ "].iter().any(|mark| line.trim_start().starts_with(mark))
    };
    lines.iter().copied().take_while(|line| !is_frame(line)).collect()
}

fn pytest_errors<'a>(lines: impl Iterator<Item = &'a str>) -> Option<Vec<&'a str>> {
    Some(lines.filter_map(|line| line.strip_prefix("E  ")).map(str::trim).collect::<Vec<_>>())
        .filter(|errors| !errors.is_empty())
}

/// node:test drops the line breaks from its summary; the trace has them.
fn node_error<'a>(lines: &[&'a str]) -> Option<Vec<&'a str>> {
    lines.iter().find(|line| line.contains("[ERR_TEST_FAILURE]"))?;
    let start = lines.iter().position(|line| line.starts_with("  cause: ") && !line.starts_with("  cause: '"))?;
    let mut chosen: Vec<&str> =
        before_stack(&lines[start..]).into_iter().map(|line| line.strip_prefix("  ").unwrap_or(line)).collect();
    let first = chosen.first_mut()?;
    *first = first.trim_start_matches("cause: ");
    Some(chosen)
}

fn rust_panic<'a>(lines: &[&'a str]) -> Option<Vec<&'a str>> {
    let start = lines.iter().rposition(|line| line.starts_with("thread '") && line.contains(" panicked at "))?;
    let first = &lines[start][lines[start].find("panicked at ")?..];
    let rest = lines[start + 1..].iter().copied().take_while(|line| *line != "stack backtrace:");
    Some([first].into_iter().chain(rest.filter(|line| !line.starts_with("note: run with"))).collect())
}

/// The panic, or else the last thing logged: Go's output does not tell `t.Log` from `t.Error`.
fn go<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    if let Some(start) = lines.iter().position(|line| line.starts_with("panic: ")) {
        return lines[start..].iter().copied().take_while(|line| !line.is_empty()).collect();
    }
    let is_framing = |line: &&str| ["=== ", "--- ", "FAIL", "# "].iter().any(|mark| line.starts_with(mark));
    let last = lines.iter().rposition(|line| is_go_log(line)).unwrap_or(0);
    let said =
        |lines: &[&'a str]| lines.iter().map(|line| line.trim()).filter(|line| !is_framing(line)).collect::<Vec<_>>();
    let (earlier, mut chosen) = (said(&lines[..last]), said(&lines[last..]));
    if earlier.iter().any(|line| !line.is_empty()) {
        chosen.push("Before that:");
        chosen.extend(&earlier[earlier.len().saturating_sub(MAX_LINES / 2)..]);
    }
    chosen
}
