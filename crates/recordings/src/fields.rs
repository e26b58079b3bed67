//! A request as a tree of named values, in which the order of keys has no part.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use http::header::CONTENT_TYPE;
use percent_encoding::percent_decode;
use policy::Host;
use serde_json::Value;

use crate::message::{Request, header_text, target_of};
use crate::multipart;

/// A body with more is compared as it is, which bounds the memory that a request can take.
pub const MOST_FIELDS: usize = 200_000;
/// The most names that one key is split into, as `a[b][c]` is into three.
pub const MOST_NAMES: usize = 12;

/// The roots, by their index.
pub const METHOD: usize = 0;
pub const PATH: usize = 1;
pub const QUERY: usize = 2;
pub const BODY: usize = 3;

pub struct Field {
    pub parent: Option<usize>,
    pub name: String,
    /// The same in every request to this server that has this field.
    pub place: u64,
    /// Only leaves have one.
    pub value: Option<Vec<u8>>,
    /// Tells JSON's `1` from its `"1"`.
    pub is_text: bool,
}

/// Parents come before their children.
pub struct Fields(pub Vec<Field>);

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn names(key: &str) -> impl Iterator<Item = &str> {
    key.splitn(MOST_NAMES, ['.', '[']).map(|name| name.trim_end_matches(']')).filter(|name| !name.is_empty())
}

pub fn form_decoded(text: &[u8]) -> Vec<u8> {
    percent_decode(&Vec::from_iter(text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }))).collect()
}

impl Field {
    /// Stands for the place and the value together.
    pub fn token(&self) -> Option<u64> {
        self.value.as_ref().map(|value| hash((self.place, self.is_text, value)))
    }
}

impl Fields {
    pub fn of(request: &Request) -> Self {
        // Loopback is one host, however it is spelt.
        let host = target_of(&request.url).map(|target| target.host).filter(|host| match host {
            Host::Name(name) => !name.is_localhost(),
            Host::Address(address) => !address.is_loopback(),
        });
        let server = hash((request.url.scheme(), host, request.url.port()));
        let root = |name: &str| Field {
            parent: None,
            name: name.into(),
            place: hash((server, name)),
            value: None,
            is_text: true,
        };
        let mut fields = Self(["method", "path", "query", "body"].map(root).into());
        fields.0[METHOD].value = Some(request.method.as_str().into());
        fields.0[PATH].value = Some(plain_path(request.url.path()));
        fields.add_form(QUERY, request.url.query().unwrap_or_default().as_bytes());
        fields.add_body(request);
        fields
    }

    pub fn path(&self) -> &[u8] {
        self.0[PATH].value.as_deref().unwrap_or_default()
    }

    /// As in `body.items.0.id`.
    pub fn full_name(&self, at: usize) -> String {
        let line = std::iter::successors(Some(at), |at| self.0[*at].parent);
        let mut names = Vec::from_iter(line.map(|at| &*self.0[at].name).filter(|name| !name.is_empty()));
        names.reverse();
        names.join(".")
    }

    /// Clients often send the wrong type, so the body's own looks count first.
    fn add_body(&mut self, Request { headers, body, .. }: &Request) {
        if body.is_empty() {
            return;
        }
        if let Some(parts) = multipart::parts(body) {
            let mut seen = HashMap::new();
            for part in parts {
                let field = self.add_repeatable(BODY, part.name, &mut seen);
                self.set(field, body[part.content].into());
                if let Some(name) = part.file_name {
                    let child = self.add(field, "filename", usize::MAX);
                    self.0[child].value = Some(name.into());
                }
            }
            return;
        }
        let is_declared = header_text(headers, CONTENT_TYPE).contains("x-www-form-urlencoded");
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"<\"".contains(byte);
        let is_form = !matches!(body.trim_ascii_start().first(), Some(b'{' | b'[' | b'<'))
            && body.contains(&b'=')
            && body.trim_ascii_end().iter().all(|byte| is_plain(byte) || (is_declared && !byte.is_ascii_control()))
            && memchr::memchr_iter(b'&', body).nth(MOST_FIELDS).is_none();
        if is_form { self.add_form(BODY, body) } else { self.set(BODY, body.to_vec()) }
    }

    fn add_form(&mut self, parent: usize, form: &[u8]) {
        let mut seen = HashMap::new();
        for pair in form.split(|byte| *byte == b'&').filter(|pair| !pair.is_empty()) {
            // A word by itself is a value, since it may be a secret.
            let (key, value) = memchr::memchr(b'=', pair).map_or((&[][..], pair), |at| (&pair[..at], &pair[at + 1..]));
            let field = self.add_repeatable(parent, &form_decoded(key), &mut seen);
            self.set(field, form_decoded(value));
        }
        // Such words are keys too, so their order does not count.
        let is_bare = |at: &usize| self.0[*at].parent == Some(parent) && self.0[*at].name.is_empty();
        let bare = Vec::from_iter((0..self.0.len()).filter(is_bare));
        let mut values = Vec::from_iter(bare.iter().map(|at| self.0[*at].value.take()));
        values.sort();
        bare.into_iter().zip(values).for_each(|(at, value)| self.0[at].value = value);
    }

    /// The values of one key keep their order, as in a list.
    fn add_repeatable(&mut self, parent: usize, key: &[u8], seen: &mut HashMap<u64, usize>) -> usize {
        let repeat = *seen.entry(hash(key)).and_modify(|count| *count += 1).or_default();
        self.add(parent, &String::from_utf8_lossy(key), repeat)
    }

    fn add(&mut self, mut parent: usize, key: &str, repeat: usize) -> usize {
        let place = hash((self.0[parent].place, key, repeat));
        for name in names(key).chain(names(key).next().is_none().then_some(key)) {
            self.0.push(Field { parent: Some(parent), name: name.into(), place, value: None, is_text: true });
            parent = self.0.len() - 1;
        }
        parent
    }

    fn set(&mut self, at: usize, value: Vec<u8>) {
        let text = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&value).trim_ascii_start();
        let room = MOST_FIELDS.saturating_sub(self.0.len());
        let may_be_json = matches!(text.first(), Some(b'{' | b'['))
            && memchr::memchr3_iter(b',', b'[', b'{', text).nth(room).is_none();
        match may_be_json.then(|| serde_json::from_slice(text)) {
            Some(Ok(json)) => self.set_json(at, json),
            _ => self.0[at].value = Some(value),
        }
    }

    fn set_json(&mut self, at: usize, json: Value) {
        self.0[at].is_text = json.is_string();
        let text = match json {
            Value::Object(members) if !members.is_empty() => {
                return members.into_iter().for_each(|(key, member)| self.add_json(at, &key, 0, member));
            }
            Value::Array(items) if !items.is_empty() => {
                return (0..).zip(items).for_each(|(index, item)| self.add_json(at, &index.to_string(), 1, item));
            }
            Value::String(text) => text,
            // `1.0` is `1`.
            Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
            other => other.to_string(),
        };
        self.0[at].value = Some(text.into());
    }

    fn add_json(&mut self, parent: usize, key: &str, kind: usize, json: Value) {
        let field = self.add(parent, key, kind);
        self.set_json(field, json);
    }
}

/// Clients differ in what they escape. Only an escaped slash or percent sign means something else than a plain one.
fn plain_path(path: &str) -> Vec<u8> {
    let plain = |segment: &str| {
        let mut plain = Vec::new();
        for byte in percent_decode(segment.as_bytes()) {
            match byte {
                b'/' => plain.extend(b"%2F"),
                b'%' => plain.extend(b"%25"),
                _ => plain.push(byte),
            }
        }
        plain
    };
    Vec::from_iter(path.split('/').map(plain)).join(&b'/')
}
