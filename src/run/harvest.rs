//! Goes through what the tests changed in the workspace: keeps declared outputs, and finds reports and edits.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Stat};

use super::advice;
use super::decoys;
use super::places::Places;
use super::prepare::Prepared;
use super::record::Originals;
use crate::audit::{Audit, Event};
use crate::finding::{Finding, Level, Rule};
use crate::policy::Policy;
use crate::report::{Note, ReportFile};
use crate::sandbox::{Cause, Change, Changes, Failure, Inside, Step, keep};
use crate::secrets::Decoys;
use crate::sys::Beneath;

const MOST_KEPT_LISTED: usize = 1000;
const MOST_REPORTS: usize = 10_000;
const LONGEST_REPORT_PATH: usize = 512;
const MOST_NOTES: usize = 10;
/// Changed files are looked up in git's index in batches of this many.
const BATCH: usize = 20_000;

pub struct Harvest {
    /// The workspace as the tests left it.
    pub tree: Beneath,
    pub reports: Vec<ReportFile>,
    pub kept: Vec<String>,
    pub originals: Originals,
    pub notes: Vec<Note>,
    /// Outputs that look wanted and were thrown away.
    pub discarded: BTreeSet<PathBuf>,
    pub hit_disk_cap: bool,
    pub trouble: Option<Failure>,
}

pub fn harvest(
    inside: &Inside,
    places: &Places,
    policy: &Policy,
    prepared: &Prepared,
    audit: &Audit,
) -> Result<Harvest, Failure> {
    let changes = Changes::new(inside, &places.workspace, &prepared.masked).step("read the workspace's changes")?;
    let tree = inside.workspace.folder(Path::new("")).step("read the workspace's changes")?;
    let result = Harvest {
        tree,
        reports: Vec::new(),
        kept: Vec::new(),
        originals: Originals::default(),
        notes: Vec::new(),
        discarded: BTreeSet::new(),
        hit_disk_cap: false,
        trouble: None,
    };
    let own_program = std::env::current_exe().unwrap_or_default();
    let mut harvester = Harvester {
        changes: &changes,
        places,
        policy,
        audit,
        own_program,
        database_files: &prepared.database_files,
        decoys: prepared.decoys.as_ref(),
        room: prepared.budget.disk,
        edited: BTreeMap::new(),
        result,
    };
    changes.walk(&mut |path, change| harvester.visit(path, change));
    harvester.report_edits();
    harvester.note_missing_reports();
    harvester.result.reports.sort_by(|one, other| one.path.cmp(&other.path));
    harvester.result.kept.sort();
    Ok(harvester.result)
}

struct Harvester<'a> {
    changes: &'a Changes<'a>,
    places: &'a Places,
    policy: &'a Policy,
    audit: &'a Audit,
    own_program: PathBuf,
    database_files: &'a [PathBuf],
    decoys: Option<&'a Arc<Decoys>>,
    room: u64,
    /// Existing paths that changed and are not kept, relative to the repository's root.
    edited: BTreeMap<PathBuf, (PathBuf, Change)>,
    result: Harvest,
}

impl Harvester<'_> {
    fn visit(&mut self, path: &Path, change: Change) {
        if change == Change::File {
            self.consider_as_report(path);
        }
        let write = &self.policy.files.write;
        let is_wanted = write.covers(path) || (change == Change::Unreadable && write.covers(&path.join("any")));
        // A later step runs this program with the token.
        let may_keep = || !keep::is_never_kept(path) && self.places.workspace.join(path) != self.own_program;
        if is_wanted && self.database_files.iter().any(|file| self.places.workspace.join(path).starts_with(file)) {
            return self.note(format!("{} was not kept: it is part of a shared database.", path.display()));
        }
        if is_wanted && may_keep() {
            return self.keep(path, change);
        }
        if change == Change::File && self.result.discarded.len() < MOST_NOTES {
            self.result.discarded.extend(advice::wanted_output(path).map(PathBuf::from));
        }
        let was_there = |real: Stat| change != Change::Folder || !FileType::from_raw_mode(real.st_mode).is_dir();
        if self.changes.real.stat(path).is_ok_and(was_there)
            && let Some(in_repository) = self.places.in_repository(path)
        {
            self.edited.insert(in_repository, (path.into(), change));
            if self.edited.len() == BATCH {
                self.report_edits();
            }
        }
    }

    fn consider_as_report(&mut self, path: &Path) {
        let named = self.policy.junit.covers(path);
        let is_xml = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("xml"));
        if named || (self.policy.junit.is_empty() && is_xml) {
            if self.result.reports.len() < MOST_REPORTS && path.as_os_str().len() <= LONGEST_REPORT_PATH {
                self.changes.make_readable(path);
                self.result.reports.push(ReportFile { path: path.into(), named });
            } else {
                let subject = path.to_string_lossy();
                self.audit.finding(Finding::new(
                    Rule::ReportUnreadable,
                    &*subject,
                    format!("{subject} was not read: its path is too long, or there are over {MOST_REPORTS} reports"),
                ));
            }
        }
    }

    fn keep(&mut self, path: &Path, change: Change) {
        let kept = match change {
            Change::Removed => return,
            Change::Folder => self.changes.real.make_folder(path, 0o777).map(drop),
            Change::File => {
                self.result.originals.remember(&self.changes.real, path);
                keep::file(self.changes, path, &mut self.room)
            }
            Change::Special => Err(io::Error::other("only regular files and folders are")),
            Change::Unreadable => Err(io::Error::other("it is too deep or cannot be listed")),
        };
        let shown = path.to_string_lossy();
        match kept {
            Ok(()) if change == Change::File => {
                self.audit.event(&Event::File { path: &self.audit.redact(&shown), action: "kept" });
                if let Some(Err(error)) =
                    self.decoys.map(|it| decoys::search_kept(it, &self.result.tree, path, self.audit))
                {
                    self.note(format!("{shown} was kept, but could not be searched for decoys: {error}."));
                }
                if self.result.kept.len() < MOST_KEPT_LISTED {
                    self.result.kept.push(shown.into_owned());
                }
            }
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                self.result.trouble = Some(Failure::new(Cause::Other, format!("cannot keep {shown}: {error}")));
            }
            Err(error) => {
                self.result.hit_disk_cap |= error.kind() == io::ErrorKind::QuotaExceeded;
                let is_link = error.raw_os_error() == Some(libc::ELOOP);
                let why = if is_link { "its path in the checkout holds a link".into() } else { error.to_string() };
                self.note(format!("{shown} was not kept: {why}."));
            }
        }
    }

    fn note(&mut self, text: String) {
        let text = match self.result.notes.len() {
            ..MOST_NOTES => text,
            MOST_NOTES => "There are more like these.".into(),
            _ => return,
        };
        self.result.notes.push(Note { level: Level::Warning, text });
    }

    fn note_missing_reports(&mut self) {
        if self.result.reports.is_empty() {
            for pattern in self.policy.junit.patterns() {
                let message = format!("The run wrote no report that matches {}", pattern.value);
                let fix = "Check the path: it is relative to the workspace, and the file must be written by the run.";
                self.audit.finding(Finding::new(Rule::ReportUnreadable, &pattern.value, message).with_fix(fix));
            }
        }
    }

    fn report_edits(&mut self) {
        let edited = std::mem::take(&mut self.edited);
        let Some(repository) = self.places.repository.as_ref().filter(|_| !edited.is_empty()) else { return };
        repository.tracked(|tracked| {
            let verb = match tracked.ancestors().find_map(|path| edited.get(path)) {
                Some((_, Change::Removed)) => Some("deleted"),
                Some((path, Change::File)) if !keep::differs(self.changes, path) => None,
                Some((path, Change::Special)) if self.changes.is_same_link(path) => None,
                Some((_, Change::Unreadable)) | None => None,
                Some(_) => Some("changed"),
            };
            if let Some(verb) = verb {
                let path = tracked.to_string_lossy();
                self.audit.event(&Event::File { path: &self.audit.redact(&path), action: verb });
                let message = format!("A test {verb} the tracked file {path}; the change was thrown away");
                let fix =
                    format!("Write to a temporary folder instead, or add {path} to files.write to keep the change.");
                let finding = Finding::new(Rule::WorkspaceModified, &*path, message).with_fix(fix);
                self.audit.finding(Finding { file: Some(path.into_owned()), ..finding });
            }
            ControlFlow::Continue(())
        });
    }
}
