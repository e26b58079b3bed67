//! Imitates a value. Only a public prefix and the structure of a known format are taken from the real one.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::text::{DIGITS, HEX, Imitation, LOWER, drawn, scrambled};
use crate::secrets::{looks_secret, redact};

/// Besides the prefixes that redaction knows.
const PREFIXES: &[&str] = &["pk_live_", "pk_test_", "SG."];
const AUTHORIZATION_SCHEMES: &[&str] = &["Bearer ", "Basic ", "token "];
/// Reserved, so that a decoy never leads to someone's server.
const DOMAIN: &str = ".example";

/// The result has at least one mark.
pub(super) fn imitate(real: &str) -> Imitation {
    let is_json = real.trim_start().starts_with(['{', '[']) && serde_json::from_str::<serde_json::Value>(real).is_ok();
    // The fields that look secret are the ones to follow, if there are any.
    let choices: [fn(&str) -> bool; 2] = [looks_secret, |_| true];
    let mut documents = choices.into_iter().filter(|_| is_json).filter_map(|is_secret| json(real, is_secret));
    documents.find(|document| !document.marks.is_empty()).unwrap_or_else(|| single(real, true))
}

fn kept(text: &str) -> Imitation {
    Imitation { value: text.into(), marks: Vec::new() }
}

fn single(real: &str, needs_mark: bool) -> Imitation {
    let scheme = AUTHORIZATION_SCHEMES.iter().find(|scheme| real.starts_with(**scheme)).map_or(0, |it| it.len());
    let (scheme, rest) = real.split_at(scheme);
    let (word, line_end) = rest.split_at(rest.trim_end_matches(['\r', '\n']).len());
    let structured = pem(word).or_else(|| jwt(word)).or_else(|| uuid(word)).or_else(|| url(word, needs_mark));
    let mut decoy = kept(scheme);
    decoy.add(structured.unwrap_or_else(|| token(word, needs_mark)));
    decoy.value += line_end;
    decoy
}

fn token(real: &str, needs_mark: bool) -> Imitation {
    let prefixes = redact::token_prefixes().chain(PREFIXES.iter().copied());
    let prefix = prefixes.filter(|prefix| real.starts_with(prefix)).max_by_key(|prefix| prefix.len()).unwrap_or("");
    let mut decoy = kept(prefix);
    decoy.add(scrambled(&real[prefix.len()..], needs_mark));
    decoy
}

/// Scrambles what lies between the separators.
fn parts(real: &str, separators: &[&str]) -> Imitation {
    let Some((separator, others)) = separators.split_first() else { return scrambled(real, false) };
    let mut decoy = Imitation::default();
    for (index, part) in real.split(separator).enumerate() {
        decoy.value += if index == 0 { "" } else { separator };
        decoy.add(parts(part, others));
    }
    decoy
}

fn pem(real: &str) -> Option<Imitation> {
    const DASHES: &str = "-----";
    let is_label = |part: &str| {
        let label = part.strip_prefix("BEGIN ").or_else(|| part.strip_prefix("END "));
        label.is_some_and(|label| label.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b' '))
    };
    let mut decoy = Imitation::default();
    for (index, part) in real.contains("-----BEGIN ").then(|| real.split(DASHES))?.enumerate() {
        decoy.value += if index == 0 { "" } else { DASHES };
        decoy.add(if is_label(part) { kept(part) } else { parts(part, &["\n", "\r", "\\n", " "]) });
    }
    (!decoy.marks.is_empty()).then_some(decoy)
}

/// The header and the claims still decode as JSON.
fn jwt(real: &str) -> Option<Imitation> {
    let [header, claims, signature] = Vec::from_iter(real.starts_with("eyJ").then(|| real.split('.'))?)[..] else {
        return None;
    };
    let (header_bytes, claims_bytes) = (header.len() * 3 / 4, claims.len() * 3 / 4);
    let header = format!(r#"{{"alg":"HS256"{}}}"#, " ".repeat(header_bytes.saturating_sub(15)));
    let claims = format!(r#"{{"sub":"{}"}}"#, drawn(LOWER, claims_bytes.saturating_sub(10)));
    let mut decoy = kept(&format!("{}.{}.", URL_SAFE_NO_PAD.encode(header), URL_SAFE_NO_PAD.encode(claims)));
    decoy.add(scrambled(signature, true));
    Some(decoy)
}

fn uuid(real: &str) -> Option<Imitation> {
    let is_hex = real.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    (is_hex && real.split('-').map(str::len).eq([8, 4, 4, 4, 12])).then(|| {
        let [one, two, three, four, five] = [8, 4, 3, 3, 12].map(|length| drawn(HEX, length));
        let mut value = format!("{one}-{two}-4{three}-a{four}-{five}");
        if real.bytes().any(|byte| byte.is_ascii_uppercase()) {
            value.make_ascii_uppercase();
        }
        Imitation { marks: vec![value[20..].into()], value }
    })
}

/// The host is no mark: a test that only connects has leaked nothing. With a password, nothing else is one.
fn url(real: &str, needs_mark: bool) -> Option<Imitation> {
    let (scheme, rest) = real.split_once("://")?;
    let name = scheme.strip_prefix("jdbc:").unwrap_or(scheme);
    if !(1..=24).contains(&name.len()) || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'+')) {
        return None;
    }
    let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let is_port = |port: &str| (1..=5).contains(&port.len()) && port.bytes().all(|byte| byte.is_ascii_digit());
    let (host, port) = authority.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((authority, ""));

    let mut decoy = kept(&format!("{scheme}://"));
    let mut path = parts(path, &["/", "?", "&", "=", "#", ";"]);
    if let Some(login) = login {
        // A slash would end the authority.
        let login = login.replace(['/', '+'], "-");
        let (user, secret) = login.split_once(':').map_or((None, &*login), |(user, password)| (Some(user), password));
        if let Some(user) = user {
            decoy.value += &(scrambled(user, false).value + ":");
            path.marks.clear();
        }
        decoy.add(token(secret, needs_mark && path.marks.is_empty()));
        decoy.value.push('@');
    }
    if !host.is_empty() {
        decoy.value += &(drawn(LOWER, host.len().saturating_sub(DOMAIN.len()).clamp(1, 63)) + DOMAIN);
    }
    if !port.is_empty() {
        decoy.value += &format!(":{}", number(port.len()));
    }
    decoy.add(path);
    if needs_mark && decoy.marks.is_empty() {
        decoy.value.push('/');
        decoy.add(scrambled("", true));
    }
    Some(decoy)
}

/// With five digits it is still a port.
fn number(digits: usize) -> String {
    drawn(&DIGITS[1..6], 1) + &drawn(DIGITS, digits.saturating_sub(1))
}

/// Goes through the text of a valid document, so that its order and layout stay.
fn json(real: &str, is_secret: fn(&str) -> bool) -> Option<Imitation> {
    let (mut decoy, mut rest, mut field) = (Imitation::default(), real, String::new());
    while let Some(start) = rest.find(|c: char| c == '"' || c.is_ascii_digit()) {
        decoy.value += &rest[..start];
        rest = &rest[start..];
        if !rest.starts_with('"') {
            let length = rest.find(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c)).unwrap_or(rest.len());
            decoy.value += &number(length);
            rest = &rest[length..];
            continue;
        }
        let mut reader = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let text = reader.next()?.ok()?;
        rest = &rest[reader.byte_offset()..];
        let replacement = if rest.trim_start().starts_with(':') {
            field = text;
            if is_field_name(&field) { field.clone() } else { scrambled(&field, false).value }
        } else {
            let Imitation { value, marks } = single(&text, is_secret(&field));
            decoy.marks.extend(marks.into_iter().filter(|_| is_secret(&field)));
            value
        };
        decoy.value += &serde_json::Value::from(replacement).to_string();
    }
    decoy.value += rest;
    Some(decoy)
}

/// Some documents have tokens or hosts for keys.
fn is_field_name(key: &str) -> bool {
    let count = |is_of_class: fn(&u8) -> bool| key.bytes().filter(is_of_class).count();
    key.len() <= 40
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        && count(u8::is_ascii_digit) <= 3
        && (count(u8::is_ascii_uppercase) <= 5 || count(u8::is_ascii_lowercase) == 0)
        && !redact::holds_shape(key.as_bytes())
}
