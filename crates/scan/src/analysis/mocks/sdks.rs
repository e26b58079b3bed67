//! The ways to keep an SDK's calls from going out.

use super::Mocked;
use super::recognise::PATCHES;
use crate::analysis::Language::{JavaScript, Python};
use crate::analysis::model::{Action, Event, Value};
use crate::analysis::sdks::{Sdk, is_setting, named_in};

/// Words in the names of libraries, helpers and fixtures that stand in for an SDK.
const STAND_INS: [&str; 5] = ["mock", "stub", "fake", "localstack", "openai_responses"];

pub fn mocked_by(event: &Event) -> Vec<Mocked> {
    if !matches!(event.language, Python | JavaScript) {
        return Vec::new();
    }
    let (first, second) = (event.argument(0, &["target"]), event.positional().nth(1));
    let is_stand_in = || STAND_INS.iter().any(|word| event.path.to_ascii_lowercase().contains(word));
    let replaced = match event.action {
        Action::Call if PATCHES.matches(event) => format!("{}.{}", spelling(first), spelling(second)),
        Action::Assign => event.path.to_string(),
        // As in `mockClient(S3Client)`, or a fixture `mock_stripe` that is not in sight.
        _ if is_stand_in() => format!("{}.{}", event.path, first.and_then(|it| it.atom.name()).unwrap_or_default()),
        _ => String::new(),
    };
    let replaced = named_in(&replaced).filter(|_| !replaced.split('.').any(is_setting));
    let redirected = named_in(&event.path).filter(|(_, sdk)| redirects(event, sdk));
    replaced.chain(redirected).map(|(name, _)| Mocked::Sdk(name)).collect()
}

fn spelling(value: Option<&Value>) -> &str {
    value.and_then(|value| value.text().or(value.atom.name())).unwrap_or_default()
}

/// As in `mail.setClient(client)` or `AWS.config.update({ endpoint })`.
fn redirects(event: &Event, sdk: &Sdk) -> bool {
    let endpoints = sdk.endpoints();
    let is_setter = event.method().starts_with("set") && endpoints.contains(&event.method());
    is_setter || event.path.contains(".config.") && event.option(&endpoints).is_some()
}
