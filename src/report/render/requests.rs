//! The summary's list of each test's HTTP requests.

use std::collections::BTreeMap;

use super::by_test::times;
use super::escape::code;
use crate::report::Requested;

/// One block for each test.
pub fn blocks(requests: &[Requested]) -> impl Iterator<Item = String> {
    let mut by_test = BTreeMap::<_, String>::new();
    for Requested { test, request, source, count } in requests {
        *by_test.entry(test).or_default() += &format!("  - {}{} ({})\n", code(request), times(*count), source.name());
    }
    let name = |test: &Option<String>| test.as_deref().map_or("_No known test_".into(), code);
    by_test.into_iter().map(move |(test, lines)| format!("- {}\n{lines}", name(test)))
}
