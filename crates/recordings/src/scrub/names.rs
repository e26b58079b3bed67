//! Judges a field or a header by its name. Scrubbing too much breaks a replay, so this is stricter than for variables.

use policy::secret_names::{is_one_of, looks_secret, words};

#[rustfmt::skip]
const ENDINGS: &[&str] = &[
    "accesskey", "accountkey", "apikey", "apikeys", "appkey", "assertion", "authkey", "authorization", "codeverifier",
    "connectionstring", "cookie", "credential", "credentials", "devicecode", "encryptionkey", "jwt", "licensekey",
    "masterkey", "passcode", "passphrase", "passwd", "password", "passwordconfirmation", "passwords", "privatekey",
    "recoverycodes", "samlresponse", "secret", "secretkey", "secretstring", "sessid", "sessionid", "sessionkey",
    "signingkey", "subscriptionkey", "token",
];
const LAST_WORDS: &[&str] = &["bearer", "cvc", "cvv", "otp", "pwd"];
/// A token with one of these in its name marks a place in a list. A replay needs it to tell the pages apart.
const PAGING: &[&str] = &["continuation", "cursor", "delta", "next", "page", "pagination", "paging", "prev", "sync"];

#[derive(Clone, Copy, PartialEq)]
pub enum Secrecy {
    Always,
    /// As with `key`, which is as often a word as a secret.
    IfRandom,
    Never,
}

/// `is_parameter` is for the names in a URL, a form or the headers, which say more than those in a document.
pub fn secrecy(name: &str, is_parameter: bool) -> Secrecy {
    let words = words(name);
    let (Some(last), joined) = (words.last(), words.concat().to_ascii_lowercase()) else { return Secrecy::Never };
    let is_paging = |rest: &str| PAGING.iter().any(|word| rest.ends_with(word));
    if joined.strip_suffix("token").is_some_and(is_paging) {
        Secrecy::Never
    } else if ENDINGS.iter().any(|ending| joined.ends_with(ending))
        || is_one_of(last, LAST_WORDS)
        || (is_parameter && is_one_of(last, &["auth", "hmac", "pass", "pw", "sig", "signature"]))
    {
        Secrecy::Always
    } else if (looks_secret(last) && looks_secret(name))
        || is_one_of(last, &["session", "sid", "signature"])
        || (is_parameter && is_one_of(last, &["appid", "code", "ticket"]))
    {
        Secrecy::IfRandom
    } else {
        Secrecy::Never
    }
}

pub fn looks_random(value: &[u8]) -> bool {
    // The name of a file, as object stores call a key.
    let has_ending = value.rsplit(|byte| *byte == b'.').next().is_some_and(|ending| ending.len() <= 7);
    let has = |kind: fn(&u8) -> bool| value.iter().any(kind);
    value.len() >= 16
        && !has_ending
        && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_+/=.~".contains(byte))
        && has(u8::is_ascii_alphabetic)
        && (has(u8::is_ascii_digit) || value.iter().filter(|byte| byte.is_ascii_uppercase()).count() * 4 > value.len())
}
