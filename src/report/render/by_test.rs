//! The summary's table: what each test reached, what was refused, and the fix.

use std::collections::{BTreeSet, HashMap};

use policy::finding::{Finding, Level, Rule};

use super::escape::{code, prose};
use super::{place, some_of};
use crate::report::Reached;
use crate::report::text::counted;

const HEAD: &str = "\n| Test | Reached | Refused or flagged | Fix |\n|---|---|---|---|\n";
const MOST_ROWS: usize = 30;
/// Rows with nothing to fix must not bury the others.
const MOST_CLEAN_ROWS: usize = 5;
const MOST_IN_A_CELL: usize = 4;

#[derive(Default)]
pub struct Table {
    pub text: String,
    /// The positions, among the ranked findings, of those that the table shows.
    pub shown: BTreeSet<usize>,
}

#[derive(Default)]
struct Row<'a> {
    test: Option<&'a str>,
    reached: Vec<&'a Reached>,
    findings: Vec<(usize, &'a Finding)>,
}

pub fn table(ranked: &[&Finding], reached: &[Reached], max_bytes: usize) -> Table {
    let rows = rows(ranked, reached);
    let (mut table, mut listed, mut clean) = (Table { text: HEAD.into(), ..Table::default() }, 0, 0);
    for row in rows.iter().take(MOST_ROWS) {
        let line = row.line();
        clean += usize::from(row.findings.is_empty());
        if clean > MOST_CLEAN_ROWS || table.text.len() + line.len() > max_bytes {
            break;
        }
        table.text += &line;
        table.shown.extend(row.findings.iter().take(MOST_IN_A_CELL).map(|(position, _)| position));
        listed += 1;
    }
    let rest = &rows[listed..];
    let targets: BTreeSet<&str> = rest.iter().flat_map(|row| &row.reached).map(|it| it.target.as_str()).collect();
    if !targets.is_empty() {
        let targets = some_of(&Vec::from_iter(targets), MOST_IN_A_CELL, code);
        let more = format!("\n{} reached {targets}.\n", counted(rest.len() as u64, "more test"));
        table.text.extend((table.text.len() + more.len() <= max_bytes).then_some(more));
    }
    if listed == 0 { Table::default() } else { table }
}

/// In the order of each test's gravest finding.
fn rows<'a>(ranked: &[&'a Finding], reached: &'a [Reached]) -> Vec<Row<'a>> {
    let (mut rows, mut positions) = (Vec::<Row>::new(), HashMap::new());
    let mut position = |rows: &mut Vec<Row<'a>>, test: &'a Option<String>| {
        *positions.entry(test).or_insert_with(|| {
            rows.push(Row { test: test.as_deref(), ..Row::default() });
            rows.len() - 1
        })
    };
    for (rank, finding) in ranked.iter().copied().enumerate().filter(|(_, finding)| is_an_attempt(finding)) {
        let row = position(&mut rows, &finding.test);
        rows[row].findings.push((rank, finding));
    }
    for reached in reached {
        let row = position(&mut rows, &reached.test);
        rows[row].reached.push(reached);
    }
    rows
}

/// Whether a test or a process went for something that is out of bounds.
fn is_an_attempt(finding: &Finding) -> bool {
    let is_network = matches!(finding.rule, Rule::EgressDenied | Rule::DnsDenied | Rule::UncontainedService);
    let has_culprit = finding.test.is_some() || finding.process.is_some();
    finding.level > Level::Notice && finding.rule != Rule::TestFailed && (is_network || has_culprit)
}

impl Row<'_> {
    fn line(&self) -> String {
        let parts = self.test.and_then(|test| test.split_once("::")).filter(|(file, _)| file.contains('.'));
        let test = match (parts, self.test) {
            (Some((file, name)), _) => format!("**{}**<br><sub>{}</sub>", code(name), code(file)),
            (None, Some(test)) => format!("**{}**", code(test)),
            (None, None) => "_No known test_".to_owned(),
        };
        let reached = cell(&self.reached, |reached| code(&reached.target) + &times(reached.count));
        let refused = cell(&self.findings, |(_, finding)| refusal(finding, parts.map(|(file, _)| file)));
        let mut fixes: Vec<String> =
            self.findings.iter().take(MOST_IN_A_CELL).filter_map(|(_, finding)| finding.fix.text()).collect();
        fixes.dedup();
        // A bar ends a cell even inside a code span, and parsers disagree on how it is escaped.
        let cells = [test, reached, refused, cell(&fixes, |fix| prose(fix))].map(|cell| cell.replace('|', "¦"));
        format!("| {} |\n", cells.join(" | "))
    }
}

fn cell<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    let more = (items.len() > MOST_IN_A_CELL).then(|| format!("and {} more", items.len() - MOST_IN_A_CELL));
    items.iter().take(MOST_IN_A_CELL).map(show).chain(more).collect::<Vec<_>>().join("<br>")
}

fn refusal(finding: &Finding, test_file: Option<&str>) -> String {
    let icon = if finding.level == Level::Error { "⛔" } else { "⚠️" };
    let mut detail = finding.rule.to_string();
    match finding.line.filter(|_| finding.file.as_deref() == test_file) {
        Some(line) => detail += &format!(" at line {line}"),
        None => detail.extend(place(finding).map(|place| format!(" at {}", code(&place)))),
    }
    detail.extend(finding.process.iter().map(|process| format!(" by {}", code(process))));
    format!("{icon}\u{a0}{}{}<br><sub>{detail}</sub>", code(&finding.subject), times(finding.count))
}

pub fn times(count: u64) -> String {
    if count > 1 { format!("\u{a0}×{count}") } else { String::new() }
}
