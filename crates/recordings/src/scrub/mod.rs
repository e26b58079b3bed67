//! Takes the secrets out of URLs, headers and bodies: those that the job knows, and those whose name gives them away.

pub mod named;
mod names;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::{GzEncoder, MultiGzDecoder};
use http::HeaderMap;
use percent_encoding::percent_decode;
use policy::secret_names::is_one_of;
use url::{Position, Url, form_urlencoded};

use crate::fields::form_decoded;
use crate::message::{GZIP_MAGIC, inflate};
use crate::replay::pattern::SEGMENTS;
use crate::{PLACEHOLDER, multipart};
use named::{Named, NamedValues, Syntax};
pub use names::looks_random;
use names::{Secrecy, secrecy};

/// Says where a text holds secrets that are known by their value or their shape.
pub type Finder = dyn Fn(&[u8]) -> Vec<Range<usize>> + Send + Sync;

/// As with a URL in a URL in JSON in JSON in a stream of events.
const DEEPEST: usize = 6;
/// A shorter value occurs in ordinary text too often to be looked for.
const SHORTEST_LEARNED: usize = 8;
/// What stands before the credential in an `Authorization` header.
const SCHEMES: &[&str] = &["apikey", "basic", "bearer", "bot", "client-id", "dpop", "key", "oauth", "ssws", "token"];

/// What a text is, as far as that changes what a secret's name in it means.
#[derive(Clone, Copy, PartialEq)]
pub enum Genre {
    Data,
    /// An answer such as `"password": "is too short"`.
    Complaint,
    /// A script, where `token=next` is an assignment.
    Code,
}

pub struct Scrubber<'a> {
    finder: &'a Finder,
    /// The values that their name gave away, so that a second pass can find them under any other.
    learned: RefCell<BTreeSet<String>>,
}

impl<'a> Scrubber<'a> {
    pub fn new(finder: &'a Finder) -> Self {
        Self { finder, learned: RefCell::default() }
    }

    pub fn into_learned(self) -> Vec<String> {
        self.learned.into_inner().into_iter().collect()
    }

    fn learn(&self, value: &[u8]) {
        let Ok(value) = str::from_utf8(value.trim_ascii()) else { return };
        let (scheme, value) = value.split_once(' ').filter(|it| is_one_of(it.0, SCHEMES)).unwrap_or(("", value));
        let login = if scheme.eq_ignore_ascii_case("basic") { STANDARD.decode(value).ok() } else { None };
        let login = String::from_utf8_lossy(login.as_deref().unwrap_or_default());
        let (user, password) = login.split_once(':').unwrap_or_default();
        // Some APIs take their key as the user.
        let user = if password.len() <= 1 || looks_random(user.as_bytes()) { user } else { "" };
        let is_a_name =
            |it: &str| it.bytes().all(|it| it.is_ascii_alphabetic()) && secrecy(it, false) == Secrecy::Always;
        let is_telling = |it: &&str| it.len() >= SHORTEST_LEARNED && !is_a_name(it) && !it.contains(PLACEHOLDER);
        self.learned.borrow_mut().extend([value, user, password].into_iter().filter(is_telling).map(String::from));
    }

    /// Learns the credentials and cookies of headers that are never written.
    pub fn learn_headers(&self, headers: &HeaderMap) {
        for (name, value) in headers {
            if !matches!(name.as_str(), "cookie" | "set-cookie") {
                self.field(name.as_str(), value.as_bytes());
                continue;
            }
            let cookies =
                value.as_bytes().split(|byte| *byte == b';').take(if name == "cookie" { usize::MAX } else { 1 });
            for (name, value) in cookies.flat_map(str::from_utf8).filter_map(|cookie| cookie.split_once('=')) {
                if looks_random(value.as_bytes()) || value.len() >= 32 || secrecy(name, true) != Secrecy::Never {
                    self.learn(value.trim_matches('"').as_bytes());
                    self.learn(&Vec::from_iter(percent_decode(value.as_bytes())));
                }
            }
        }
    }

    /// The value of a header, or of a parameter that is already decoded.
    pub fn field(&self, name: &str, value: &[u8]) -> Vec<u8> {
        if is_secret(name, value, Syntax::Parameter, Genre::Data) {
            self.learn(value);
            return PLACEHOLDER.into();
        }
        self.text(value)
    }

    pub fn text(&self, text: &[u8]) -> Vec<u8> {
        self.known(&self.by_name(text, Genre::Data, 1))
    }

    /// The host stays, even if the whole URL is a secret, as a webhook's is.
    pub fn url(&self, url: &Url) -> Url {
        let (text, start) = (&url[..Position::AfterQuery], url[..Position::BeforePath].len());
        let places = merged((self.finder)(text.as_bytes()));
        let within = |part: Range<usize>| {
            let first = places.partition_point(|place| place.end <= part.start);
            let places = places[first..].iter().take_while(|place| place.start < part.end);
            Vec::from_iter(places.map(|it| it.start.max(part.start) - part.start..it.end.min(part.end) - part.start))
        };
        // A server may repeat a part of such a URL by itself.
        for rest in places.iter().filter(|place| place.start < start).filter_map(|place| text.get(start..place.end)) {
            let parts = rest.split(['/', '?', '&', '=']).filter(|part| looks_random(part.as_bytes()));
            let whole = rest.contains(|it: char| it.is_ascii_digit()).then(|| rest.trim_start_matches('/'));
            parts.chain(whole).for_each(|part| self.learn(part.as_bytes()));
        }
        let path = &url.path().as_bytes()[1..];
        let edits = within(start + 1..start + 1 + path.len()).into_iter().filter(|place| !place.is_empty());
        let mark = |place: &Range<usize>| if path[place.clone()].contains(&b'/') { SEGMENTS } else { PLACEHOLDER };
        let path = replace(path, edits.map(|place| (place.clone(), mark(&place).into())));
        let segments = path.split(|byte| *byte == b'/').map(|segment| {
            let plain = Vec::from_iter(percent_decode(segment));
            if self.text(&plain) == plain { String::from_utf8_lossy(segment) } else { PLACEHOLDER.into() }
        });
        let mut clean = url.clone();
        clean.set_path(&format!("/{}", Vec::from_iter(segments).join("/")));

        let mut at = url[..Position::BeforeQuery].len();
        let pair = |pair: &str| {
            let (name, value) = pair.split_at(pair.find('=').map_or(0, |equals| equals + 1));
            let known = mask(value.as_bytes(), within(at + name.len()..at + pair.len()), false);
            at += pair.len() + 1;
            let (plain_name, plain) = (form_decoded(name.as_bytes()), form_decoded(&known));
            let value = self.field(&String::from_utf8_lossy(&plain_name), &plain);
            let value = if value == plain { known } else { form_encoded(&value) };
            String::from_utf8_lossy(&[self.known(name.as_bytes()), value].concat()).into_owned()
        };
        clean.set_query(url.query().map(|query| Vec::from_iter(query.split('&').map(pair)).join("&")).as_deref());
        clean
    }

    /// With `keeps_length`, a binary format whose fields have their length before them stays readable.
    pub fn body(&self, body: &[u8], genre: Genre, keeps_length: bool) -> Vec<u8> {
        let (mut clean, mut done) = (Vec::new(), 0);
        let Some((parts, _)) = multipart::parts_within(body) else { return self.part(body, genre, keeps_length) };
        for part in parts {
            let (name, content) = (String::from_utf8_lossy(part.name), &body[part.content.clone()]);
            let is_field = part.file_name.is_none() && is_secret(&name, content, Syntax::Parameter, genre);
            clean.extend(self.by_name(&body[done..part.content.start], genre, 0));
            clean.extend(if is_field { self.field(&name, content) } else { self.part(content, genre, keeps_length) });
            done = part.content.end;
        }
        clean.extend(self.by_name(&body[done..], genre, 0));
        self.known(&clean)
    }

    /// Nothing, unless it is UTF-16 that begins with a byte order mark or with ASCII.
    fn wide(&self, body: &[u8], genre: Genre) -> Option<Vec<u8>> {
        type Order = (fn([u8; 2]) -> u16, fn(u16) -> [u8; 2]);
        let (read, write): Order = match body {
            [0xff, 0xfe, ..] | [b'\t'..=b'~', 0, b'\t'..=b'~', 0, ..] => (u16::from_le_bytes, u16::to_le_bytes),
            [0xfe, 0xff, ..] | [0, b'\t'..=b'~', 0, b'\t'..=b'~', ..] => (u16::from_be_bytes, u16::to_be_bytes),
            _ => return None,
        };
        let (units, odd) = body.as_chunks();
        let text = String::from_utf16(&Vec::from_iter(units.iter().copied().map(read))).ok()?;
        let clean = String::from_utf8(self.known(&self.by_name(text.as_bytes(), genre, 0))).ok()?;
        Some(clean.encode_utf16().flat_map(write).chain(odd.iter().copied()).collect())
    }

    fn part(&self, body: &[u8], genre: Genre, keeps_length: bool) -> Vec<u8> {
        let packed = body.starts_with(GZIP_MAGIC).then(|| inflate(&mut MultiGzDecoder::new(body), true).ok()).flatten();
        let plain = packed.as_deref().unwrap_or(body);
        let clean = if let Some(wide) = self.wide(plain, genre) {
            mask(&wide, (self.finder)(&wide), keeps_length)
        } else if plain.iter().take(1024).any(|byte| *byte < b'\t') {
            mask(plain, (self.finder)(plain), keeps_length)
        } else {
            self.known(&self.by_name(plain, genre, 0))
        };
        match packed {
            None => clean,
            Some(plain) if plain == clean => mask(body, (self.finder)(body), true),
            Some(_) => {
                let mut packed = Vec::new();
                GzEncoder::new(&*clean, Default::default()).read_to_end(&mut packed).expect("memory can be read");
                packed
            }
        }
    }

    pub fn known(&self, text: &[u8]) -> Vec<u8> {
        mask(text, (self.finder)(text), false)
    }

    fn by_name(&self, text: &[u8], genre: Genre, depth: usize) -> Vec<u8> {
        let edit = |it: Named<'_>| Some((it.place.clone(), self.value(&text[it.place.clone()], &it, genre, depth)?));
        replace(text, NamedValues::new(text, depth > 0).filter_map(edit))
    }

    /// What to write instead, if it is or holds a secret.
    fn value(&self, raw: &[u8], Named { name, syntax, .. }: &Named<'_>, genre: Genre, depth: usize) -> Option<Vec<u8>> {
        let unescaped = match syntax {
            Syntax::Quoted if raw.contains(&b'\\') => {
                serde_json::from_slice(&[b"\"", raw, b"\""].concat()).ok().map(String::into_bytes)
            }
            Syntax::Parameter if raw.contains(&b'%') || raw.contains(&b'+') => Some(form_decoded(raw)),
            _ => None,
        };
        let plain = unescaped.as_deref().unwrap_or(raw);
        let name = percent_decode(name).decode_utf8_lossy();
        let is_secret = is_secret(&name, plain, *syntax, genre);
        if *syntax == Syntax::Number {
            return (is_secret || !(self.finder)(raw).is_empty()).then(|| format!("\"{PLACEHOLDER}\"").into());
        }
        if is_secret {
            self.learn(plain);
            return Some(PLACEHOLDER.into());
        }
        let genre = if name == "script" { Genre::Code } else { genre };
        let clean = if depth < DEEPEST { self.by_name(plain, genre, depth + 1) } else { plain.into() };
        let clean = if unescaped.is_some() { self.known(&clean) } else { clean };
        (clean != plain).then(|| match (syntax, &unescaped) {
            (_, None) => clean,
            (Syntax::Parameter, _) => form_encoded(&clean),
            _ => {
                let quoted = serde_json::Value::from(String::from_utf8_lossy(&clean)).to_string();
                quoted[1..quoted.len() - 1].into()
            }
        })
    }
}

fn is_secret(name: &str, value: &[u8], syntax: Syntax, genre: Genre) -> bool {
    let is_prose = || value.iter().all(|byte| byte.is_ascii_alphabetic() || b" .,'".contains(byte));
    let is_sentence = || value.iter().filter(|byte| **byte == b' ').count() > 2;
    match secrecy(name, syntax == Syntax::Parameter) {
        Secrecy::Never => false,
        _ if value.trim_ascii().is_empty() || matches!(value, b"true" | b"false" | b"null") => false,
        Secrecy::IfRandom => looks_random(value),
        _ if genre == Genre::Code => looks_random(value),
        _ if genre == Genre::Complaint && (is_prose() || is_sentence()) => looks_random(value),
        // A count, or a language model's token.
        _ if syntax == Syntax::Number || name == "token" => value.len() >= 6,
        Secrecy::Always => true,
    }
}

fn form_encoded(value: &[u8]) -> Vec<u8> {
    String::from_iter(form_urlencoded::byte_serialize(value)).into()
}

/// Sorted, with those that touch joined.
fn merged(mut places: Vec<Range<usize>>) -> Vec<Range<usize>> {
    places.sort_unstable_by_key(|place| place.start);
    places.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    places
}

/// Puts the placeholder in these places.
pub fn mask(text: &[u8], places: Vec<Range<usize>>, keeps_length: bool) -> Vec<u8> {
    let filler = |length| PLACEHOLDER.bytes().cycle().take(if keeps_length { length } else { PLACEHOLDER.len() });
    replace(text, merged(places).into_iter().map(|place| (place.clone(), filler(place.len()).collect())))
}

/// The edits are in order, and do not overlap.
pub fn replace(text: &[u8], edits: impl Iterator<Item = (Range<usize>, Vec<u8>)>) -> Vec<u8> {
    let (mut result, mut done) = (Vec::with_capacity(text.len()), 0);
    for (place, new) in edits {
        result.extend_from_slice(&text[done..place.start]);
        result.extend(new);
        done = place.end;
    }
    result.extend_from_slice(&text[done..]);
    result
}
