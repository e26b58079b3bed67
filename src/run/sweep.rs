//! What the sweep for secrets needs to know of the job, and what the run learns from it.

use std::path::PathBuf;

use policy::{Globs, Origin, Policy, Setting};

use super::Outer;
use crate::sandbox::FileView;
use crate::secrets::files::{Search, own_values};
use crate::secrets::{Environment, Redactor};

const MOST_LISTED: usize = 1000;

/// Looks for the secrets of the variables that the tests do not get, and for these passwords.
pub fn search(outer: &Outer, environment: &Environment, passwords: &[(String, String)]) -> Search {
    let withheld = environment.withheld(&outer.0);
    let passwords = passwords.iter().map(|(name, value)| (name.into(), value.into()));
    Search::new(&Vec::from_iter(withheld.chain(passwords).flat_map(|(name, value)| own_values(&name, &value))))
}

/// The values that the policy or the workflow gives the tests on purpose.
pub fn given_values(environment: &Environment, policy: &Policy) -> Vec<String> {
    let given = environment.passed.iter().filter(|(name, _)| environment.passes_on_purpose(&name.to_string_lossy()));
    // In a file, `STRIPE_KEY: api.stripe.com` looks like a secret.
    let injections = policy.network.http.injections.iter().map(|injection| injection.value.to_string());
    given.map(|(_, value)| value.to_string_lossy().into_owned()).chain(injections).collect()
}

/// A pattern that an option gives counts, whatever the baseline says.
pub fn test_files(policy: &Policy) -> Globs {
    let counts = |it: &&Setting<String>| it.origin == Origin::Option || !policy.files.unreviewed_tests.contains(it);
    Globs::parse(policy.tests.patterns().filter(counts).map(|pattern| &pattern.value)).unwrap_or_default()
}

pub fn redactor(known: &Redactor, view: &FileView) -> Redactor {
    known.with_values(&view.secrets).sparing(view.commits.iter().flat_map(|commit| commit.paths()))
}

pub fn listed(hidden_files: &[PathBuf]) -> Vec<String> {
    hidden_files.iter().take(MOST_LISTED).map(|path| path.to_string_lossy().into_owned()).collect()
}
