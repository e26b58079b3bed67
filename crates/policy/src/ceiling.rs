//! The administrator's ceiling over the policy and the options alike.

use std::path::Path;

use super::error::{Invalid, PolicyError};
use super::keys::Narrow;
use super::narrow::narrow;
use super::{Key, Layer, Origin, Policy, Runner, Widening};

pub const FILE: &str = "/etc/contain-tests/policy.yml";

/// Lowers defaults to the ceiling, and refuses an explicit request for more.
pub(super) fn apply(
    policy: &mut Policy,
    layer: &Layer,
    workspace: &Path,
    runner: &Runner<'_>,
) -> Result<(), PolicyError> {
    let mut ceiling = Policy::default();
    layer.apply(&mut ceiling, workspace)?;
    runner.close(&mut ceiling.network);
    let network = &policy.network;
    let allowed = network.allow.iter().map(|rule| (Key::NetworkAllow, &rule.value, &rule.origin));
    let by_url = network.http.rules.iter().map(|rule| (Key::NetworkHttp, &rule.hosts, &rule.origin));
    let denial = |rule| ceiling.network.deny.iter().find(|deny| deny.covers(rule));
    for (key, rule, origin) in allowed.chain(by_url) {
        if let Some(deny) = denial(rule) {
            let ceiling = format!("{}, which denies {}", deny.origin, deny.value);
            return Err(refuse(key, &rule.to_string(), origin, &ceiling));
        }
    }
    if let Some(rule) = network.http.record.iter().find(|rule| denial(rule).is_some() || !ceiling.network.grants(rule))
    {
        return Err(beyond(Key::NetworkAllow, &rule.to_string(), FILE).at("--record"));
    }
    // To `narrow`, no databases means no opinion.
    if let Some(database) = policy.databases.first()
        && layer.mentions(Key::Databases)
        && ceiling.databases.is_empty()
    {
        return Err(refuse(Key::Databases, &database.to_string(), &database.origin, FILE));
    }
    policy.network_ceiling = Some(ceiling.network.clone());
    runner.close_what_might_open(&mut ceiling.network, &policy.network);
    let binds = |key: Key| matches!(key.declaration().narrow, Narrow::Always(_)) || layer.mentions(key);
    let excess = narrow(policy, &ceiling, &binds)?;
    match excess.iter().find(|widening| !widening.is_removal) {
        Some(Widening { key: key @ (Key::Backend | Key::Image), value, origin, .. }) => {
            let required = policy.values(*key).pop().unwrap_or_else(|| policy.backend.to_string().into());
            Err(refuse(*key, value, origin, &format!("{FILE}, which requires {}", *required)))
        }
        Some(widening) => Err(refuse(widening.key, &widening.value, &widening.origin, FILE)),
        None => Ok(()),
    }
}

fn refuse(key: Key, value: &str, origin: &Origin, ceiling: &str) -> PolicyError {
    beyond(key, value, ceiling).for_key(key, origin)
}

fn beyond(key: Key, value: &str, ceiling: &str) -> Invalid {
    let cause = format!("{value} goes beyond {} in this runner's ceiling, {ceiling}", key.path());
    Invalid::new(cause, "remove it, or ask the runner's administrator to allow it")
}
