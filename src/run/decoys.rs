//! Plants the decoys that the policy asks for, and looks for them in the output and in kept files.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use policy::finding::Level;
use policy::{Globs, Policy};
use protocol::{Failure, Step};
use sys::Beneath;

use super::Outer;
use crate::events::Recorder;
use crate::report::Note;
use crate::secrets::{Decoys, Search};

/// A value that the policy sets is meant as it is.
pub fn make(outer: &Outer, policy: &Policy) -> Result<Option<Arc<Decoys>>, Failure> {
    let is_set = |name: &str| policy.env.set.iter().any(|entry| entry.0 == name);
    let is_decided = |name: &str| is_set(name) || policy.env.removes(name) || policy.is_database(name);
    // A fork's pull request gets its secrets empty, and its tests should see that.
    let is_injected = |name: &str| policy.network.http.injects(name) && outer.text(name).is_some();
    Decoys::new(&outer.0, |name| (policy.env.decoy.matches(name) || is_injected(name)) && !is_decided(name))
        .map_err(io::Error::other)
        .step("make the decoys")
}

pub fn unmatched(policy: &Policy, decoys: Option<&Decoys>) -> impl Iterator<Item = Note> {
    let planted = decoys.map_or(&[][..], Decoys::variables);
    let is_used =
        |pattern: &str| Globs::parse([pattern]).is_ok_and(|it| planted.iter().any(|(name, _)| it.matches(name)));
    let injected = BTreeSet::from_iter(policy.network.http.injections.iter().map(|it| &it.variable));
    let patterns = policy.env.decoy.patterns().map(|pattern| &pattern.value).chain(injected);
    patterns.filter(move |pattern| !is_used(pattern)).map(|pattern| Note {
        level: Level::Notice,
        text: format!(
            "No decoy was made for {pattern}: no variable of this step matches, or env.set or env.deny names it."
        ),
    })
}

/// Follows one stream that leaves the sandbox.
pub struct OutputSearch {
    search: Search,
    recorder: Arc<Recorder>,
    place: String,
}

impl OutputSearch {
    pub fn new(decoys: &Arc<Decoys>, recorder: &Arc<Recorder>) -> Self {
        Self::within("the output".into(), decoys, recorder)
    }

    pub fn within(place: String, decoys: &Arc<Decoys>, recorder: &Arc<Recorder>) -> Self {
        Self { search: decoys.search(), recorder: recorder.clone(), place }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for name in self.search.feed(bytes) {
            self.recorder.finding(Decoys::leak(&name, format!("The decoy of {name} appeared in {}", self.place)));
        }
    }
}

/// Searches the file's path and its bytes.
pub fn search_kept(decoys: &Arc<Decoys>, tree: &Beneath, path: &Path, recorder: &Recorder) -> io::Result<()> {
    let mut search = decoys.search();
    let mut feed = |bytes: &[u8]| {
        for name in search.feed(bytes) {
            recorder
                .finding(Decoys::leak(&name, format!("The decoy of {name} is in the kept file {}", path.display())));
        }
    };
    feed(path.as_os_str().as_encoded_bytes());
    let (mut file, mut chunk) = (tree.file(path)?, vec![0; 64 << 10]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(()),
            length => feed(&chunk[..length]),
        }
    }
}
