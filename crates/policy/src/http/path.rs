//! A request's path in the readings that servers have of it, and the patterns that rules match it with.

use url::Url;

/// Servers disagree on what these stand for, so only a rule that spells one matches it.
const AMBIGUOUS: [&str; 11] = ["%2F", "%5C", "\\", "%25", "%00", "%09", "%0A", "%0D", "%C0", "%C1", "%U"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPath {
    /// As RFC 3986 normalises it.
    normal: String,
    /// As a server reads it that decodes first, drops `;parameters` and merges slashes.
    loose: String,
    ambiguous: Vec<&'static str>,
}

impl RequestPath {
    /// Takes a path that starts with `/`, without its query.
    pub fn new(path: &str) -> Self {
        // So that a path, copied into a rule, is no wildcard.
        Self::pattern(&path.replace('*', "%2A"))
    }

    pub(super) fn pattern(text: &str) -> Self {
        let spelt = with_plain_escapes(text);
        let ambiguous = AMBIGUOUS.into_iter().filter(|it| spelt.to_ascii_uppercase().contains(it)).collect();
        let decoded = with_plain_escapes(&spelt.replace("%25", "%")).replace("%3B", ";");
        let decoded = decoded.replace("%2F", "/").replace("%5C", "/").replace('\\', "/");
        let mut loose = String::new();
        for segment in decoded.split('/').skip(1) {
            loose += if loose.ends_with('/') { "" } else { "/" };
            loose += segment.split(';').next().unwrap_or_default();
        }
        Self { normal: without_dots(&spelt), loose: without_dots(&loose), ambiguous }
    }

    pub fn as_str(&self) -> &str {
        &self.normal
    }

    /// Whether servers may take it for another path than the normal one.
    pub fn is_ambiguous(&self) -> bool {
        self.normal != self.loose || !self.ambiguous.is_empty()
    }

    /// Whether this pattern matches every reading of a path, or all that another pattern does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        other.ambiguous.iter().all(|it| self.ambiguous.contains(it))
            && covers(&self.normal, &other.normal)
            && covers(&self.loose, &other.loose)
    }
}

fn without_dots(path: &str) -> String {
    let mut url = Url::parse("http://host/").expect("this is a URL");
    url.set_path(path);
    url.path().into()
}

/// Decodes what needs no escape, and puts the other escapes in upper case.
fn with_plain_escapes(path: &str) -> String {
    let mut parts = path.split('%');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => plain.push(byte.into()),
            Some(byte) => plain += &format!("%{byte:02X}"),
            None => plain.push('%'),
        }
        plain += &part[digits.map_or(0, str::len)..];
    }
    plain
}

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Byte(u8),
    WithinSegment,
    Anything,
}

fn pieces(pattern: &str) -> impl Iterator<Item = Piece> {
    pattern.as_bytes().chunk_by(|one, next| *one == b'*' && *next == b'*').map(|run| match run {
        b"*" => Piece::WithinSegment,
        [byte] => Piece::Byte(*byte),
        _ => Piece::Anything,
    })
}

/// Takes the product of the two lengths at most, whatever the pattern.
fn covers(pattern: &str, text: &str) -> bool {
    let pattern = Vec::from_iter(pieces(pattern));
    // For each start of the pattern: whether it covers the text so far.
    let mut fits = vec![true; pattern.len() + 1];
    for (at, piece) in pattern.iter().enumerate() {
        fits[at + 1] = fits[at] && !matches!(piece, Piece::Byte(_));
    }
    for next in pieces(text) {
        let mut before = std::mem::take(&mut fits[0]);
        for (at, piece) in pattern.iter().enumerate() {
            let now = match piece {
                Piece::Byte(_) => before && *piece == next,
                Piece::WithinSegment if matches!(next, Piece::Byte(b'/') | Piece::Anything) => fits[at],
                _ => fits[at] || fits[at + 1],
            };
            before = std::mem::replace(&mut fits[at + 1], now);
        }
        if !fits.contains(&true) {
            return false;
        }
    }
    fits[pattern.len()]
}
