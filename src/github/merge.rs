//! Several result folders as one report. Whatever is missing makes the verdict `error`.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use policy::finding::{Finding, Level};

use crate::report::{self, Control, Counts, Note, ReadError, Report, SCHEMA, Usage, Verdict};
use crate::trace::IfPresent;

/// The result folders that these name or hold. One that is named twice must not stand in for a missing shard.
pub fn folders(named: &[PathBuf]) -> Vec<PathBuf> {
    let mut seen = HashSet::new();
    let is_first = |folder: &PathBuf| seen.insert(folder.canonicalize().unwrap_or_else(|_| folder.clone()));
    named.iter().flat_map(|folder| shards_in(folder)).filter(is_first).collect()
}

/// A report for each folder, in their order, and then one for any that are missing.
pub fn read_all(folders: &[PathBuf], shards: Option<usize>) -> Vec<Report> {
    let mut reports: Vec<_> = folders.iter().map(|folder| read(folder)).collect();
    if let Some(expected) = shards.filter(|&expected| expected != folders.len()) {
        reports.push(failure(format!("Expected {expected} shards, but got {}.", folders.len())));
    }
    reports
}

pub fn merge(reports: Vec<Report>) -> Report {
    let (command, commit) = (agreed(&reports, |it| &it.command), agreed(&reports, |it| &it.commit));
    let policy = agreed(&reports, |it| &it.policy);
    let mut merged = reports.into_iter().reduce(combine).unwrap_or_else(|| failure("There is no result.".into()));
    merged.findings.sort_by_key(Finding::rank);
    for (differ, text) in [(commit.is_err(), "at different commits"), (policy.is_err(), "under different policies")] {
        merged.notes.extend(differ.then(|| Note { level: Level::Notice, text: format!("The shards ran {text}.") }));
    }
    (merged.command, merged.commit, merged.policy) =
        (command.unwrap_or(None), commit.unwrap_or(None), policy.unwrap_or(None));
    let ran: HashSet<&str> = merged.test_files.iter().map(|file| file.path.as_str()).collect();
    merged.not_known_to_have_run.retain(|path| !ran.contains(path.as_str()));
    merged
}

/// The value that all reports that have one share. An error if they differ.
fn agreed<T: Clone + PartialEq>(reports: &[Report], field: impl Fn(&Report) -> &Option<T>) -> Result<Option<T>, ()> {
    let mut values = reports.iter().filter_map(|report| field(report).as_ref());
    let first = values.next();
    if values.all(|value| Some(value) == first) { Ok(first.cloned()) } else { Err(()) }
}

pub fn failure(cause: String) -> Report {
    Report { schema: SCHEMA, verdict: Verdict::Error, exit_code: 125, error: Some(cause), ..Report::default() }
}

/// The folder's subfolders if it holds nothing else, as after a download of several artifacts; otherwise itself.
pub fn shards_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .if_present(format_args!("list {}", folder.display()))
        .unwrap_or_default();
    if entries.is_empty() || !entries.iter().all(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        return vec![folder.into()];
    }
    let mut shards: Vec<_> = entries.iter().map(|entry| entry.path()).collect();
    shards.sort();
    shards
}

fn read(folder: &Path) -> Report {
    let name = folder.display();
    report::read(folder).unwrap_or_else(|error| {
        failure(match error {
            _ if !folder.exists() => {
                format!("The result folder {name} is missing: the run was interrupted or never started.")
            }
            ReadError::Interrupted => format!("The run was interrupted: {name} holds no report.json."),
            ReadError::Unreadable(cause) => format!("The result in {name} is unreadable: {cause}"),
        })
    })
}

fn combine(mut all: Report, next: Report) -> Report {
    if next.verdict < all.verdict {
        (all.verdict, all.exit_code) = (next.verdict, next.exit_code);
    }
    if all.backend.is_empty() {
        (all.backend, all.route, all.started) = (next.backend, next.route, next.started);
    }
    all.error = either(all.error, next.error, |a, b| if a.contains(&b) { a } else { format!("{a}\n{b}") });
    all.tests = either(all.tests, next.tests, Counts::plus);
    all.flaky_tests = union(all.flaky_tests, next.flaky_tests);
    // Shards run side by side.
    all.usage = either(all.usage, next.usage, |a, b| Usage {
        wall_seconds: a.wall_seconds.max(b.wall_seconds),
        cpu_seconds: a.cpu_seconds + b.cpu_seconds,
        peak_memory_bytes: a.peak_memory_bytes.max(b.peak_memory_bytes),
    });
    for (name, state) in next.controls {
        let merged = all.controls.entry(name).or_insert(state);
        if state != Control::Enforced {
            *merged = state;
        }
    }
    all.findings = fold(all.findings.into_iter().chain(next.findings), Finding::identity, |first, again| {
        first.count = first.count.saturating_add(again.count)
    });
    all.omitted = fold(
        all.omitted.into_iter().chain(next.omitted),
        |omitted| (omitted.rule, omitted.level),
        |first, again| first.count = first.count.saturating_add(again.count),
    );
    all.notes = fold(all.notes.into_iter().chain(next.notes), |note| note.text.clone(), |_, _| ());
    all.removed_variables = union(all.removed_variables, next.removed_variables);
    all.hidden_files = union(all.hidden_files, next.hidden_files);
    all.kept_files = union(all.kept_files, next.kept_files);
    all.reached = fold(
        all.reached.into_iter().chain(next.reached),
        |reached| (reached.test.clone(), reached.target.clone()),
        |first, again| first.count = first.count.saturating_add(again.count),
    );
    all.requests = fold(
        all.requests.into_iter().chain(next.requests),
        |it| (it.test.clone(), it.request.clone(), it.source),
        |first, again| first.count = first.count.saturating_add(again.count),
    );
    all.test_files = union(all.test_files, next.test_files);
    all.not_known_to_have_run = union(all.not_known_to_have_run, next.not_known_to_have_run);
    all
}

fn either<T>(a: Option<T>, b: Option<T>, both: impl FnOnce(T, T) -> T) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(both(a, b)),
        (a, b) => a.or(b),
    }
}

fn union<T: Ord>(mut names: Vec<T>, more: Vec<T>) -> Vec<T> {
    names.extend(more);
    names.sort();
    names.dedup();
    names
}

/// Keeps the first item of each key, in order, and lets it absorb the later ones.
fn fold<T, K: std::hash::Hash + Eq>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
    absorb: impl Fn(&mut T, T),
) -> Vec<T> {
    let (mut folded, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        match places.entry(key(&item)) {
            Entry::Occupied(place) => absorb(&mut folded[*place.get()], item),
            Entry::Vacant(place) => {
                place.insert(folded.len());
                folded.push(item);
            }
        }
    }
    folded
}
