//! Recognises the job's secrets in the environment of another process.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::{Environment, OUR_OWN, plain};
use crate::secrets::files::own_values;
use crate::secrets::{allow_list, looks_secret, values};

const SHORTEST_ISSUED: usize = 12;
const FAKE_MARKS: [&str; 7] = ["test", "fake", "dummy", "example", "mock", "insecure", "placeholder"];

/// The values that a run keeps from its tests as secret. It has no `Debug`, on purpose.
pub struct RemovedSecrets {
    /// Secret under any name, and inside any text.
    distinctive: Vec<String>,
    /// Too short or too ordinary for that, and so secret only under their own name.
    named: BTreeMap<String, String>,
    is_act: bool,
}

impl RemovedSecrets {
    /// `is_public` tells the text that the workflow spells out.
    pub fn new(
        outer: &BTreeMap<OsString, OsString>,
        environment: &Environment,
        is_public: impl Fn(&str) -> bool,
    ) -> Self {
        let is_act = outer.get(OsStr::new("ACT")).is_some_and(|value| value == "true");
        let mut secrets = Self { distinctive: Vec::new(), named: BTreeMap::new(), is_act };
        let facts = outer.iter().filter(|(name, _)| allow_list::is_fact(&name.to_string_lossy()));
        let facts: Vec<_> = facts.map(|(_, value)| value.to_string_lossy()).collect();
        for (name, value) in outer {
            let is_passed = environment.passed.get(name) == Some(value);
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let is_filled = environment.from_secrets.contains(&*name) && !value.trim().is_empty();
            if !is_filled && (is_passed || secrets.is_no_secret(&name, &value)) {
                continue;
            }
            let mut parts = own_values(if is_filled { "SECRET" } else { &name }, &value);
            parts.retain(|part| !is_public(part.trim()));
            let is_key_file = looks_secret(&name) && values::is_path(&name, &value) && Path::new(&*value).is_file();
            if is_filled || !parts.is_empty() || (is_key_file && !is_public(&value)) {
                secrets.named.insert(name.into_owned(), value.into_owned());
            }
            parts.retain(|part| !is_word(part) && !facts.iter().any(|fact| fact.contains(part)));
            secrets.distinctive.append(&mut parts);
        }
        secrets
    }

    /// Whether the variable holds one of these values, or a live token that is not public.
    pub fn are_in(&self, name: &str, value: &str, is_public: impl Fn(&str) -> bool) -> bool {
        let is_token = || plain::holds_live_token(value) && !is_public(value.trim());
        let holds_one = || self.distinctive.iter().any(|secret| value.contains(secret));
        self.named.get(name).is_some_and(|secret| secret == value)
            || (!self.is_no_secret(name, value) && (holds_one() || is_token()))
    }

    /// Whether the variable holds what a service would issue: a secret by its name, and no phrase or stand-in.
    pub fn may_be(&self, name: &str, value: &str) -> bool {
        let is_issued = |part: &String| {
            let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
            let is_mixed = kinds.iter().filter(|kind| part.as_bytes().iter().skip(1).any(kind)).count() > 1;
            part.len() >= SHORTEST_ISSUED && is_mixed && !FAKE_MARKS.iter().any(|it| part.to_lowercase().contains(it))
        };
        !self.is_no_secret(name, value) && own_values(name, value).iter().any(is_issued)
    }

    /// What the runner, an action or an image gives every process, unasked.
    fn is_no_secret(&self, name: &str, value: &str) -> bool {
        name.starts_with("ACTIONS_")
            || name.starts_with(OUR_OWN)
            || (self.is_act && name == "GITHUB_TOKEN")
            // setup-node's stand-in for a registry's token.
            || value.bytes().all(|byte| b"X-".contains(&byte))
            // The official images of Python and PHP have the fingerprints of their releases' keys here.
            || (name.starts_with("GPG_KEY") && value.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b' '))
    }
}

fn is_word(text: &str) -> bool {
    text.len() < 16 && text.bytes().skip(1).all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}
