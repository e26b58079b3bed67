//! Which files and tests a search is about.

use std::path::{Path, PathBuf};

/// What may stand before and after a name within a test's full name.
const BEFORE: [&str; 3] = ["::", " > ", "."];
const AFTER: [&str; 4] = ["::", " > ", "[", "/"];

#[derive(Debug, Default)]
pub struct Query {
    /// A file or a folder, relative to the repository's root.
    pub file: Option<PathBuf>,
    pub test: Option<String>,
}

impl Query {
    pub fn is_open(&self) -> bool {
        self.file.is_none() && self.test.is_none()
    }

    pub(super) fn wants_file(&self, path: &str) -> bool {
        self.file.as_ref().is_none_or(|wanted| Path::new(path).starts_with(wanted))
    }

    /// Without `file`, a test is taken to be in the file that its name starts with.
    pub(in crate::report) fn wants_test(&self, test: &str, file: Option<&str>) -> bool {
        let parts = test.split_once("::").filter(|(file, _)| file.contains('.'));
        let file = file.or(parts.map(|(file, _)| file));
        let is_in_file = self.file.is_none() || file.is_some_and(|file| self.wants_file(file));
        let ends_a_part = |rest: &str| rest.is_empty() || AFTER.iter().any(|mark| rest.starts_with(mark));
        let name = parts.map_or(test, |(_, name)| name);
        is_in_file
            && self.test.as_deref().is_none_or(|wanted| {
                let is_in_name = name.match_indices(wanted).any(|(at, _)| {
                    (at == 0 || BEFORE.iter().any(|mark| name[..at].ends_with(mark)))
                        && ends_a_part(&name[at + wanted.len()..])
                });
                is_in_name || (wanted.contains('.') && test.strip_prefix(wanted).is_some_and(ends_a_part))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_whole_parts_only() {
        let matches = |wanted: &str, test| Query { test: Some(wanted.into()), file: None }.wants_test(test, None);
        let test = "tests/test_pay.py::TestCard::test_charge[2]";
        for wanted in [test, "test_charge", "test_charge[2]", "TestCard", "tests/test_pay.py::TestCard::test_charge"] {
            assert!(matches(wanted, test), "{wanted}");
        }
        for wanted in ["charge", "test_char", "test_charge[3]", "tests", "py", "test_pay"] {
            assert!(!matches(wanted, test), "{wanted}");
        }
        assert!(matches("adds an item", "a.test.js::cart > adds an item"));
        assert!(matches("TestSum", "example.com/m.TestSum/zero"));
    }
}
