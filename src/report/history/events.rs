//! The tests that a folder's `events.jsonl` names.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use sys::Beneath;

use super::{EVENTS, Query, Test};
use crate::events::{TEST_EVENTS, TestState};

/// No run writes as much.
const LARGEST_FILE: u64 = 256 << 20;
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Default)]
pub struct Found {
    pub tests: Vec<Test>,
    pub first_time: String,
    /// Why tests may be missing.
    pub gaps: Vec<String>,
}

#[derive(Deserialize)]
struct Line {
    time: String,
    #[serde(flatten)]
    event: Event,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum Event {
    Test {
        test: String,
        file: Option<String>,
        outcome: TestState,
        #[serde(default)]
        flaky: bool,
    },
    Dropped {
        of: String,
    },
    #[serde(other)]
    Other,
}

pub fn search(folder: &Path, query: &Query) -> Found {
    let (mut found, mut tests, mut has_dropped) = (Found::default(), BTreeMap::new(), false);
    let read = each_line(folder, |Line { time, event }| {
        if found.first_time.is_empty() {
            found.first_time = time;
        }
        match event {
            Event::Test { test, file, outcome, flaky } if query.wants_test(&test, file.as_deref()) => {
                let gravest = tests.entry((test, file)).or_insert((outcome, flaky));
                // A flaky pass replaces the failure before it.
                *gravest = if flaky { (outcome, flaky) } else { (outcome, flaky).max(*gravest) };
            }
            Event::Dropped { of } => has_dropped |= of == TEST_EVENTS,
            _ => {}
        }
    });
    found.gaps.extend(gap(read));
    found.gaps.extend(has_dropped.then(|| format!("the run had more tests than {EVENTS} has room to name")));
    found.tests =
        tests.into_iter().map(|((test, file), (outcome, flaky))| Test { test, file, outcome, flaky }).collect();
    found
}

/// What [`each_line`] missed.
pub fn gap(read: io::Result<u64>) -> Option<String> {
    match read {
        Ok(0) => None,
        Ok(damaged) => Some(format!("{damaged} of the lines in {EVENTS} cannot be read")),
        Err(error) => Some(format!("{EVENTS} cannot be read: {error}")),
    }
}

/// Returns the number of damaged lines.
pub fn each_line<T: DeserializeOwned>(folder: &Path, mut take: impl FnMut(T)) -> io::Result<u64> {
    let file = Beneath::open(folder)?.file(Path::new(EVENTS))?;
    if file.metadata()?.len() > LARGEST_FILE {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let (mut lines, mut line, mut damaged) = (BufReader::new(file), Vec::new(), 0);
    while lines.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(&line);
        match serde_json::from_str(text.trim_ascii()) {
            Ok(event) if !is_malformed => take(event),
            _ => damaged += u64::from(!text.trim_ascii().is_empty()),
        }
        line.clear();
    }
    Ok(damaged)
}
