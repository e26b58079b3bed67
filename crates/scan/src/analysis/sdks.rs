//! The SDKs whose calls go out with no URL in sight. `sdks.toml` lists them.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use globset::GlobSet;
use serde::Deserialize;

use super::Language;
use super::names::globs;

/// What most SDKs call the options that send a client elsewhere.
const ENDPOINTS: &str = "base_url baseURL baseUrl api_base endpoint host http_client httpClient fetch transport";
/// Replacing one of these still lets the calls go out.
const SETTINGS: &str =
    "api_key apiKey api_version enable_telemetry log max_network_retries organization region timeout";
/// As in a project's own `STRIPE_SECRET_KEY`.
const CREDENTIALS: [&str; 4] = ["_KEY", "_TOKEN", "_SECRET", "_SID"];

static SDKS: LazyLock<BTreeMap<String, Sdk>> =
    LazyLock::new(|| toml::from_str(include_str!("sdks.toml")).expect("the built-in list is valid"));

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sdk {
    pub host: Option<String>,
    python: String,
    javascript: String,
    local: String,
    words: String,
    endpoints: String,
    #[serde(skip)]
    compiled: OnceLock<[GlobSet; 3]>,
}

/// Every SDK's words, as alternatives for a regular expression.
pub fn triggers() -> String {
    SDKS.values().flat_map(|sdk| sdk.words.split_whitespace()).collect::<Vec<_>>().join("|")
}

/// The SDKs that a dotted path or a module's name mentions, each with its name.
pub fn named_in(path: &str) -> impl Iterator<Item = (&'static str, &'static Sdk)> {
    let is_named = |sdk: &Sdk| {
        let mut parts = path.split(['.', '/', '-', '@', '_', '$']);
        parts.any(|part| sdk.words.split_whitespace().any(|word| word.eq_ignore_ascii_case(part)))
    };
    SDKS.iter().map(|(name, sdk)| (name.as_str(), sdk)).filter(move |(_, sdk)| is_named(sdk))
}

pub fn is_setting(member: &str) -> bool {
    SETTINGS.split(' ').any(|name| name == member) || CREDENTIALS.iter().any(|end| member.ends_with(end))
}

impl Sdk {
    pub fn endpoints(&self) -> Vec<&str> {
        self.endpoints.split_whitespace().chain(ENDPOINTS.split_whitespace()).collect()
    }

    /// Whether this call sends a request, rather than preparing one or using its answer.
    pub fn sends(&self, language: Language, path: &str) -> bool {
        let compile = || [&self.python, &self.javascript, &self.local].map(|list| globs(list.split_whitespace()));
        let [python, javascript, local] = self.compiled.get_or_init(compile);
        let calls = match language {
            Language::Python => python,
            Language::JavaScript => javascript,
            _ => return false,
        };
        let sends = |path: &str| calls.is_match(path) && !local.is_match(path);
        sends(path) && !path.match_indices('.').any(|(end, _)| sends(&path[..end]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_glob_compiles_and_has_one_of_its_sdks_words() {
        for (name, sdk) in SDKS.iter() {
            assert!(!sdk.sends(Language::Python, "print"));
            for glob in sdk.python.split_whitespace().chain(sdk.javascript.split_whitespace()) {
                assert!(named_in(&glob.replace(['{', '}', ','], ".")).any(|(found, _)| found == name), "{glob}");
            }
        }
    }
}
