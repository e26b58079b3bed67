//! Test counts and failures, from report files and from the command's output.

mod cases;
mod excerpt;
mod input;
mod junit;
mod listing;
mod locate;
mod message;
mod output;

use std::collections::BTreeSet;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use policy::finding::Finding;

use super::{Counts, Omitted, Sources};
pub use cases::Ran;
use excerpt::Excerpt;
pub use excerpt::without_colours;
use input::Input;
use listing::Listing;
pub use locate::definitions::{Definition, Definitions};
pub use output::OutputReader;

const MAX_LISTED: usize = 2000;
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_TOTAL_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub struct ReportFile {
    /// Relative to the workspace.
    pub path: PathBuf,
    /// Whether it matched `--junit`. Any other file is ignored unless it begins as JUnit.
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
    pub summaries: output::Summaries,
}

/// A failed test as its runner described it. Nothing here is redacted yet.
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
    outputs: Vec<OutputReader>,
    redact: &dyn Fn(&str) -> String,
    on_test: &mut dyn FnMut(Ran),
) -> Results {
    let mut listing = Listing::new(sources, redact, on_test);
    let mut bytes_left = MAX_TOTAL_BYTES;
    let named: BTreeSet<&Path> = reports.iter().filter(|file| file.named).map(|file| file.path.as_path()).collect();
    for path in reports.iter().map(|file| file.path.as_path()).collect::<BTreeSet<_>>() {
        let named = named.contains(path);
        let reading = match read_file(sources, path, named, &mut bytes_left, &mut listing) {
            Ok(Reading::NoReport) if named => {
                Reading::Broken("it is neither JUnit XML, `go test -json` nor `cargo test` output".to_owned())
            }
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
    let summaries = output::summaries(&outputs);
    let printed = output::finish(outputs);
    if listing.counts().is_none_or(|counts| counts.failed == 0 && !printed.failures.is_empty()) {
        let reading = listing.add_printed(printed, Path::new(""));
        listing.record("the command's output", reading);
    } else {
        listing.name_all(&printed.cases, Path::new(""));
    }
    Results { summaries, ..listing.finish() }
}

fn read_file(
    sources: &Sources,
    path: &Path,
    named: bool,
    bytes_left: &mut u64,
    listing: &mut Listing,
) -> io::Result<Reading> {
    let open = || Input::new(io::Read::take(sources.tree().file(path)?, MAX_FILE_BYTES));
    let size = sources.tree().file(path)?.metadata()?.len();
    if !named && !junit::begins(open()?) {
        return Ok(Reading::NoReport);
    }
    if size > MAX_FILE_BYTES {
        return Ok(Reading::Broken(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let Some(left) = bytes_left.checked_sub(size) else {
        return Ok(Reading::Broken(format!("the reports together are larger than {} GiB", MAX_TOTAL_BYTES >> 30)));
    };
    *bytes_left = left;

    let folder = path.parent().unwrap_or(path);
    let mut input = open()?;
    let start = input.ahead(1024)?.trim_ascii_start();
    if start.is_empty() && size < 1024 {
        return Ok(Reading::Broken("it is empty".to_owned()));
    }
    if named && !start.starts_with(b"<") {
        match listing.add_printed(read_as_output(input)?, folder) {
            // A banner, such as npm's, may stand before the XML.
            Reading::NoReport => {}
            reading => return Ok(reading),
        }
    }
    Ok(junit::read(open()?, &mut |item| match item {
        junit::Item::Failed(failure) => listing.add(failure, folder),
        junit::Item::Other(case) => listing.name(case, folder),
    }))
}

fn read_as_output(mut input: impl BufRead) -> io::Result<output::Printed> {
    let mut reader = OutputReader::default();
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            return Ok(output::finish(vec![reader]));
        }
        reader.feed(chunk);
        let length = chunk.len();
        input.consume(length);
    }
}

fn add_counts(sum: &mut Counts, more: Counts) {
    *sum = sum.plus(more);
}
