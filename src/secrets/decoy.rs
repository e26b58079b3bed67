//! Random stand-ins for secrets, and the search for them in whatever leaves the sandbox.

mod shape;
mod text;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::contiguous::NFA;
use aho_corasick::{Anchored, BuildError};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use policy::finding::{Finding, Rule};

/// Bounds the automaton when a value has many parts.
const MOST_MARKS_EACH: usize = 8;

pub struct Decoys {
    /// Names and values.
    variables: Vec<(String, String)>,
    /// Their random parts.
    marks: Vec<String>,
    automaton: NFA,
    /// For each pattern, its place in `variables`.
    owners: Vec<usize>,
}

impl Decoys {
    /// Makes a decoy for each variable that is `chosen`. There are none if none is.
    pub fn new(
        outer: &BTreeMap<OsString, OsString>,
        chosen: impl Fn(&str) -> bool,
    ) -> Result<Option<Arc<Self>>, BuildError> {
        let (mut variables, mut marks, mut patterns, mut owners) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (name, real) in outer {
            let Some(name) = name.to_str().filter(|name| chosen(name)) else { continue };
            let decoy = shape::imitate(&real.to_string_lossy());
            patterns.extend(decoy.marks.iter().take(MOST_MARKS_EACH).flat_map(|mark| forms(mark)));
            owners.resize(patterns.len(), variables.len());
            variables.push((name.to_owned(), decoy.value));
            marks.extend(decoy.marks);
        }
        if variables.is_empty() {
            return Ok(None);
        }
        let automaton = NFA::builder().ascii_case_insensitive(true).prefilter(false).build(patterns)?;
        Ok(Some(Arc::new(Self { variables, marks, automaton, owners })))
    }

    pub fn variables(&self) -> &[(String, String)] {
        &self.variables
    }

    /// Each decoy, and each part of one that may be sent by itself.
    pub fn values(&self) -> Vec<String> {
        self.variables.iter().map(|(_, value)| value).chain(&self.marks).cloned().collect()
    }

    pub fn search(self: &Arc<Self>) -> Search {
        let state = self.automaton.start_state(Anchored::No).expect("an NFA supports unanchored searches");
        Search { decoys: self.clone(), state, found: Vec::new() }
    }

    /// The message says where the decoy of the variable `name` turned up.
    pub fn leak(name: &str, message: String) -> Finding {
        let fix =
            format!("Keep {name} out of what is sent, printed and saved: a real value would have gone the same way.");
        Finding::new(Rule::DecoyLeaked, name, message).with_fix(fix)
    }
}

/// Follows one stream. It keeps none of the bytes, so chunk borders make no difference.
pub struct Search {
    decoys: Arc<Decoys>,
    state: StateID,
    found: Vec<usize>,
}

impl Search {
    /// Returns the variables whose decoys turn up for the first time in this stream.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<String> {
        let Decoys { variables, automaton, owners, .. } = &*self.decoys;
        let (known, mut state) = (self.found.len(), self.state);
        for &byte in bytes {
            if is_filler(byte) {
                continue;
            }
            state = automaton.next_state(Anchored::No, state, byte);
            if automaton.is_match(state) {
                for index in 0..automaton.match_len(state) {
                    let owner = owners[automaton.match_pattern(state, index)];
                    if !self.found.contains(&owner) {
                        self.found.push(owner);
                    }
                }
            }
        }
        self.state = state;
        self.found[known..].iter().map(|&owner| variables[owner].0.clone()).collect()
    }

    pub fn has_found_all(&self) -> bool {
        self.found.len() == self.decoys.variables.len()
    }
}

/// What wrapped base64, hex dumps and the labels of a name put between the characters.
fn is_filler(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r' | b' ' | b'.' | b'-')
}

/// A mark has only letters, digits and hyphens. Ordinary URL and JSON encoding leave those alone, and their base64 is
/// the same in both alphabets.
fn forms(mark: &str) -> Vec<Vec<u8>> {
    let hex = |lead: &str| mark.bytes().flat_map(|byte| format!("{lead}{byte:02x}").into_bytes()).collect();
    let mut forms = vec![mark.bytes().filter(|&byte| !is_filler(byte)).collect(), hex(""), hex("%")];
    for offset in 0..3usize {
        // Inside longer data, only these characters depend on the mark alone.
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], mark.as_bytes()].concat()).into_bytes();
        forms.push(encoded[(offset * 8).div_ceil(6)..(offset + mark.len()) * 8 / 6].into());
    }
    forms
}

#[cfg(test)]
mod tests;
