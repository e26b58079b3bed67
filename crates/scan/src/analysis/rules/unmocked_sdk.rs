//! `unmocked-network` for a call that an SDK sends to its maker.

use super::Suspect;
use super::unmocked_network::{Target, parse_url};
use crate::analysis::mocks::Mocked;
use crate::analysis::model::Event;
use crate::analysis::{Context, Language, sdks};

const HTTPS: Option<u16> = Some(443);

pub fn check(event: &Event, context: &Context) -> Option<Suspect> {
    let (name, sdk) = sdks::named_in(&event.path).find(|(_, sdk)| sdk.sends(event.language, &event.path))?;
    let endpoints = sdk.endpoints();
    let variables = endpoints.iter().filter(|name| name.starts_with(char::is_uppercase));
    // The call's own arguments are the request's: a webhook may well have a `host`.
    let option = event.receiver.iter().find(|part| part.key.as_deref().is_some_and(|key| endpoints.contains(&key)));
    let mut excuses = vec![Mocked::Network, Mocked::Sdk(name)];
    let target = match (option, &sdk.host) {
        (Some(endpoint), _) => parse_url(endpoint.atom.text()?)?,
        (None, None) => parse_url(event.receiver.first()?.atom.text()?)?,
        (None, Some(_)) if variables.clone().any(|name| (context.is_provided)(name)) => return None,
        (None, Some(host)) => {
            excuses.extend(variables.map(|name| Mocked::Variable((*name).into())).chain([Mocked::Environment]));
            Target { host: host.clone(), port: HTTPS }
        }
    };
    // Which of the maker's hosts a call goes to is not worked out, so any of them counts.
    let is_denied = match target.host.strip_prefix('*') {
        Some(ending) => !(context.opens_domain)(ending) && (context.is_denied)(&format!("api{ending}"), HTTPS),
        None => (context.is_denied)(&target.host, target.port),
    };
    let is_open = is_denied && !has_manual_mock(event, context);
    is_open.then(|| Suspect { finding: target.finding(&format!("calls {name} at")), excuses })
}

/// Jest replaces a package with its namesake in `__mocks__`, unasked.
fn has_manual_mock(event: &Event, context: &Context) -> bool {
    let package = event.path.split('.').next().unwrap_or_default();
    let paths = ["", "src/"].map(|root| ["js", "ts"].map(|ending| format!("{root}__mocks__/{package}.{ending}")));
    event.language == Language::JavaScript && paths.iter().flatten().any(|path| (context.read)(path.as_ref()).is_some())
}
