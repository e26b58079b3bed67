//! Answers requests from recordings.

mod difference;
pub(crate) mod index;
pub(crate) mod pattern;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::StatusCode;
use policy::Target;

use crate::folder::{Cleaner, Folder};
use crate::har::{self, Entry};
use crate::message::{Answer, Request, Variant, target_of};
use crate::scrub::Finder;
use crate::{LARGEST_FOLDER, record};
use index::{Group, Index};
use pattern::Sent;

#[derive(Default)]
pub struct Recordings {
    entries: Vec<Entry>,
    /// Each HAR file, and the index of its first entry.
    sources: Vec<(usize, PathBuf)>,
    index: Index,
    /// One for each group.
    answers: Vec<Answers>,
    targets: BTreeSet<Target>,
    files: Vec<PathBuf>,
}

/// Why no recording answers. It holds no secret.
pub struct Miss {
    /// A sentence about the nearest recording.
    pub reason: String,
    /// The fields that differ from it, as `_ignore` takes them.
    pub fields: Vec<String>,
}

#[derive(Default)]
struct Answers {
    by_variant: BTreeMap<Variant, Queue>,
    /// Those that suit any variant.
    whole: Queue,
}

#[derive(Default)]
struct Queue {
    entries: Vec<usize>,
    served: AtomicUsize,
}

impl Recordings {
    /// An error names the file and the entry.
    pub fn load(folder: &Folder, cleaner: &Cleaner<'_>) -> Result<Self, String> {
        let (mut reading, mut entries, mut sources) = (folder.reading(cleaner), Vec::new(), Vec::new());
        for path in folder.har_files()? {
            let (_, found, _) = reading.har(&path).map_err(|error| format!("{}: {error}", path.display()))?;
            sources.push((entries.len(), path));
            entries.extend(found);
        }
        Ok(Self { files: reading.files, ..Self::new(entries, sources) })
    }

    /// Reads one file that is in memory, and so has no body files.
    pub fn parse(file: &[u8]) -> Result<Self, String> {
        let (entries, _) = har::read(file, &mut |_| Err("it does not exist".into()), &mut { LARGEST_FOLDER })?;
        Ok(Self::new(entries, vec![(0, PathBuf::new())]))
    }

    fn new(entries: Vec<Entry>, sources: Vec<(usize, PathBuf)>) -> Self {
        let targets = entries.iter().filter_map(|entry| target_of(&entry.request.url)).collect();
        let mut recordings = Self { index: Index::new(&entries), entries, sources, targets, ..Self::default() };
        recordings.answers = recordings.index.groups.iter().map(|group| recordings.answers_of(group)).collect();
        recordings
    }

    fn answers_of(&self, group: &Group) -> Answers {
        // What was recorded again must not wait behind its old answer in a file from elsewhere.
        let is_own = |at: &usize| {
            target_of(&self.entries[*at].request.url).is_some_and(|it| self.file(*at).ends_with(record::file_name(&it)))
        };
        let has_own = group.entries.len() > 1 && group.entries.iter().any(is_own);
        let mut answers = Answers::default();
        for &at in group.entries.iter().filter(|at| !has_own || is_own(at)) {
            let Entry { request, answer: Some(answer), .. } = &self.entries[at] else { continue };
            let mut variant = request.variant();
            variant.is_conditional |= is_cached_copy(answer);
            answers.by_variant.entry(variant).or_default().entries.push(at);
            if is_cached_copy(answer) || !matches!(answer.status.as_u16(), 206 | 304 | 416) {
                answers.whole.entries.push(at);
            }
        }
        answers
    }

    /// The hosts and ports that the recordings name.
    pub fn targets(&self) -> &BTreeSet<Target> {
        &self.targets
    }

    /// The real path of every file that was read.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Repeats of a request get their answers in order, and then the last again.
    pub fn answer(&self, request: Request, finder: &Finder) -> Result<Answer, Miss> {
        let request = request.decoded();
        let (sent, variant) = (Sent::new(&request), request.variant());
        let matches = self.index.matches(&sent);
        let queues = matches.iter().map(|&(closeness, group)| {
            let Answers { by_variant, whole } = &self.answers[group];
            (closeness, by_variant.get(&variant).unwrap_or(whole))
        });
        let next = |queue: &Queue| queue.entries.get(queue.served.load(Relaxed)).copied();
        let turn = |queue: &Queue| (next(queue).map(std::cmp::Reverse), queue.entries.last().copied());
        let best = queues.filter(|it| !it.1.entries.is_empty()).max_by_key(|it| (it.0, turn(it.1)));
        let at = best.map(|(_, it)| it.entries[it.served.fetch_add(1, Relaxed).min(it.entries.len() - 1)]);
        let Some(mut answer) = at.and_then(|at| self.entries[at].answer.clone()) else {
            return Err(self.miss(&sent, matches.first().map(|it| &self.index.groups[it.1]), finder));
        };
        if is_cached_copy(&answer) && variant.is_conditional {
            answer.body.clear();
        } else if is_cached_copy(&answer) {
            answer.status = StatusCode::OK;
        }
        Ok(answer)
    }

    fn miss(&self, sent: &Sent<'_>, matching: Option<&Group>, finder: &Finder) -> Miss {
        let Some(group) = matching.or_else(|| self.index.nearest(sent)) else {
            return Miss { reason: "Nothing is recorded for this server.".into(), fields: Vec::new() };
        };
        let entry = &self.entries[group.entries[0]];
        let (difference, fields) = match (matching, &entry.answer) {
            (None, _) => difference::describe(sent, entry, &group.pattern, finder),
            (_, None) => ("it was saved without the answer's body".into(), Vec::new()),
            (_, Some(it)) => {
                (format!("its status {} needs other Range or If- headers", it.status.as_u16()), Vec::new())
            }
        };
        let file = self.file(group.entries[0]).display();
        Miss { reason: format!("The nearest is entry {} of {file}: {difference}.", entry.number), fields }
    }

    fn file(&self, entry: usize) -> &PathBuf {
        &self.sources[self.sources.partition_point(|(first, _)| *first <= entry) - 1].1
    }
}

/// Browsers save the body from their cache with a 304. A client that has no cache needs that body.
fn is_cached_copy(answer: &Answer) -> bool {
    answer.status == StatusCode::NOT_MODIFIED && !answer.body.is_empty()
}
