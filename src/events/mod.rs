//! The record of one run: a bounded log of events, and the findings folded from them. Secrets never enter it.

mod attributor;
mod event;
mod ledger;
mod log;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use policy::finding::{Finding, Level, Rule};

use crate::secrets::Redactor;
pub use attributor::{Activity, Attributor};
pub use event::{Decision, Event, Source, TEST_EVENTS, TestState};
use ledger::Ledger;
use log::Log;

pub const MOST_REACHED_LISTED: usize = 2000;

/// How often each test, where it is known, got through to each target.
pub type Reached = BTreeMap<(Option<String>, String), u64>;

/// Likewise for each request, as `METHOD URL`, and who answered it.
pub type Requested = BTreeMap<(Option<String>, String, Source), u64>;

pub struct Recorder {
    redactor: Arc<Redactor>,
    log: Mutex<Log>,
    ledger: Mutex<Ledger>,
    reached: Mutex<Reached>,
    requested: Mutex<Requested>,
}

pub struct Record {
    pub findings: Vec<Finding>,
    /// The occurrences that a flood left no room to list.
    pub omitted: Vec<(Rule, Level, u64)>,
    pub reached: Reached,
    pub requested: Requested,
    pub events_dropped: u64,
    /// Whether all of the log reached the disk.
    pub written: io::Result<()>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn count<K: Ord>(rows: &mut BTreeMap<K, u64>, key: K) {
    if rows.len() < MOST_REACHED_LISTED || rows.contains_key(&key) {
        *rows.entry(key).or_default() += 1;
    }
}

impl Recorder {
    pub fn new(events: File, redactor: Arc<Redactor>) -> Self {
        let (ledger, reached, requested) = Default::default();
        Self { redactor, log: Mutex::new(Log::new(events)), ledger, reached, requested }
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redactor.text(text)
    }

    /// The caller redacts whatever text in the event came from the tests.
    pub fn event(&self, event: &Event<'_>) {
        locked(&self.log).write(event);
    }

    pub fn finding(&self, finding: Finding) {
        locked(&self.ledger).add(finding);
    }

    pub fn has_finding(&self, rule: Rule) -> bool {
        locked(&self.ledger).has(rule)
    }

    pub fn reached(&self, test: Option<&str>, target: &str) {
        count(&mut locked(&self.reached), (test.map(String::from), target.into()));
    }

    pub fn requested(&self, test: Option<&str>, request: &str, source: Source) {
        count(&mut locked(&self.requested), (test.map(String::from), request.into(), source));
    }

    /// Called now and then, so that even a killed run leaves most of its log.
    pub fn flush(&self) {
        locked(&self.log).flush();
    }

    pub fn close(&self) -> Record {
        let (findings, omitted) = std::mem::take(&mut *locked(&self.ledger)).into_parts();
        let (events_dropped, written) = locked(&self.log).close();
        let (reached, requested) =
            (std::mem::take(&mut *locked(&self.reached)), std::mem::take(&mut *locked(&self.requested)));
        Record { findings, omitted, reached, requested, events_dropped, written }
    }
}
