//! Replaces secrets with `***`.
//!
//! Whether a secret starts at some byte depends only on a bounded stretch of text around that byte. The output is the
//! input with the union of all secrets masked, so overlaps leave nothing and chunk borders make no difference.

mod anchors;
mod encodings;
mod literals;
mod shapes;
mod shortened;
mod stream;
mod tokens;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::Range;
use std::sync::OnceLock;

use data_encoding::{HEXLOWER, HEXUPPER};

use super::values;
pub(super) use encodings::paired_forms;
pub(super) use literals::Literals;
pub(super) use shapes::Shape;
use shortened::Shortened;
pub use stream::Stream;

/// Knows the secrets of one job. It has no `Debug`, on purpose.
pub struct Redactor {
    secrets: Vec<String>,
    literals: OnceLock<Literals>,
    shortened: Shortened,
    /// Parts of public paths. A known value within one is left as it is.
    spared: Option<Literals>,
}

/// What was found and is not yet written.
#[derive(Default)]
struct Spans {
    secret: Vec<Range<usize>>,
    spared: Vec<Range<usize>>,
}

impl Redactor {
    /// Learns the secrets of the caller's variables, and of those that the policy sets.
    pub fn new(outer: &BTreeMap<OsString, OsString>, set: &[(String, String)]) -> Redactor {
        let mut secrets = Vec::new();
        for (name, value) in outer {
            values::collect(&name.to_string_lossy(), &value.to_string_lossy(), &mut secrets);
        }
        for (name, value) in set {
            values::collect(name, value, &mut secrets);
        }
        Self::of(secrets)
    }

    fn of(mut secrets: Vec<String>) -> Redactor {
        secrets.sort_unstable();
        secrets.dedup();
        Redactor { secrets, literals: OnceLock::new(), shortened: Shortened::default(), spared: None }
    }

    /// One that knows these values too.
    pub fn with_values(&self, more: &[String]) -> Redactor {
        Self::of([&self.secrets, more].concat())
    }

    /// One that knows its values in hexadecimal too, which a server may answer with.
    pub fn with_hex(&self) -> Redactor {
        let hex = |secret: &String| [HEXLOWER, HEXUPPER].map(|digits| digits.encode(secret.as_bytes()));
        self.with_values(&Vec::from_iter(self.secrets.iter().flat_map(hex)))
    }

    /// Leaves these paths whole, although a password such as `postgres` is part of them.
    pub fn sparing<'a>(mut self, paths: impl IntoIterator<Item = &'a [u8]>) -> Redactor {
        let (mut parts, mut found) = (BTreeSet::new(), Vec::new());
        for path in paths {
            self.literals().find(path, 0..path.len(), &mut found);
            parts.extend(found.drain(..).filter_map(|secret| telling_part(path, secret)));
        }
        self.spared = (!parts.is_empty()).then(|| Literals::new(parts.into_iter().map(Vec::from)));
        self
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut spans = Spans::default();
        self.find(text.as_bytes(), 0, true, &mut spans);
        if spans.secret.is_empty() {
            return Cow::Borrowed(text);
        }
        let (mut stream, mut out) = (self.stream(), Vec::new());
        stream.push(text.as_bytes(), &mut out);
        stream.finish(&mut out);
        Cow::Owned(String::from_utf8_lossy(&out).into_owned())
    }

    /// Where the secrets are in data that a program will read again, and that a false alarm would damage.
    pub fn places_in_data(&self, data: &[u8]) -> Vec<Range<usize>> {
        let (all, mut places) = (0..data.len(), Vec::new());
        self.literals().find(data, all.clone(), &mut places);
        self.shortened.find(self.literals(), data, all.clone(), &mut places);
        each_shape(data, all, &mut |shape, place| {
            places.extend((shape != Shape::Token || !is_part_of_base64(data, &place)).then_some(place));
        });
        places
    }

    pub fn stream(&self) -> Stream<'_> {
        Stream::new(self)
    }

    fn literals(&self) -> &Literals {
        self.literals.get_or_init(|| Literals::of_secrets(&self.secrets))
    }

    /// Returns the first position at or after `from` that cannot be judged before more text arrives, and adds the
    /// secrets that begin between the two.
    fn find(&self, text: &[u8], from: usize, ended: bool, spans: &mut Spans) -> usize {
        let literals = self.literals();
        let mut until = text.len();
        if !ended {
            let unfinished = [literals].into_iter().chain(&self.spared).map(|it| it.first_unfinished(text, from));
            until = unfinished.fold(Shortened::first_unfinished(literals, text, from), usize::min);
        }
        let until = shapes::find(text, from..until, ended, &mut |_, span| spans.secret.push(span));
        let mut known = Vec::new();
        literals.find(text, from..until, &mut known);
        self.shortened.find(literals, text, from..until, &mut known);
        if let Some(spared) = &self.spared {
            spans.spared.retain(|path| path.end > from);
            spared.find(text, from..until, &mut spans.spared);
            spans.spared.sort_unstable_by_key(|path| path.start);
            known.retain(|secret| {
                let before = &spans.spared[..spans.spared.partition_point(|path| path.start <= secret.start)];
                let mut near = before.iter().rev().take_while(|path| path.start + literals::PIECE > secret.start);
                !near.any(|path| secret.end <= path.end)
            });
        }
        spans.secret.append(&mut known);
        until
    }
}

/// Enough of a path to tell it from the bare secret: the name that holds that, without its ending, since tools also
/// write `tests.test_postgres`. A name that is only the secret takes what follows it along.
fn telling_part(path: &[u8], secret: Range<usize>) -> Option<&[u8]> {
    let in_name = |byte: &&u8| !b"/.".contains(byte);
    let name_end = |from: usize| from + path[from..].iter().take_while(in_name).take(16).count();
    let start = secret.start - path[..secret.start].iter().rev().take_while(in_name).take(16).count();
    let name = start..name_end(secret.end);
    let part = if name == secret { start..name_end(path.len().min(secret.end + 1)) } else { name };
    let part = if part == secret { part.start.saturating_sub(2)..part.end } else { part };
    (part != secret).then(|| &path[part])
}

/// Whether the text holds a known kind of token, a private key or a URL with a password.
pub(super) fn holds_shape(text: &[u8]) -> bool {
    let mut found = false;
    each_shape(text, 0..text.len(), &mut |_, _| found = true);
    found
}

/// Visits those whose prefix lies within `starts`.
pub(super) fn each_shape(text: &[u8], starts: Range<usize>, visit: &mut impl FnMut(Shape, Range<usize>)) {
    shapes::find(text, starts, true, visit);
}

/// Whether what looks like a token is likely a chance within longer data.
pub(super) fn is_part_of_base64(text: &[u8], place: &Range<usize>) -> bool {
    let in_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let before = &text[place.start.saturating_sub(16)..place.start];
    before.len() == 16 && before.iter().chain(&text[place.clone()]).all(in_base64)
}

/// The public beginnings of known kinds of token.
pub(super) fn token_prefixes() -> impl Iterator<Item = &'static str> {
    let is_token = |kind: &tokens::Kind| matches!(kind, tokens::Kind::Token(..) | tokens::Kind::Word(..));
    tokens::SHAPES.iter().filter(move |(_, kind)| is_token(kind)).map(|(prefix, _)| *prefix)
}

#[cfg(test)]
mod tests;
