//! Sweeps what the tests will see for secrets, and decides which files to hide and which to clean.

mod public;
mod queue;
mod walk;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use policy::Globs;
use protocol::{Blank, Blanks, Cover, FileVersion};

use super::git::{Commit, Repository};
use super::view::Language;
use crate::secrets::files::{Found, Search, Secret};
pub use queue::Queue;

/// Cleaning copies the file, so a larger one that is no code is hidden.
const LARGEST_CLEANED: u64 = 256 << 20;
/// Each value slows the redactor a little. The tests cannot read the rest either.
const MOST_VALUES: usize = 10_000;

/// How closely a folder is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Project,
    /// The machine's settings and programs. Compiled files are not read.
    System,
    /// Only the files whose name suggests a secret.
    Installation,
    /// Only git folders and tools' own credential files.
    Dependencies,
    GitFolder,
}

pub struct Root {
    /// A folder or a file, free of links.
    pub path: PathBuf,
    pub area: Area,
    pub with_subfolders: bool,
}

pub struct Rules<'a> {
    pub search: &'a Search,
    /// Values that the tests are given on purpose.
    pub given: &'a [String],
    /// What the tests do not see anyway, and the files that the policy gives back.
    pub skipped: &'a HashSet<OsString>,
    /// Folders that it gives back, and that then count as dependencies.
    pub opened: &'a [PathBuf],
    pub workspace: &'a Path,
    /// Steps keep homes and our results in it.
    pub runner_temp: Option<&'a Path>,
    pub tests: &'a Globs,
}

/// What the walk comes back with.
#[derive(Default)]
struct Seen {
    suspects: Vec<Suspect>,
    /// What could not be read now, and the tests might get at.
    unread: Vec<PathBuf>,
    project_folders: Vec<PathBuf>,
    languages: BTreeSet<Language>,
    git_configs: Vec<PathBuf>,
    commits: Vec<Arc<Commit>>,
}

struct Suspect {
    path: PathBuf,
    size: u64,
    version: FileVersion,
    found: Found,
    is_tracked: bool,
    /// In a toolchain's own files, what looks secret is mostly test data, with words that any output may hold.
    is_toolchains: bool,
    staged_copy: Option<PathBuf>,
}

#[derive(Default)]
pub struct Swept {
    pub covers: Vec<(PathBuf, Cover)>,
    pub project_folders: Vec<PathBuf>,
    pub languages: BTreeSet<Language>,
    /// For the redactor.
    pub values: BTreeSet<String>,
    /// They have a cleaner of their own.
    pub git_configs: Vec<PathBuf>,
    pub commits: Vec<Arc<Commit>>,
}

impl Swept {
    pub fn repositories(&self) -> impl Iterator<Item = &Repository> {
        self.commits.iter().map(|commit| &commit.repository)
    }

    fn cover(&mut self, Suspect { path, size, version, found, is_tracked, is_toolchains, staged_copy }: Suspect) {
        if found.secrets.is_empty() && !found.is_incomplete {
            return;
        }
        let values = found.secrets.iter().flat_map(|secret| &secret.values).flat_map(|value| str::from_utf8(value));
        // The lines of a `.netrc` are no values.
        let values = values.filter(|value| !(found.is_all_secret && value.contains(char::is_whitespace)));
        let room = if is_toolchains { 0 } else { MOST_VALUES.saturating_sub(self.values.len()) };
        self.values.extend(values.take(room).map(String::from));
        let is_useless = found.is_all_secret && !is_tracked;
        let hides = found.is_incomplete || is_useless || (size > LARGEST_CLEANED && !found.is_code);
        self.covers.push((
            path,
            if hides { Cover::Hidden } else { Cover::Blanked(Blanks { parts: blanks(found.secrets), version }) },
        ));
        self.covers.extend(staged_copy.map(|copy| (copy, Cover::Hidden)));
    }
}

pub fn sweep(roots: Vec<Root>, rules: &Rules<'_>) -> Swept {
    let Seen { mut suspects, unread, project_folders, languages, git_configs, commits } = walk::walk(roots, rules);
    public::remove(&mut suspects, rules.given, &commits);
    let covers = unread.into_iter().map(|path| (path, Cover::Hidden)).collect();
    let mut swept = Swept { covers, project_folders, languages, values: BTreeSet::new(), git_configs, commits };
    suspects.sort_by(|one, other| one.path.cmp(&other.path));
    suspects.into_iter().for_each(|suspect| swept.cover(suspect));
    swept
}

/// In order, and with no overlap.
fn blanks(mut secrets: Vec<Secret>) -> Vec<Blank> {
    secrets.sort_by_key(|secret| secret.place.start);
    let mut blanks: Vec<Blank> = Vec::new();
    for Secret { place: Range { start, end }, values } in secrets {
        // A number stays a number. Capital A's are also valid as hex and as base64, which keys must be to load.
        let filler = if values.iter().flatten().all(u8::is_ascii_digit) { b'1' } else { b'A' };
        match blanks.last_mut() {
            Some(last) if start < last.place.end => last.place.end = last.place.end.max(end),
            _ => blanks.push(Blank { place: start..end, filler }),
        }
    }
    blanks
}
