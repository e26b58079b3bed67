//! The JSON of mocha, RSpec and Dart. They print it, so the tests' own output may stand around it.

mod dart;
mod mocha;
mod rspec;

use std::fmt;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::de::{self, DeserializeOwned, IgnoredAny};

use super::excerpt::Excerpt;
use super::tally::Tally;

/// A file is held whole.
pub const MAX_BYTES: usize = 64 << 20;
const TRUNCATED: &str = "it is truncated: it ends before the run does";

/// How each runner's report begins.
static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    let mocha = r#"(?<mocha>"stats"\s*:\s*\{\s*"suites")"#;
    let rspec = r#"(?<rspec>"version"\s*:\s*"[\w.]{1,30}"\s*,\s*"(?:examples|messages|seed)")"#;
    Regex::new(&format!(r#"(?-u)\{{\s*(?:{mocha}|{rspec}|"protocolVersion"\s*:)"#)).expect("the pattern is valid")
});

/// JavaScript can write half a surrogate pair, which is no text. The other two branches step over what is whole.
static HALF_A_PAIR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)(?<whole>\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w").expect("the pattern is valid")
});

pub fn is_in(text: &[u8]) -> bool {
    OPENING.is_match(text)
}

/// A script may have run several suites into one file.
pub fn read(text: &[u8], tally: &mut Tally) -> Result<(), String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is JSON of more than {} MiB", MAX_BYTES >> 20));
    }
    let mut text = &*HALF_A_PAIR.replace_all(text, &b"$whole"[..]);
    while let Some(opening) = OPENING.captures(text) {
        text = &text[opening.get_match().start()..];
        match (opening.name("mocha"), opening.name("rspec")) {
            (Some(_), _) => mocha::count(take(&mut text, "mocha")?, tally),
            (_, Some(_)) => rspec::count(take(&mut text, "RSpec")?, tally),
            _ => dart::count(&mut text, tally)?,
        }
    }
    Ok(())
}

/// serde's own messages quote the file, and so could quote part of a secret.
fn take<T: DeserializeOwned>(text: &mut &[u8], runner: &str) -> Result<T, String> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let value = values.next().ok_or(TRUNCATED)?.map_err(|error| match error.is_eof() {
        true => TRUNCATED.to_owned(),
        false => format!("line {} of its JSON is not as {runner}'s `json` reporter writes it", error.line()),
    })?;
    *text = &text[values.byte_offset()..];
    Ok(value)
}

fn trace<'a>(lines: impl IntoIterator<Item = &'a str>) -> Excerpt {
    let mut trace = Excerpt::default();
    lines.into_iter().flat_map(|line| [line, "\n"]).for_each(|text| trace.push(text.as_bytes()));
    trace
}

/// A string. Anything else reads as empty: a runner copies whatever a test has put into its error.
#[derive(Default)]
struct Text(String);

impl<'de> de::Deserialize<'de> for Text {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Text {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| self)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, entries: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| self)
    }
}
