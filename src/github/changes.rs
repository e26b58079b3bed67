//! Which lines the pull request adds or changes.

use std::collections::{BTreeSet, HashMap};

use policy::finding::Finding;
use serde_json::Value;

use super::annotation::repository_path;
use super::api::{Api, Failure, lacks};
use super::context::Context;
use super::lines::changed_lines;
use crate::trace::OrTrace;

/// The API lists no more files than this, and does not say when it left some out.
const MOST_LISTED: usize = 3000;

enum Change {
    Added,
    Lines(Vec<u32>),
    /// GitHub leaves out a large patch.
    Unknown,
}

/// By the file's path in the head commit.
pub struct Changes(HashMap<String, Change>);

impl Changes {
    pub fn fetch(api: &Api, context: &Context, pull_request: u64) -> Result<Self, Failure> {
        let route = format!("/repos/{}/pulls/{pull_request}", context.repository);
        let (mut files, mut listed) = (HashMap::new(), 0);
        let cut = api.find(&format!("{route}/files"), "", |file| {
            files.insert(file["filename"].as_str().ok_or_else(|| lacks("file name"))?.to_owned(), Change::of(file));
            listed += 1;
            Ok(listed == MOST_LISTED)
        })?;
        let pull = api.get(&route).or_trace("get the pull request").unwrap_or_default();
        if cut.is_some() || pull["changed_files"].as_u64().is_some_and(|count| count > listed as u64) {
            return Err(Failure::Unavailable(format!("GitHub lists only {listed} of its files")));
        }
        // The list is always that of the newest commit.
        if pull["head"]["sha"].as_str().is_some_and(|head| head != context.commit) {
            return Err(Failure::Unavailable("it has a newer commit than the one that was tested".into()));
        }
        Ok(Self(files))
    }

    /// The lines in `unmoved` files are not the head commit's.
    pub fn has(&self, finding: &Finding, unmoved: &BTreeSet<String>) -> Option<bool> {
        let path = repository_path(finding.file.as_deref()?)?;
        match self.0.get(&path) {
            None => Some(false),
            Some(Change::Added) => Some(true),
            Some(Change::Lines(added)) if !unmoved.contains(&path) => Some(added.binary_search(&finding.line?).is_ok()),
            Some(_) => None,
        }
    }
}

impl Change {
    fn of(file: &Value) -> Self {
        match (file["status"].as_str(), file["patch"].as_str()) {
            (Some("added"), _) => Self::Added,
            (_, Some(patch)) => Self::Lines(changed_lines(patch).0),
            (Some("renamed"), None) if file["changes"] == 0 => Self::Lines(Vec::new()),
            (_, None) => Self::Unknown,
        }
    }
}
