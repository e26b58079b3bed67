//! Tables of library names.

use std::sync::OnceLock;

use globset::{GlobBuilder, GlobSet};

use super::Language;
use super::model::Event;

/// For each language, globs over dotted paths with spaces between them. They are compiled on first use.
pub struct Names {
    rows: &'static [(Language, &'static str)],
    compiled: [OnceLock<GlobSet>; 6],
}

impl Names {
    pub const fn new(rows: &'static [(Language, &'static str)]) -> Self {
        Self { rows, compiled: [const { OnceLock::new() }; 6] }
    }

    pub fn has(&self, language: Language, path: &str) -> bool {
        let compile = || {
            let rows = self.rows.iter().filter(|row| row.0 == language);
            globs(rows.flat_map(|row| row.1.split_whitespace()))
        };
        self.compiled[language as usize].get_or_init(compile).is_match(path)
    }

    pub fn matches(&self, event: &Event) -> bool {
        self.has(event.language, &event.path)
    }
}

pub fn globs<'a>(patterns: impl Iterator<Item = &'a str>) -> GlobSet {
    let globs = patterns.map(|pattern| GlobBuilder::new(pattern).empty_alternates(true).build());
    globs.collect::<Result<Vec<_>, _>>().and_then(GlobSet::new).expect("the built-in globs are valid")
}
