//! Finds risky code in one test file. Every language is lowered to one model, which the rules read.

mod language;
mod lower;
mod mocks;
mod model;
mod names;
mod parse;
mod rules;
mod sdks;
mod silence;

use std::collections::HashSet;
use std::path::Path;

use policy::finding::Finding;

pub use language::Language;
use mocks::Surroundings;
pub use parse::parse;

/// What the rules need to know besides the file.
pub struct Context<'a> {
    pub is_secret: &'a (dyn Fn(&str) -> bool + Sync),
    /// Takes a host, an IPv6 address without brackets, and the port if it is known.
    pub is_denied: &'a (dyn Fn(&str, Option<u16>) -> bool + Sync),
    /// Whether the policy lets some host with this ending, such as `.amazonaws.com`, be reached or answered.
    pub opens_domain: &'a (dyn Fn(&str) -> bool + Sync),
    /// Whether the policy gives the tests this variable.
    pub is_provided: &'a (dyn Fn(&str) -> bool + Sync),
    pub has_database: bool,
    pub workspace: &'a Path,
    /// Another file by its repository-relative path, for `conftest.py` and set-up files.
    pub read: &'a (dyn Fn(&Path) -> Option<String> + Sync),
}

#[derive(Debug, Default)]
pub struct Analysis {
    pub findings: Vec<Finding>,
    /// How many findings a comment silenced.
    pub silenced: u64,
    /// The line of the first stretch that does not parse.
    pub unparsed: Option<u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum Skipped {
    #[error("its syntax nests more than {} levels deep", lower::MAX_DEPTH)]
    TooDeep,
    #[error("parsing it took more than {} seconds", parse::MAX_PARSE_TIME.as_secs())]
    TooSlow,
    #[error("its grammar could not be loaded: {0}")]
    NoGrammar(#[from] tree_sitter::LanguageError),
}

/// `path` is relative to the repository root.
pub fn analyse(path: &Path, language: Language, source: &str, context: &Context) -> Result<Analysis, Skipped> {
    let tree = parse(path, language, source)?;
    let mut analysis = Analysis { unparsed: parse::first_error(&tree), ..Analysis::default() };
    if !rules::may_apply(source) {
        return Ok(analysis);
    }
    let model = lower::lower(&tree, language, source)?;
    let mut surroundings = None;
    let mut seen = HashSet::new();
    for (order, event) in model.events.iter().enumerate() {
        for rules::Suspect { finding, excuses } in rules::check(event, context) {
            let surroundings = surroundings.get_or_insert_with(|| Surroundings::new(path, &model, context));
            if surroundings.mock_any(&excuses, event.scope, order)
                || !seen.insert((event.line, finding.rule, finding.subject.clone()))
            {
                continue;
            }
            if model.silences.cover(event, finding.rule) {
                analysis.silenced += 1;
            } else {
                let file = Some(path.to_string_lossy().into_owned());
                analysis.findings.push(Finding { file, line: Some(event.line), ..finding });
            }
        }
    }
    analysis.findings.sort_by_key(|finding| (finding.line, finding.rule));
    Ok(analysis)
}
