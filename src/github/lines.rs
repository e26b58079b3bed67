//! Moves findings from the commit that was tested, usually a merge commit, to the one that the check is posted on.

use std::collections::{BTreeSet, HashMap};

use policy::finding::{Finding, Level};
use serde_json::Value;
use similar::Algorithm;
use similar::udiff::unified_diff;

use super::annotation::repository_path;
use super::api::{Api, Failure, lacks};
use super::contents;
use super::context::{Context, is_commit};
use crate::report::{Note, Report, counted};

/// A comparison lists no more files than this, and does not say when it left some out.
const MOST_LISTED: usize = 300;
/// How many files that a comparison does not describe are fetched, at two requests each.
const MOST_FETCHED: usize = 50;
const SHORT_HASH: usize = 12;

/// What a file of the tested commit is in the checked one.
enum Counterpart {
    Same,
    Absent,
    Changed { path: String, added: Vec<u32>, removed: Vec<u32> },
}

pub struct Mapper<'a> {
    api: &'a Api,
    context: &'a Context,
    /// By tested commit, which shards usually share.
    comparisons: HashMap<String, Result<Value, String>>,
    files: HashMap<(String, String), Counterpart>,
    fetched: usize,
}

impl<'a> Mapper<'a> {
    pub fn new(api: &'a Api, context: &'a Context) -> Self {
        Self { api, context, comparisons: HashMap::new(), files: HashMap::new(), fetched: 0 }
    }

    /// What cannot be moved stays, and a note says so. Returns those files.
    pub fn map(&mut self, report: &mut Report) -> BTreeSet<String> {
        let Some(tested) = report.commit.clone().filter(|it| is_commit(it) && *it != self.context.commit) else {
            return BTreeSet::new();
        };
        let short = &tested[..tested.len().min(SHORT_HASH)];
        let (mut unmoved, mut cause) = (BTreeSet::new(), None);
        for finding in &mut report.findings {
            let Some(path) = finding.file.as_deref().and_then(repository_path) else { continue };
            match self.counterpart(&tested, &path) {
                Ok(counterpart) => relocate(finding, counterpart, short),
                Err(failure) => {
                    unmoved.insert(path);
                    cause.get_or_insert(failure);
                }
            }
        }
        report.notes.extend(cause.map(|cause| {
            let files = counted(unmoved.len() as u64, "file");
            let text = format!("The line numbers in {files} are those of the tested commit, {short}: {cause}.");
            Note { level: Level::Warning, text }
        }));
        unmoved
    }

    fn counterpart(&mut self, tested: &str, path: &str) -> Result<&Counterpart, String> {
        let key = (tested.to_owned(), path.to_owned());
        if !self.files.contains_key(&key) {
            let found = self.look_up(tested, path)?;
            self.files.insert(key.clone(), found);
        }
        Ok(&self.files[&key])
    }

    fn look_up(&mut self, tested: &str, path: &str) -> Result<Counterpart, String> {
        let Context { repository, commit, .. } = self.context;
        let compare = || self.api.get(&format!("/repos/{repository}/compare/{commit}...{tested}?per_page=1"));
        let comparison = self.comparisons.entry(tested.into()).or_insert_with(|| compare().map_err(contents::explain));
        let comparison = comparison.as_ref().map_err(String::clone)?;
        let files = comparison["files"].as_array().map_or(&[][..], Vec::as_slice);
        // GitHub compares from the common ancestor, which is the checked commit only if the tested one holds it.
        let is_direct = !matches!(comparison["status"].as_str(), Some("behind" | "diverged"));
        let entry = files.iter().find(|file| is_direct && file["filename"] == path);
        let renamed = entry.filter(|entry| entry["status"] == "renamed");
        let former = renamed.and_then(|entry| entry["previous_filename"].as_str()).unwrap_or(path).to_owned();
        match entry.map(|entry| (entry["status"].as_str(), entry["patch"].as_str())) {
            None if is_direct && files.len() < MOST_LISTED => Ok(Counterpart::Same),
            Some((Some("added" | "copied"), _)) => Ok(Counterpart::Absent),
            Some((_, Some(patch))) => Ok(from_patch(former, patch)),
            // A large patch is left out, and so is every one after a certain total.
            _ if self.fetched < MOST_FETCHED => {
                self.fetched += 1;
                self.fetch(tested, path, former).map_err(contents::explain)
            }
            _ => Err("the commits differ in too many files".into()),
        }
    }

    fn fetch(&self, tested: &str, path: &str, former: String) -> Result<Counterpart, Failure> {
        let Context { repository, commit, .. } = self.context;
        let read = |commit, path| {
            let entry = contents::entry(self.api, repository, Some(commit), path)?;
            entry.map(|file| Ok(String::from_utf8_lossy(&contents::bytes(&file, path)?).into_owned())).transpose()
        };
        // A generated test is in neither commit.
        let Some(new) = read(tested, path)? else { return Ok(Counterpart::Same) };
        let former_path = repository_path(&former).ok_or_else(|| lacks("valid path"))?;
        let Some(old) = read(commit, &former_path)? else { return Ok(Counterpart::Absent) };
        Ok(from_patch(former, &unified_diff(Algorithm::Myers, &old, &new, 3, None)))
    }
}

fn from_patch(path: String, patch: &str) -> Counterpart {
    let (added, removed) = changed_lines(patch);
    Counterpart::Changed { path, added, removed }
}

/// The lines that only the newer file has, and those that only the older one has, both in order.
pub fn changed_lines(patch: &str) -> (Vec<u32>, Vec<u32>) {
    let (mut added, mut removed, mut old, mut new) = (Vec::new(), Vec::new(), 0u32, 0u32);
    for line in patch.split('\n') {
        let mark = line.chars().next();
        match mark {
            Some('@') => {
                let start = |word| line.split(' ').nth(word)?.get(1..)?.split(',').next()?.parse::<u32>().ok();
                (old, new) = (start(1).unwrap_or(0), start(2).unwrap_or(0));
            }
            Some('+') => added.push(new),
            Some('-') => removed.push(old),
            _ => {}
        }
        old = old.saturating_add(matches!(mark, Some(' ' | '-')).into());
        new = new.saturating_add(matches!(mark, Some(' ' | '+')).into());
    }
    (added, removed)
}

fn relocate(finding: &mut Finding, counterpart: &Counterpart, tested: &str) {
    match counterpart {
        Counterpart::Same => {}
        Counterpart::Absent => finding.message += &format!(" (only the tested commit, {tested}, has this file)"),
        Counterpart::Changed { path, added, removed } => {
            finding.file = Some(path.clone());
            let Some(line) = finding.line else { return };
            finding.line = former_line(line, added, removed);
            if finding.line.is_none() {
                finding.message += &format!(" (at line {line} of the tested commit, {tested}, which alone has it)");
            }
        }
    }
}

/// The lines that both files have are in the same order in each.
fn former_line(line: u32, added: &[u32], removed: &[u32]) -> Option<u32> {
    let added_above = added.binary_search(&line).err()?;
    let among_shared = line.checked_sub(u32::try_from(added_above).ok()?)?;
    Some(removed.iter().fold(among_shared, |line, &gone| line.saturating_add((gone <= line).into())))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_shared_line_is_found_again(sides in prop::collection::vec(0..8, 0..60), context in 0..4usize) {
            let without = |side| (0..sides.len()).filter(|&at| sides[at] != side).map(|at| format!("@@ +{at}\n")).collect();
            let (old, new): (Vec<String>, Vec<String>) = (without(0), without(1));
            let (old_text, new_text) = (old.concat(), new.concat());
            let patch = unified_diff(Algorithm::Myers, &old_text, &new_text, context, None);
            let Counterpart::Changed { added, removed, .. } = from_patch(String::new(), &patch) else { unreachable!() };
            for (line, text) in (1..).zip(&new) {
                let expected = (1..).zip(&old).find(|(_, other)| *other == text).map(|(line, _)| line);
                prop_assert_eq!(former_line(line, &added, &removed), expected);
            }
        }
    }
}
