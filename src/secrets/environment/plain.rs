//! What does not pass by itself, even if the workflow spells it out.

use std::ffi::OsStr;

use policy::Host;

use super::named_credentials;
use crate::secrets::{redact, values};

/// These steer later steps, run code in every process, or lead to a daemon or an agent.
const POWERFUL: &str = "GITHUB_ENV GITHUB_PATH GITHUB_OUTPUT GITHUB_STATE GITHUB_STEP_SUMMARY GITHUB_ARTIFACTS \
    GITHUB_ARTIFACTS_LIST GITHUB_EVENT_PATH BASH_ENV BASHOPTS SHELLOPTS LD_PRELOAD LD_AUDIT DOCKER_HOST DOCKER_CONTEXT \
    CONTAINER_HOST SSH_AUTH_SOCK SSH_ASKPASS GIT_ASKPASS GIT_SSH GIT_SSH_COMMAND";
const POWERFUL_FAMILIES: &str = "BASH_FUNC_ GIT_CONFIG ACTIONS_ CONTAIN_TESTS_";

const PROXY_ENDINGS: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY FTP_PROXY GRPC_PROXY SOCKS_PROXY RSYNC_PROXY";
const MIRRORS: &str = "GOPROXY GOSUMDB HF_ENDPOINT PLAYWRIGHT_DOWNLOAD_HOST RUSTUP_UPDATE_ROOT";
/// A package manager's setting names a proxy or a mirror if it has one of the words that follow.
const PACKAGE_MANAGERS: &str = "PIP_ PIPENV_ PDM_ UV_ POETRY_ CONDA_ MAMBA_ NPM_CONFIG_ PNPM_ YARN_ BUN_ COREPACK_ \
    CARGO_ RUSTUP_ BUNDLE_ MAVEN_ MVNW_ GRADLE_";
const REMOTE: &str = "PROXY INDEX REGISTR REPOSITOR URL SERVER LINKS CHANNEL";

/// `services` are the host names of the job's own service containers.
pub fn objection(name: &str, value: &str, services: &[String]) -> Option<&'static str> {
    let upper = name.to_ascii_uppercase();
    let any = |list: &str, test: fn(&str, &str) -> bool| list.split(' ').any(|entry| test(&upper, entry));
    let is_listed = |list| any(list, |name, entry| name == entry);
    let is_in_family = |list| any(list, |name, start| name.starts_with(start));
    Some(if is_listed(POWERFUL) || is_in_family(POWERFUL_FAMILIES) {
        "it steers the runner, runs code or leads to a daemon"
    } else if super::is_credential_pointer(name) || !named_credentials(name, OsStr::new(value)).is_empty() {
        "it points to a credential"
    } else if is_listed(MIRRORS)
        || any(PROXY_ENDINGS, |name, end| name.ends_with(end))
        || upper.split('_').any(|word| word == "MIRROR")
        || (is_in_family(PACKAGE_MANAGERS) && any(REMOTE, |name, word| name.contains(word)))
    {
        "it names a proxy or a package mirror"
    } else if holds_live_token(value) {
        "it holds a known kind of token or a private key"
    } else if has_password(value) && !hosts(value).all(|host| is_own(host, services)) {
        "it holds the password of a host that is not the job's own"
    } else {
        return None;
    })
}

pub(super) fn holds_live_token(value: &str) -> bool {
    // Passwords are judged by their host. Stripe's test keys and the keys in AWS's manuals open nothing real.
    let harmless = ["://", "password=", "k_test_", "EXAMPLE"];
    redact::holds_shape(harmless.iter().fold(value.to_owned(), |text, part| text.replace(part, " ")).as_bytes())
}

fn has_password(value: &str) -> bool {
    // Go's MySQL driver takes `user:password@tcp(host)`.
    let go_account = value.split_once("@tcp(").is_some_and(|(account, _)| account.contains(':'));
    go_account || values::url_passwords(value).chain(values::secret_settings(value)).next().is_some()
}

/// The hosts of the URLs and connection strings in a value, some with a port.
fn hosts(value: &str) -> impl Iterator<Item = &str> {
    let in_urls = value.split("://").skip(1).chain(value.split("@tcp(").skip(1)).filter_map(|rest| {
        let url = rest.split(|c: char| c.is_whitespace() || "\"'".contains(c)).next()?;
        // An `@` after the host, as in `?user=a@localhost`, must not hide that host.
        let authority = url.split(['/', '?', '#']).next()?;
        let has_port = authority.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
        let place = if authority.contains('@') || has_port { authority } else { url };
        place.rsplit('@').next()?.split(['/', '?', '#', ';', ')']).next()
    });
    let settings = value.split([' ', '\n', ';', '&', '?']).filter_map(|setting| setting.split_once('='));
    let names_host =
        |name: &str| ["host", "hostaddr", "server", "source"].iter().any(|it| name.eq_ignore_ascii_case(it));
    let in_settings =
        settings.filter(move |(name, _)| names_host(name)).map(|(_, host)| host.trim_start_matches("tcp:"));
    in_urls.chain(in_settings).flat_map(|list| list.split(',')).filter(|host| host.parse::<u16>().is_err())
}

fn is_own(place: &str, services: &[String]) -> bool {
    let host = place.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(place, |(host, _)| host);
    match host.trim_matches(['[', ']']).parse() {
        Ok(Host::Address(address)) => address.is_loopback() || address.is_unspecified(),
        Ok(Host::Name(name)) if name.is_localhost() => true,
        _ => host.is_empty() || services.iter().any(|service| service.eq_ignore_ascii_case(host)),
    }
}
