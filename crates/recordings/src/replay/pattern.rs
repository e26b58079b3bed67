//! What a request must be like to match a recorded one.

use std::collections::HashMap;
use std::sync::Arc;

use memchr::memmem;

use crate::PLACEHOLDER;
use crate::fields::{BODY, Field, Fields, PATH, hash};
use crate::ignore::Ignore;
use crate::message::Request;

/// A scrubbed part of a path that held a slash. Any other stays within its segment.
pub const SEGMENTS: &str = "REDACTED/REDACTED";

pub struct Pattern {
    /// The tokens of the fields that must be equal, sorted.
    pub exact: Vec<u64>,
    /// The places and values of those that hold the placeholder, or bytes that the recorder could not keep. Sorted.
    pub loose: Vec<(u64, Vec<u8>)>,
    pub ignore: [Arc<Ignore>; 2],
}

/// A request that is being looked up.
pub struct Sent<'a> {
    pub request: &'a Request,
    pub fields: Fields,
    /// Sorted.
    pub tokens: Vec<u64>,
    places: HashMap<u64, usize>,
}

/// Of two patterns that match, the greater says more about the request.
pub type Closeness = (usize, isize);

impl<'a> Sent<'a> {
    pub fn new(request: &'a Request) -> Self {
        let fields = Fields::of(request);
        let mut tokens = Vec::from_iter(fields.0.iter().filter_map(Field::token));
        tokens.sort_unstable();
        let places = fields.0.iter().enumerate().map(|(at, field)| (field.place, at)).collect();
        Self { request, fields, tokens, places }
    }

    pub fn has(&self, token: &u64) -> bool {
        self.tokens.binary_search(token).is_ok()
    }

    pub fn field(&self, place: u64) -> Option<usize> {
        self.places.get(&place).copied()
    }

    /// The body has a value even if it has fields.
    pub fn value(&self, at: usize) -> &[u8] {
        if at == BODY { &self.request.body } else { self.fields.0[at].value.as_deref().unwrap_or_default() }
    }

    /// Whether it has what a loose value asks for. A secret by itself may be left out.
    pub fn fits(&self, place: u64, loose: &[u8]) -> bool {
        match self.field(place) {
            Some(PATH) => fits_path(loose, self.fields.path()),
            Some(at) => fits(loose, self.value(at)),
            None => loose == PLACEHOLDER.as_bytes(),
        }
    }
}

pub fn is_loose(value: &[u8]) -> bool {
    [PLACEHOLDER, "\u{fffd}"].iter().any(|mark| memmem::find(value, mark.as_bytes()).is_some())
}

/// The recorded request's fields, and for each whether it is ignored.
pub fn recorded_fields(request: &Request, ignore: &[Arc<Ignore>; 2]) -> (Fields, Vec<bool>) {
    let mut fields = Fields::of(request);
    ignore.iter().for_each(|ignore| ignore.blank(&mut fields));
    let ignored = covered(&fields, ignore, &[]);
    (fields, ignored)
}

/// For each field, whether it or one above it is ignored or has a loose value.
pub fn covered(fields: &Fields, ignore: &[Arc<Ignore>; 2], loose: &[(u64, Vec<u8>)]) -> Vec<bool> {
    let mut covered: Vec<bool> = Vec::with_capacity(fields.0.len());
    for (at, field) in fields.0.iter().enumerate() {
        covered.push(
            field.parent.is_some_and(|parent| covered[parent])
                || loose.binary_search_by_key(&field.place, |it| it.0).is_ok()
                || ignore.iter().any(|ignore| ignore.names(fields, at)),
        );
    }
    covered
}

impl Pattern {
    pub fn new(fields: &Fields, ignored: &[bool], ignore: [Arc<Ignore>; 2]) -> Self {
        let (mut exact, mut loose) = (Vec::new(), Vec::new());
        for (field, _) in fields.0.iter().zip(ignored).filter(|(_, ignored)| !**ignored) {
            match &field.value {
                Some(value) if is_loose(value) => loose.push((field.place, value.clone())),
                _ => exact.extend(field.token()),
            }
        }
        exact.sort_unstable();
        loose.sort();
        Self { exact, loose, ignore }
    }

    pub fn identity(&self) -> u64 {
        hash((&self.exact, &self.loose, &self.ignore))
    }

    pub fn is_plain(&self) -> bool {
        self.loose.is_empty() && self.ignore.iter().all(|ignore| ignore.is_empty())
    }

    pub fn closeness(&self, sent: &Sent<'_>) -> Option<Closeness> {
        if !self.exact.iter().all(|token| sent.has(token)) || !self.loose.iter().all(|it| sent.fits(it.0, &it.1)) {
            return None;
        }
        let covered = covered(&sent.fields, &self.ignore, &self.loose);
        let mut open = sent.fields.0.iter().zip(covered).filter(|(_, covered)| !covered).filter_map(|it| it.0.token());
        let weight = |(place, value): &(u64, Vec<u8>)| sent.field(*place).map_or(-1, |_| value.len() as isize);
        open.all(|token| self.exact.binary_search(&token).is_ok())
            .then(|| (self.exact.len(), self.loose.iter().map(weight).sum()))
    }
}

/// Tokens for the words of a value. Any value that fits a loose one has all of that one's.
pub fn words(place: u64, value: &[u8]) -> impl Iterator<Item = u64> {
    let is_whole = |word: &&[u8]| !word.is_empty() && memmem::find(word, PLACEHOLDER.as_bytes()).is_none();
    value.split(|byte| !byte.is_ascii_alphanumeric()).filter(is_whole).map(move |word| hash((place, word)))
}

fn fits_path(loose: &[u8], path: &[u8]) -> bool {
    let slashes = |text| memchr::memchr_iter(b'/', text).count();
    match memmem::find(loose, SEGMENTS.as_bytes()) {
        Some(_) => fits(String::from_utf8_lossy(loose).replace(SEGMENTS, PLACEHOLDER).as_bytes(), path),
        None => slashes(loose) == slashes(path) && fits(loose, path),
    }
}

fn fits(loose: &[u8], value: &[u8]) -> bool {
    let is_lossy = str::from_utf8(loose).is_ok_and(|text| text.contains('\u{fffd}'));
    let lossy = is_lossy.then(|| String::from_utf8_lossy(value));
    let (mut rest, mut from) = (lossy.as_ref().map_or(value, |text| text.as_bytes()), 0);
    for at in memmem::find_iter(loose, PLACEHOLDER) {
        let piece = &loose[from..at];
        let found = if from == 0 { rest.starts_with(piece).then_some(0) } else { memmem::find(rest, piece) };
        let Some(found) = found else { return false };
        (rest, from) = (&rest[found + piece.len()..], at + PLACEHOLDER.len());
    }
    if from == 0 { rest == loose } else { rest.ends_with(&loose[from..]) }
}
