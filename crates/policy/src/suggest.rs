//! The narrowest policy for what some runs were seen to do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::Value;

use super::{Host, HttpRule, Key, Name, NetRule, NetworkPolicy, Preset, Reason, Target, is_private};

/// Takes text from result folders, which is untrusted: whatever is no target or name is passed over.
#[derive(Default)]
pub struct Suggestion {
    needs_loopback: bool,
    needs_private: bool,
    allow: BTreeSet<String>,
    expect: BTreeSet<String>,
    drop: BTreeSet<String>,
    closed: BTreeSet<String>,
    variables: BTreeSet<String>,
    /// For each URL, its methods.
    requests: BTreeMap<String, BTreeSet<String>>,
    stubs: BTreeMap<String, String>,
    injections: BTreeMap<String, String>,
    recordings: Option<String>,
}

fn rule_for(target: &str) -> Option<String> {
    let rule = target.parse::<Target>().map(|target| NetRule::from(target).to_string());
    rule.or_else(|_| Name::parse(target).map(|name| name.to_string())).ok()
}

impl Suggestion {
    /// `was_closed`: the run refused it for a reason that no ordinary rule should override.
    pub fn connection(&mut self, target: &str, was_closed: bool) {
        let Ok(target) = target.parse::<Target>() else { return };
        let is_closed = was_closed || matches!(NetworkPolicy::default().judge(&target).reason, Reason::Closed(_));
        match target.host {
            _ if is_closed => _ = self.closed.insert(target.to_string()),
            // Services get other addresses and ports from one job to the next, so a preset suits them.
            Host::Address(address) if address.is_loopback() => self.needs_loopback = true,
            Host::Address(address) if is_private(address) => self.needs_private = true,
            _ => _ = self.allow.insert(NetRule::from(target).to_string()),
        }
    }

    /// For a target that was expected to be blocked, or a name that was looked up and never used.
    pub fn stays_blocked(&mut self, target: &str) {
        self.expect.extend(rule_for(target));
    }

    pub fn stays_dropped(&mut self, target: &str) {
        self.drop.extend(rule_for(target));
    }

    /// For a removed variable without which a test was skipped. A pattern is no name.
    pub fn variable(&mut self, name: &str) {
        if !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
            self.variables.insert(name.into());
        }
    }

    /// Takes a request that went out or was denied, as `METHOD URL`.
    pub fn request(&mut self, request: &str) {
        // A redacted part of the path is the only `*` that a run writes, and it is no reason to open more than a segment.
        let Ok(rule) = request.replace("***", "*").parse::<HttpRule>().map(|rule| rule.to_string()) else { return };
        if let Some((method, url)) = rule.split_once(' ').filter(|(method, url)| *method != "*" && !url.contains("**"))
        {
            self.requests.entry(url.into()).or_default().insert(method.into());
        }
    }

    /// Keeps what answered a run's requests in the real servers' place, and what gave them keys.
    pub fn carry_over(&mut self, policy: &Value) {
        let value = |key: Key| key.path().split('.').fold(policy, |section, name| &section[name]);
        for (key, own) in [(Key::NetworkStubs, &mut self.stubs), (Key::EnvInject, &mut self.injections)] {
            let entries = value(key).as_object().into_iter().flatten();
            own.extend(entries.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))));
        }
        self.recordings = value(Key::NetworkRecordings).as_str().map(String::from).or(self.recordings.take());
    }

    pub fn to_yaml(&self) -> String {
        let preset = match (self.needs_private, self.needs_loopback) {
            (true, _) => Preset::Private,
            (false, true) => Preset::Loopback,
            (false, false) => Preset::None,
        };
        let mut text = format!(
            "# Review each line: this allows whatever the tests tried.\nversion: 1\nnetwork:\n  preset: {preset}\n"
        );
        let requests = self
            .requests
            .iter()
            .map(|(url, methods)| format!("{} {url}", Vec::from_iter(methods.iter().map(String::as_str)).join(",")));
        let lists =
            [("allow", &self.allow), ("http", &requests.collect()), ("expect", &self.expect), ("drop", &self.drop)];
        for (key, rules) in lists.into_iter().filter(|(_, rules)| !rules.is_empty()) {
            _ = writeln!(text, "  {key}:");
            rules.iter().for_each(|rule| _ = writeln!(text, "    - {}", quoted(rule)));
        }
        text += &mapping("stubs", &self.stubs);
        self.recordings.iter().for_each(|folder| _ = writeln!(text, "  recordings: {}", quoted(folder)));
        self.closed.iter().for_each(|target| _ = writeln!(text, "  # Tried, and left closed on purpose: {target}"));
        if !self.variables.is_empty() || !self.injections.is_empty() {
            text += "env:\n";
        }
        if !self.variables.is_empty() {
            text += "  # Tests were skipped without these. Move one to `deny` if the skip is intended.\n  allow:\n";
            self.variables.iter().for_each(|name| _ = writeln!(text, "    - {}", quoted(name)));
        }
        text + &mapping("inject", &self.injections)
    }
}

fn quoted(text: &str) -> Value {
    text.into()
}

fn mapping(key: &str, entries: &BTreeMap<String, String>) -> String {
    let lines = entries.iter().map(|(name, value)| format!("    {}: {}\n", quoted(name), quoted(value)));
    if entries.is_empty() { String::new() } else { format!("  {key}:\n{}", String::from_iter(lines)) }
}
