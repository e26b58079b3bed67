//! The fields that a recording says not to compare, in `_ignore`.

use crate::PLACEHOLDER;
use crate::fields::{BODY, Field, Fields, METHOD, PATH, names};
use crate::scrub::named::NamedValues;

const MOST_PATTERNS: usize = 100;

/// Each pattern is a list of names, in lower case.
#[derive(Default, Hash)]
pub struct Ignore(Vec<Vec<String>>);

impl Ignore {
    pub fn parse(texts: &[String]) -> Result<Self, String> {
        if texts.len() > MOST_PATTERNS {
            return Err(format!("_ignore names more than the limit of {MOST_PATTERNS} fields"));
        }
        let pattern = |text: &String| {
            let name = |name: &str| if name == "$" { "body".into() } else { name.to_ascii_lowercase() };
            let names = Vec::from_iter(names(text.trim()).map(name));
            match &*Vec::from_iter(names.iter().map(String::as_str)) {
                [] => Err("_ignore holds an empty name".to_owned()),
                ["path", number] if number.parse::<u8>().is_ok_and(|it| it > 0) => Ok(names),
                ["path", ..] => {
                    Err("_ignore takes path.2 for the URL's second segment, or body.path for a field".into())
                }
                _ => Ok(names),
            }
        };
        let mut patterns = texts.iter().map(pattern).collect::<Result<Vec<_>, _>>()?;
        patterns.sort();
        Ok(Self(patterns))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a pattern ends at this field.
    pub fn names(&self, fields: &Fields, at: usize) -> bool {
        let fits = |pattern: &Vec<String>| {
            let is_rooted = matches!(&*pattern[0], "path" | "query" | "body");
            let mut line = std::iter::successors(Some(&fields.0[at]), |field| Some(&fields.0[field.parent?]));
            let mut top = None;
            let is_named = pattern.iter().rev().all(|name| {
                top = line.next();
                top.is_some_and(|field| name == "*" || name.eq_ignore_ascii_case(&field.name))
            });
            is_named && top.is_some_and(|field: &Field| field.parent.is_none() == is_rooted)
        };
        at != METHOD && self.0.iter().any(fits)
    }

    /// Puts the placeholder where it names a part of a value: a segment of the path, or an element of a body of text.
    pub fn blank(&self, fields: &mut Fields) {
        if self.is_empty() {
            return;
        }
        let mut segments = Vec::from_iter(fields.path().split(|byte| *byte == b'/'));
        for pattern in self.0.iter().filter(|pattern| pattern[0] == "path") {
            if let Some(segment) = pattern[1].parse().ok().and_then(|number: usize| segments.get_mut(number)) {
                *segment = PLACEHOLDER.as_bytes();
            }
        }
        fields.0[PATH].value = Some(segments.join(&b'/'));
        if let Some(body) = &mut fields.0[BODY].value {
            let is_named = |name: &[u8]| {
                self.0
                    .iter()
                    .map(|it| it.strip_prefix(&["body".to_owned()]).unwrap_or(it))
                    .any(|pattern| matches!(pattern, [only] if only.as_bytes().eq_ignore_ascii_case(name)))
            };
            let places = NamedValues::new(body, false).filter(|it| is_named(it.name)).map(|it| it.place).collect();
            *body = crate::scrub::mask(body, places, false);
        }
    }
}
