//! Replaces secrets with `***`.
//!
//! Whether a secret starts at some byte depends only on a bounded stretch of text around that byte. The output is the
//! input with the union of all secrets masked, so overlaps leave nothing and chunk borders make no difference.

mod anchors;
mod encodings;
mod literals;
mod shapes;
mod stream;
mod tokens;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::sync::OnceLock;

use super::values;
use literals::Literals;
pub use stream::Stream;

/// Knows the secrets of one environment. It has no `Debug`, on purpose.
pub struct Redactor {
    secrets: Vec<String>,
    literals: OnceLock<Literals>,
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
        secrets.sort_unstable();
        secrets.dedup();
        Redactor { secrets, literals: OnceLock::new() }
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut spans = Vec::new();
        self.find(text.as_bytes(), 0, true, &mut spans);
        if spans.is_empty() {
            return Cow::Borrowed(text);
        }
        let (mut stream, mut out) = (self.stream(), Vec::new());
        stream.push(text.as_bytes(), &mut out);
        stream.finish(&mut out);
        Cow::Owned(String::from_utf8_lossy(&out).into_owned())
    }

    pub fn stream(&self) -> Stream<'_> {
        Stream::new(self)
    }

    /// Returns the first position at or after `from` that cannot be judged before more text arrives, and adds the
    /// secrets that begin between the two.
    fn find(&self, text: &[u8], from: usize, ended: bool, spans: &mut Vec<Range<usize>>) -> usize {
        let literals =
            self.literals.get_or_init(|| Literals::new(self.secrets.iter().flat_map(|s| encodings::forms(s))));
        let until = if ended { text.len() } else { literals.first_unfinished(text, from) };
        let until = shapes::find(text, from..until, ended, spans);
        literals.find(text, from..until, spans);
        until
    }
}

/// Whether the text holds a known kind of token, a private key or a URL with a password.
pub(super) fn holds_shape(text: &[u8]) -> bool {
    let mut spans = Vec::new();
    shapes::find(text, 0..text.len(), true, &mut spans);
    !spans.is_empty()
}

/// The public beginnings of known kinds of token.
pub(super) fn token_prefixes() -> impl Iterator<Item = &'static str> {
    let is_token = |kind: &tokens::Kind| matches!(kind, tokens::Kind::Token(..) | tokens::Kind::Word(..));
    tokens::SHAPES.iter().filter(move |(_, kind)| is_token(kind)).map(|(prefix, _)| *prefix)
}

#[cfg(test)]
mod tests;
