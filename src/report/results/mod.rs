//! Test counts and failures, from report files and from the command's output.

mod cases;
mod dotnet;
mod excerpt;
mod files;
mod input;
mod json;
mod junit;
mod listing;
mod locate;
mod message;
mod output;
mod tally;
mod xml;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use policy::finding::Finding;

use super::{Counts, Omitted, Sources};
pub use cases::Ran;
use excerpt::Excerpt;
pub use excerpt::without_colours;
use files::Files;
pub use junit::Identities;
use listing::Listing;
pub use locate::definitions::{Definition, Definitions};
pub use output::OutputReader;

const MAX_LISTED: usize = 2000;
const UNKNOWN_FORMAT: &str = "it is neither JUnit, TRX, NUnit or xUnit.net XML, the JSON of mocha, RSpec or Dart, nor \
    `go test -json` or `cargo test` output";

#[derive(Clone, Debug)]
pub struct ReportFile {
    /// Relative to the workspace.
    pub path: PathBuf,
    /// Whether it matched `--junit`. Any other file is ignored unless it begins as a report.
    pub named: bool,
}

#[derive(Debug, Default)]
pub struct Results {
    pub counts: Option<Counts>,
    pub flaky: BTreeSet<String>,
    pub findings: Vec<Finding>,
    pub omitted: Vec<Omitted>,
    /// Tests that were counted, but that there was no room to name to `on_test`.
    pub unnamed: u64,
    pub go_skips: Vec<cases::GoSkip>,
    pub go_logs: Vec<output::GoLog>,
    pub summaries: output::Summaries,
}

/// A test, usually a failed one, as its runner described it. Nothing here is redacted yet.
#[derive(Debug, Default)]
struct Failure {
    /// A class, a module or a Go package.
    class: String,
    name: String,
    suite: String,
    file: String,
    /// Where the test is declared, in the runner's own numbering.
    line: Option<u32>,
    summary: String,
    trace: Excerpt,
}

/// What one file or stream held. Only a whole report has counts.
#[derive(Debug)]
enum Reading {
    Whole(Counts),
    Broken(String),
    NoReport,
}

pub fn collect(
    sources: &Sources,
    reports: &[ReportFile],
    identities: &Identities,
    mut outputs: Vec<OutputReader>,
    redact: &dyn Fn(&str) -> String,
    on_test: &mut dyn FnMut(Ran),
) -> Results {
    let mut listing = Listing::new(sources, redact, on_test);
    let mut files = Files::new(sources, identities);
    let named: BTreeSet<&Path> = reports.iter().filter(|file| file.named).map(|file| file.path.as_path()).collect();
    for path in reports.iter().map(|file| file.path.as_path()).collect::<BTreeSet<_>>() {
        let named = named.contains(path);
        let reading = match files.read(path, named, &mut listing) {
            Ok(Reading::NoReport) if named => Reading::Broken(UNKNOWN_FORMAT.to_owned()),
            Ok(reading) => reading,
            Err(error) if named => Reading::Broken(error.to_string()),
            Err(error) => {
                tracing::debug!("cannot tell whether {} is a report: {error}", path.display());
                Reading::NoReport
            }
        };
        let shown = path.to_string_lossy();
        listing.record(&sources.in_repository(&shown).unwrap_or_else(|| shown.into_owned()), reading);
    }

    // Files win, so that nothing counts twice. Output that fails where every file passes is of other tests.
    let (summaries, go_logs) = (output::summaries(&outputs), output::go_logs(&mut outputs, redact));
    let printed = output::finish(outputs);
    if listing.counts().is_none_or(|counts| counts.failed == 0 && !printed.failures.is_empty()) {
        let reading = listing.add_printed(printed, Path::new(""));
        listing.record("the command's output", reading);
    } else {
        listing.name_all(&printed.cases, Path::new(""));
    }
    Results { summaries, go_logs, ..listing.finish() }
}

fn add_counts(sum: &mut Counts, more: Counts) {
    *sum = sum.plus(more);
}
