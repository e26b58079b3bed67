//! The known shapes, as far as they are certain in a file. A false alarm costs more here than in a log.

use std::ops::Range;

use super::harmless::{is_harmless, is_local_host};
use crate::secrets::redact::{self, Shape, is_part_of_base64};

const LONGEST_URL: usize = 512;
/// A user name this long, with no password, is a token.
const SHORTEST_TOKEN: usize = 20;

pub fn find(text: &[u8], starts: Range<usize>, found: &mut Vec<Range<usize>>) {
    redact::each_shape(text, starts, &mut |shape, place| {
        let is_secret = match shape {
            Shape::PrivateKey => true,
            Shape::UrlPassword => is_remote_password(text, &place),
            Shape::Token => !is_part_of_base64(text, &place) && !text[place.clone()].ends_with(b"EXAMPLE"),
        };
        found.extend(is_secret.then_some(place));
    });
}

/// The password stands before the host, or in the query.
fn is_remote_password(text: &[u8], place: &Range<usize>) -> bool {
    let before = &text[place.start.saturating_sub(LONGEST_URL)..place.start];
    let Some(slashes) = memchr::memmem::rfind(before, b"://") else { return false };
    let has_scheme = before[..slashes].last_chunk::<2>().is_some_and(|end| end.iter().all(u8::is_ascii_alphanumeric));
    let after = &text[place.end..text.len().min(place.end + LONGEST_URL)];
    let host = after.strip_prefix(b"@").or_else(|| before[slashes + 3..].rsplit(|byte| *byte == b'@').next());
    let host = String::from_utf8_lossy(host.unwrap_or_default());
    let password = str::from_utf8(&text[place.clone()]).ok().filter(|it| !it.contains(char::is_control));
    has_scheme && password.is_some_and(|password| !is_harmless(password)) && !is_local_host(&host)
}

/// Settings hold URLs that running text does not: a token as the user, and a password with a bare `/` or quote.
pub fn find_in_settings(text: &[u8], starts: Range<usize>, found: &mut Vec<Range<usize>>) {
    for at in memchr::memchr_iter(b'@', &text[starts.clone()]).map(|at| starts.start + at) {
        let before = &text[at.saturating_sub(LONGEST_URL)..at];
        let word =
            before.rsplit(|byte| byte.is_ascii_whitespace() || b"\"<>".contains(byte)).next().unwrap_or_default();
        let Some(user) = memchr::memmem::rfind(word, b"://").and_then(|at| str::from_utf8(&word[at + 3..]).ok()) else {
            continue;
        };
        let url = format!("://{user}@");
        let password = crate::secrets::values::url_passwords(&url).next().map(str::len);
        let is_token = user.len() >= SHORTEST_TOKEN && !user.contains([':', '/']);
        let place = password.or(is_token.then_some(user.len())).map(|length| at - length..at);
        found.extend(place.filter(|place| is_remote_password(text, place)));
    }
}
