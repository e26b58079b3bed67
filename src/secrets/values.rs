//! Finds the secrets in a variable's value.

use policy::secret_names::{looks_secret, names_a_path};

use super::redact::{self, Shape};

/// Shorter values occur in ordinary text too often to be replaced.
pub(super) const MIN_CHARS: usize = 8;

const SYSTEM_FOLDERS: &[&str] = &[
    "/etc/",
    "/github/",
    "/home/",
    "/mnt/",
    "/opt/",
    "/root/",
    "/run/",
    "/secrets/",
    "/srv/",
    "/tmp/",
    "/usr/",
    "/var/",
];
const FILE_ENDINGS: &[&str] =
    &[".crt", ".jks", ".json", ".key", ".p12", ".p8", ".pem", ".pfx", ".txt", ".yaml", ".yml"];

/// Values that make a setting such as `RUST_LOG=auth=debug` a switch, whatever its name.
const SWITCHES: &[&str] = &["", "0", "1", "true", "false", "on", "off", "trace", "debug", "info", "warn", "error"];

/// The action's inputs that only name secrets. `STRIPE_KEY=api.stripe.com` would make a secret of the host.
const NAMING_INPUTS: [&str; 4] = ["INJECT_SECRET", "INJECT-SECRET", "SECRET_NAME", "SECRET-NAME"];

/// Adds what must not be printed of this variable.
pub(super) fn collect(name: &str, value: &str, secrets: &mut Vec<String>) {
    let input = name.trim_start_matches("CONTAIN_TESTS_").strip_prefix("INPUT_");
    if value.len() < MIN_CHARS || input.is_some_and(|input| NAMING_INPUTS.contains(&input)) {
        return;
    }
    let mut add = |secret: &str| {
        if secret.chars().nth(MIN_CHARS - 1).is_some() && !secret.trim().is_empty() {
            secrets.push(secret.to_owned());
        }
    };
    if looks_secret(name) && !is_path(name, value) {
        // A trailing line break is not part of the secret, but is part of its encoded forms.
        add(value);
        add(value.trim());
        value.split(['\n', '\r']).map(str::trim).filter(|line| is_substantial(line)).for_each(&mut add);
        if let Some(("Bearer" | "Basic" | "token", credential)) = value.trim().split_once(' ') {
            add(credential);
        }
    }
    for password in url_passwords(value).chain(secret_settings(value)) {
        add(password);
        add(&percent_decoded(password));
    }
    // Known by its value, a token is still found when it is encoded or shortened.
    redact::each_shape(value.as_bytes(), 0..value.len(), &mut |shape, place| {
        value.get(place).filter(|_| shape == Shape::Token).into_iter().for_each(&mut add);
    });
    if value.trim_start().starts_with('{')
        && let Ok(document) = serde_json::from_str(value)
    {
        secret_fields("", &document, &mut add);
    }
}

/// Whether a secret-looking variable only says where the secret is. A leading slash is not enough: one base64 key
/// in 64 has one.
pub(super) fn is_path(name: &str, value: &str) -> bool {
    let plain = !value.is_empty() && value.chars().all(|c| c.is_alphanumeric() || "/._-~@ ".contains(c));
    let rooted = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    plain
        && (SYSTEM_FOLDERS.iter().any(|folder| value.starts_with(folder))
            || FILE_ENDINGS.iter().any(|ending| value.ends_with(ending))
            || (rooted && value.contains('.') && value.rfind('/') > Some(0))
            || (names_a_path(name) && value.contains(['/', '.'])))
}

/// The values of settings such as `-Drepo.password=x`, `?token=x` and `;AccountKey=x`.
pub(super) fn secret_settings(value: &str) -> impl Iterator<Item = &str> {
    value
        .split([' ', '\t', '\n', ';', '&', '?'])
        .filter_map(|setting| setting.split_once('='))
        .map(|(name, value)| (name, value.trim_matches(['"', '\''])))
        .filter(|(name, value)| !is_switch(value) && is_secret_setting(name) && !is_path(name, value))
        .map(|(_, value)| value)
}

fn is_switch(value: &str) -> bool {
    SWITCHES.contains(&value.split(',').next().unwrap_or(value))
}

/// In a connection string, `Pwd` is never the working directory.
fn is_secret_setting(name: &str) -> bool {
    looks_secret(name) || name == "Pwd" || name == "pwd"
}

/// More lenient than the search in running text, since people leave `/` and quotes unescaped in their settings.
pub(super) fn url_passwords(value: &str) -> impl Iterator<Item = &str> {
    value.split("://").skip(1).filter_map(|rest| {
        let (credentials, _) = rest.split_whitespace().next()?.rsplit_once('@')?;
        let (user, password) = credentials.split_once(':')?;
        let after_port = password.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_port = after_port.len() < password.len() && after_port.starts_with(['/', '?']);
        (!user.contains(['/', '[']) && !is_port && !password.is_empty()).then_some(password)
    })
}

/// Braces and the `-----BEGIN` line of a key give nothing away.
fn is_substantial(line: &str) -> bool {
    line.contains(char::is_alphanumeric) && !(line.starts_with("-----") && line.ends_with("-----"))
}

fn secret_fields(name: &str, value: &serde_json::Value, add: &mut impl FnMut(&str)) {
    match value {
        serde_json::Value::String(text) if looks_secret(name) && !is_path(name, text) => add(text),
        serde_json::Value::Array(items) => items.iter().for_each(|item| secret_fields(name, item, add)),
        serde_json::Value::Object(fields) => fields.iter().for_each(|(name, field)| secret_fields(name, field, add)),
        _ => {}
    }
}

fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}
