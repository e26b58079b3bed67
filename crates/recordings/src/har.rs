//! Reads HAR files as browsers, Playwright and mitmproxy write them.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::{HeaderMap, Method, StatusCode};
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use url::Url;

use crate::ignore::Ignore;
use crate::message::{self, Answer, Request, is_about_the_transfer};
use crate::{PLACEHOLDER, multipart};

/// Where Firefox cuts a body.
const FIREFOX_LIMIT: usize = 1 << 20;

pub struct Entry {
    /// Its place in the file, from 1.
    pub number: usize,
    pub request: Request,
    /// `None` if the file leaves its body out.
    pub answer: Option<Answer>,
    /// The log's and its own.
    pub ignore: [Arc<Ignore>; 2],
}

/// Reads the body file of this name.
pub type BodyFiles<'a> = dyn FnMut(&str) -> Result<Bytes, String> + 'a;

#[derive(Deserialize)]
#[serde(expecting = "a HAR file")]
struct File {
    log: Log,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Log {
    creator: Option<Pair>,
    entries: Entries,
    _ignore: Option<Vec<String>>,
}

struct Entries(Vec<RawEntry>);

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct RawEntry {
    request: RawRequest,
    response: RawResponse,
    _ignore: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object", rename_all = "camelCase")]
struct RawRequest {
    method: String,
    url: String,
    headers: Option<Vec<Pair>>,
    post_data: Option<Content>,
    body_size: Option<f64>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct RawResponse {
    status: i64,
    headers: Option<Vec<Pair>>,
    content: Option<Content>,
    #[serde(rename = "redirectURL")]
    redirect_url: Option<Text>,
    _trailers: Option<Vec<Pair>>,
    #[serde(rename = "_cookieNames")]
    cookie_names: Option<Vec<String>>,
    _unfinished: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object", rename_all = "camelCase")]
struct Content {
    mime_type: Option<String>,
    text: Option<Text>,
    #[serde(alias = "_encoding")]
    encoding: Option<String>,
    #[serde(rename = "_file")]
    file: Option<String>,
    params: Option<Vec<Pair>>,
    size: Option<f64>,
    compression: Option<f64>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a name", rename_all = "camelCase")]
struct Pair {
    #[serde(default)]
    name: String,
    value: Option<Text>,
    file_name: Option<String>,
}

/// A string that may hold the lone surrogates with which Python writes bytes that are no text.
#[derive(Default)]
struct Text(Vec<u8>);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Text::default())
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(mut self, mut rest: &[u8]) -> Result<Self, E> {
        while let Some(at) = memchr::memchr(0xed, rest) {
            self.0.extend(&rest[..at]);
            let (byte, length) = match rest[at..] {
                [_, high @ (0xb2 | 0xb3), low, ..] => (high << 6 | low & 0x3f, 3),
                _ => (0xed, 1),
            };
            self.0.push(byte);
            rest = &rest[at + length..];
        }
        self.0.extend(rest);
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Entries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        let numbered = |read: usize, error| de::Error::custom(format_args!("entry {}: {error}", read + 1));
        while let Some(entry) = list.next_element().map_err(|error| numbered(self.0.len(), error))? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// The file's JSON, in UTF-8.
pub fn json_of(file: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    let narrow = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = Vec::from_iter(units.as_chunks().0.iter().copied().map(unit));
        Ok(String::from_utf16_lossy(&units).into_bytes().into())
    };
    match file {
        [0xef, 0xbb, 0xbf, rest @ ..] => Ok(rest.into()),
        [0xff, 0xfe, rest @ ..] => narrow(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => narrow(rest, u16::from_be_bytes),
        [b'P', b'K', 3, 4, ..] => Err(ZIPPED.into()),
        _ if file.starts_with(LFS_POINTER) => Err(NOT_FETCHED.into()),
        _ => Ok(file.into()),
    }
}

pub const ZIPPED: &str = "it is a zip archive; unzip it into a folder of its own here, and delete it";
pub const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
pub const NOT_FETCHED: &str = "it is a Git LFS pointer; check out with `lfs: true`";

/// Returns the log's `_ignore` too. Entries that hold no finished HTTP exchange are left out. `room` is how much the
/// requests' bodies may hold, which a file's size does not bound.
pub fn read(file: &[u8], files: &mut BodyFiles<'_>, room: &mut usize) -> Result<(Vec<Entry>, Arc<Ignore>), String> {
    let File { log } = serde_json::from_slice(&json_of(file)?).map_err(without_quotation)?;
    let of_log = Arc::new(Ignore::parse(&log._ignore.unwrap_or_default())?);
    let mut reader = Reader { files, is_mitmproxy: log.creator.is_some_and(|it| it.name.starts_with("mitmproxy")) };
    let mut entries = Vec::new();
    for (number, raw) in (1..).zip(log.entries.0) {
        let entry = reader.entry(number, raw, &of_log).map_err(|error| format!("entry {number}: {error}"))?;
        let size = entry.as_ref().map_or(0, |entry| entry.request.body.len());
        *room = room.checked_sub(size).ok_or_else(|| format!("entry {number}: {}", crate::folder::too_large()))?;
        entries.extend(entry);
    }
    Ok((entries, of_log))
}

/// A string in the wrong place may be long, or secret.
fn without_quotation(error: serde_json::Error) -> String {
    let text = error.to_string();
    match text.split_once("string \"").zip(text.rsplit_once("\", expected")) {
        Some(((start, _), (_, end))) => format!("{start}string, expected{end}"),
        None => text,
    }
}

struct Reader<'a, 'b> {
    files: &'a mut BodyFiles<'b>,
    is_mitmproxy: bool,
}

impl Reader<'_, '_> {
    fn entry(&mut self, number: usize, raw: RawEntry, of_log: &Arc<Ignore>) -> Result<Option<Entry>, String> {
        let RawEntry { request, response, _ignore } = raw;
        let method = Method::from_bytes(request.method.trim().to_ascii_uppercase().as_bytes());
        let method = method.map_err(|_| "its method is not valid")?;
        let scheme = request.url.trim_start().split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
        let is_other = |it: String| !matches!(&*it, "http" | "https") && !it.contains(['.', '/']);
        if scheme.is_some_and(is_other)
            || method == Method::CONNECT
            || matches!(response.status, i64::MIN..=0 | 100..200)
        {
            return Ok(None);
        }
        let url = Url::parse(&request.url).map_err(|error| format!("its URL is not valid: {error}"))?;
        message::target_of(&url).ok_or("its URL does not begin with http:// or https:// and a valid host")?;
        let request = self.request(method, url, request)?;
        let answer = self.answer(&request, response)?;
        let ignore = [of_log.clone(), Arc::new(Ignore::parse(&_ignore.unwrap_or_default())?)];
        Ok(Some(Entry { number, request, answer, ignore }))
    }

    fn request(&mut self, method: Method, url: Url, raw: RawRequest) -> Result<Request, String> {
        let (mut headers, mut content) = (headers(raw.headers)?, raw.post_data.unwrap_or_default());
        let sent = message::header_text(&headers, header::CONTENT_LENGTH).parse().ok().or(raw.body_size);
        (content.size, content.compression) = (raw.body_size, None);
        let params = content.params.take().unwrap_or_default();
        let mut body = self.body(content, &mut headers)?.unwrap_or_default();
        if body.is_empty() && !params.is_empty() {
            body = as_multipart(params).into();
        } else if sent.is_some_and(|sent| sent > body.len() as f64) {
            // Safari counts the head too, so a size alone does not show that there was a body.
            let had_body = headers.contains_key(header::CONTENT_LENGTH) || !method.is_safe();
            body = if had_body { with_gaps_marked(body) } else { body };
        }
        Ok(Request { method, url, headers, body }.decoded())
    }

    fn answer(&mut self, request: &Request, raw: RawResponse) -> Result<Option<Answer>, String> {
        let status = u16::try_from(raw.status).ok().and_then(|status| StatusCode::from_u16(status).ok());
        let status = status.ok_or_else(|| format!("{} is no HTTP status", raw.status))?;
        let (mut headers, content) = (headers(raw.headers)?, raw.content.unwrap_or_default());
        let size = content.size.unwrap_or_default();
        let body = self.body(content, &mut headers)?;
        let has_none = request.method == Method::HEAD || matches!(status.as_u16(), 204 | 205);
        let is_lost = match &body {
            None => size > 0.0 && !status.is_redirection(),
            Some(body) => body.len() == FIREFOX_LIMIT && size > FIREFOX_LIMIT as f64,
        };
        if is_lost && !has_none {
            return Ok(None);
        }
        for name in Vec::from_iter(headers.keys().filter(|it| is_about_the_transfer(it, &request.method)).cloned()) {
            headers.remove(name);
        }
        let location = raw.redirect_url.filter(|url| status.is_redirection() && !url.0.is_empty());
        if let Some(Ok(location)) = location.map(|url| HeaderValue::from_bytes(&url.0)) {
            headers.entry(header::LOCATION).or_insert(location);
        }
        let secure = if request.url.scheme() == "https" { "; Secure" } else { "" };
        for name in raw.cookie_names.unwrap_or_default() {
            let cookie = HeaderValue::try_from(format!("{name}={PLACEHOLDER}; Path=/{secure}"));
            let added = cookie.ok().and_then(|cookie| headers.try_append(header::SET_COOKIE, cookie).ok());
            added.ok_or("_cookieNames holds a name that is not valid")?;
        }
        let (body, trailers) = (body.filter(|_| !has_none).unwrap_or_default(), self::headers(raw._trailers)?);
        Ok(Some(Answer { status, headers, body, trailers, is_unfinished: raw._unfinished.unwrap_or_default() }))
    }

    /// Gives the headers the body's type too, if they have none.
    fn body(&mut self, content: Content, headers: &mut HeaderMap) -> Result<Option<Bytes>, String> {
        if let Some(Ok(kind)) = content.mime_type.filter(|kind| kind.contains('/')).map(HeaderValue::try_from) {
            headers.entry(header::CONTENT_TYPE).or_insert(kind);
        }
        if let Some(name) = content.file.filter(|name| !name.is_empty()) {
            return (self.files)(&name).map(Some).map_err(|error| format!("its body file {name:.200}: {error}"));
        }
        let Some(Text(mut text)) = content.text else { return Ok(None) };
        match content.encoding.unwrap_or_default().to_ascii_lowercase().as_str() {
            "base64" => {
                text.retain(|byte| !byte.is_ascii_whitespace() && *byte != b'=');
                let bytes = STANDARD_NO_PAD.decode(text).map_err(|_| "its body is not valid base64")?;
                Ok(Some(bytes.into()))
            }
            "" | "utf-8" | "utf8" => {
                let size = content.size.map(|size| size + content.compression.unwrap_or_default());
                Ok(Some(in_its_charset(text, headers, size.filter(|_| self.is_mitmproxy)).into()))
            }
            other => Err(format!("its body has the encoding {other:.20}, and only base64 is known")),
        }
    }
}

/// HAR holds text in UTF-8, whatever it was sent in. mitmproxy takes text of no named charset for Latin-1, which only
/// the `size` that it was sent with shows.
fn in_its_charset(text: Vec<u8>, headers: &mut HeaderMap, size: Option<f64>) -> Vec<u8> {
    let charset = message::charset(headers);
    let is_wide = charset.as_ref().is_some_and(|name| name.starts_with("utf-"));
    let Some(chars) = str::from_utf8(&text).ok().filter(|it| is_wide || !it.is_ascii()).map(str::chars) else {
        return text;
    };
    let is_latin = matches!(charset.as_deref(), Some("iso-8859-1" | "latin1" | "latin-1"))
        || (charset.is_none() && size == Some(chars.clone().count() as f64));
    if let Some(bytes) = is_latin.then(|| chars.map(|it| u8::try_from(it).ok()).collect()).flatten() {
        return bytes;
    }
    if let Some(name) = charset.filter(|name| !name.is_empty()) {
        let kind = message::header_text(headers, header::CONTENT_TYPE).replacen(&name, "utf-8", 1);
        headers.extend(HeaderValue::try_from(kind).map(|kind| (header::CONTENT_TYPE, kind)));
    }
    text
}

fn headers(pairs: Option<Vec<Pair>>) -> Result<HeaderMap, String> {
    const MOST_HEADERS: usize = 1000;
    let mut headers = HeaderMap::new();
    for Pair { name, value, .. } in
        pairs.into_iter().flatten().filter(|pair| !pair.name.is_empty() && !pair.name.starts_with(':'))
    {
        let invalid = || format!("its header {name:.60?} is not valid");
        let name = HeaderName::try_from(name.trim()).map_err(|_| invalid())?;
        // Browsers join the values of a repeated header with line breaks.
        for line in value.unwrap_or_default().0.trim_ascii().split(|byte| *byte == b'\n') {
            headers.append(&name, HeaderValue::from_bytes(line.trim_ascii()).map_err(|_| invalid())?);
            if headers.len() > MOST_HEADERS {
                return Err(format!("it has more than the limit of {MOST_HEADERS} headers"));
            }
        }
    }
    Ok(headers)
}

/// Forms of both kinds have the same fields, and this kind can hold any value.
fn as_multipart(params: Vec<Pair>) -> Vec<u8> {
    let boundary = sys::random::hex::<16>();
    let mut body = Vec::new();
    for Pair { name, value, file_name } in params {
        let value = value.map(|text| text.0).filter(|value| file_name.is_none() || !value.is_empty());
        let value = value.unwrap_or_else(|| if file_name.is_some() { PLACEHOLDER.into() } else { Vec::new() });
        let file_name = file_name.map(|name| format!("; filename=\"{name}\"")).unwrap_or_default();
        body.extend(
            format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"{file_name}\r\n\r\n").bytes(),
        );
        body.extend(value.into_iter().chain(*b"\r\n"));
    }
    body.extend(format!("--{boundary}--").bytes());
    body
}

/// Tools leave out uploaded files, and some a whole body. What is not known cannot be compared.
fn with_gaps_marked(body: Bytes) -> Bytes {
    if body.is_empty() {
        return PLACEHOLDER.into();
    }
    let files = multipart::parts(&body).into_iter().flatten().filter(|part| part.file_name.is_some());
    crate::scrub::mask(&body, files.map(|part| part.content).filter(|it| it.is_empty()).collect(), false).into()
}
