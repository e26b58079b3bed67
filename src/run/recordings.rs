//! Loads the recordings before a run, and writes the new ones after it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use policy::finding::Level;
use policy::{Policy, Target};
use protocol::{Content, Cover, FileVersion, Plan};
use recordings::{Finder, Folder, PLACEHOLDER, Recordings, Saved};

use super::prepare::Prepared;
use super::supervise::Finished;
use crate::gateway::{Deck, HttpSetup};
use crate::report::{Note, Report, Verdict};
use crate::secrets::Redactor;

pub struct Loaded {
    folder: Folder,
    recordings: Recordings,
}

/// What is needed after the run.
pub struct Installed {
    folder: Folder,
    setup: Rc<HttpSetup>,
    /// Those that had recordings before.
    targets: BTreeSet<Target>,
    redactor: Arc<Redactor>,
    /// The files that are replayed without their secrets.
    cleaned: Vec<PathBuf>,
}

/// Tells the policy which targets they name.
pub fn load(policy: &mut Policy, workspace: &Path) -> Result<Option<Loaded>, String> {
    let http = &mut policy.network.http;
    let Some(given) = &http.recordings else { return Ok(None) };
    let folder = Folder::new(workspace, given).map_err(unreadable)?;
    let is_new =
        !http.record.is_empty() && !folder.check_for_writing().map_err(|why| format!("cannot record to {why}"))?;
    let recordings = if is_new { Ok(Recordings::default()) } else { Recordings::load(&folder, &|_, _, _| Ok(())) };
    let recordings = recordings.map_err(unreadable)?;
    tracing::debug!(
        "read {} files of recordings, for {} targets",
        recordings.files().len(),
        recordings.targets().len()
    );
    http.recorded = recordings.targets().clone();
    Ok(Some(Loaded { folder, recordings }))
}

fn unreadable(why: String) -> String {
    format!("cannot use the recordings: {why}")
}

fn finder(redactor: Arc<Redactor>) -> Box<Finder> {
    Box::new(move |text| redactor.places_in_data(text))
}

impl Loaded {
    /// Hands them to the gateway, now that the sandbox's view is known: they may hold only what the tests could read.
    pub fn install(self, prepared: &Prepared, workspace: &Path) -> Result<Option<Installed>, String> {
        let (Self { folder, mut recordings }, plan) = (self, &prepared.plan);
        let Some(setup) = prepared.http.clone() else { return Ok(None) };
        let covers = covers(plan);
        let covered = recordings.files().iter().filter(|path| covers.contains_key(*path) || !plan.shows(path));
        let cleaned = Vec::from_iter(covered.map(|path| path.strip_prefix(workspace).unwrap_or(path).into()));
        let targets = recordings.targets().clone();
        if !cleaned.is_empty() {
            drop(recordings);
            let cleaner = |path: &Path, is_body, content: &mut _| clean(plan, covers.get(path), path, is_body, content);
            recordings = Recordings::load(&folder, &cleaner).map_err(unreadable)?;
        }
        let decoys = prepared.decoys.as_ref().map(|decoys| decoys.values());
        let keys = setup.keys.iter().flat_map(|key| &key.outward).flat_map(|(_, real)| String::from_utf8(real.clone()));
        let redactor = Arc::new(
            prepared.redactor.with_values(&Vec::from_iter(keys.chain(decoys.into_iter().flatten()))).with_hex(),
        );
        setup.deck.get_or_init(|| Deck::new(recordings, finder(redactor.clone())));
        Ok(Some(Installed { folder, setup, targets, redactor, cleaned }))
    }
}

fn covers(plan: &Plan) -> HashMap<PathBuf, &Cover> {
    let mut covers = HashMap::new();
    for mount in &plan.mounts {
        if let Content::Folder { masks, .. } = &mount.content {
            covers.extend(masks.iter().map(|mask| (mount.path.join(&mask.path), &mask.cover)));
        }
    }
    covers
}

/// A browser's file that is not yet committed often holds a token. It is replayed with the placeholder instead.
fn clean(plan: &Plan, cover: Option<&&Cover>, path: &Path, is_body: bool, content: &mut Vec<u8>) -> Result<(), String> {
    let is_unchanged = |version| path.metadata().is_ok_and(|now| FileVersion::from(&now) == version);
    match cover {
        None if plan.shows(path) => Ok(()),
        Some(Cover::Blanked(blanks)) if !is_body && is_unchanged(blanks.version) => {
            let (original, mut done) = (std::mem::take(content), 0);
            for part in &blanks.parts {
                content.extend(original.get(done..part.place.start as usize).unwrap_or_default());
                content.extend(PLACEHOLDER.bytes());
                done = part.place.end as usize;
            }
            content.extend(original.get(done..).unwrap_or_default());
            Ok(())
        }
        _ => Err("the sandbox keeps it from the tests, since it holds a secret or `hide` names it".into()),
    }
}

impl Installed {
    /// Writes what was recorded, as far as the run's outcome vouches for it, and says so in the report.
    pub fn finish(self, policy: &Policy, finished: &Finished, report: &mut Report) -> Result<(), String> {
        let has_ended = matches!(report.verdict, Verdict::Passed | Verdict::Failed | Verdict::Violated);
        let has_passed = finished.ending.as_ref().is_some_and(|ending| ending.status == 0)
            && report.tests.as_ref().is_none_or(|tests| tests.failed == 0);
        let mut note = |level, text| report.notes.push(Note { level, text });
        for path in &self.cleaned {
            let text = format!("{} holds secrets, and was replayed without them. Do not commit it so.", path.display());
            note(Level::Warning, text);
        }
        let Some(deck) = self.setup.deck.get().filter(|_| !policy.network.http.record.is_empty()) else {
            return Ok(());
        };
        let mut tape = deck.tape.take();
        if !has_ended || tape.is_empty() {
            let why =
                if has_ended { "no request that --record matches got an answer" } else { "the run was cut short" };
            note(Level::Warning, format!("No recording was written, since {why}."));
            return Ok(());
        }
        if !has_passed {
            for name in tape.leave_out(self.targets.iter()) {
                let text = format!("{name} was not written, since the tests failed and that host has recordings.");
                note(Level::Warning, text + " Delete those to record a failing run.");
            }
        }
        let mut errors = Vec::new();
        for saved in tape.save(&self.folder, &|learned| finder(Arc::new(self.redactor.with_values(learned)))) {
            match &saved.error {
                Some(why) => errors.push(format!("cannot write {}: {why}", saved.path.display())),
                None if saved.unfinished + saved.dropped > 0 => note(Level::Warning, describe(&saved)),
                None => note(Level::Notice, describe(&saved)),
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(errors.join("; ")) }
    }
}

fn describe(&Saved { ref path, recorded, unfinished, kept, dropped, .. }: &Saved) -> String {
    let entries = |count| format!("{count} {}", if count == 1 { "entry" } else { "entries" });
    let mut text = format!("Recorded {} in {}.", entries(recorded), path.display());
    if kept > 0 {
        text += &format!(" Kept {} that this run did not ask for; delete the file to start afresh.", entries(kept));
    }
    if dropped > 0 {
        text += &format!(" Dropped {} for requests that this run repeated less often.", entries(dropped));
    }
    if unfinished > 0 {
        text +=
            &format!(" In {}, one side hung up before the body's end, so a replay stops there.", entries(unfinished));
    }
    text
}
