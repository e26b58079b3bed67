//! Requests and answers, apart from how they travel.

use std::io::Read;

use bytes::Bytes;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::header::{self, HeaderName};
use http::{HeaderMap, Method, StatusCode};
use policy::Target;
use url::Url;

use crate::LARGEST_BODY;
use crate::capture::too_large;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone, Default)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
    /// One side hung up before the body's end, as with an endless stream.
    pub is_unfinished: bool,
}

pub(crate) const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";

/// The request headers that ask for less than the whole answer.
pub(crate) const NARROWING: [HeaderName; 3] = [header::IF_MODIFIED_SINCE, header::IF_NONE_MATCH, header::RANGE];

pub fn target_of(url: &Url) -> Option<Target> {
    format!("{}:{}", url.host_str()?, url.port_or_known_default()?).parse().ok()
}

/// In lower case, and empty if there is none.
pub(crate) fn header_text(headers: &HeaderMap, name: HeaderName) -> String {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase()).unwrap_or_default()
}

pub(crate) fn charset(headers: &HeaderMap) -> Option<String> {
    let kind = header_text(headers, header::CONTENT_TYPE);
    let name = kind.split_once("charset=")?.1.split(';').next()?.trim().trim_matches('"');
    (!matches!(name, "utf-8" | "utf8")).then(|| name.to_owned())
}

/// Whether a header describes one transfer, and would be wrong in another. An answer to HEAD keeps its length.
pub(crate) fn is_about_the_transfer(name: &HeaderName, method: &Method) -> bool {
    match name.as_str() {
        "content-length" | "content-encoding" => method != Method::HEAD,
        "connection" | "keep-alive" | "proxy-connection" | "transfer-encoding" | "upgrade" | "alt-svc" => true,
        _ => false,
    }
}

/// Undoes `Content-Encoding`. Of an unfinished body it returns what there is.
pub(crate) fn decode(headers: &HeaderMap, mut body: Bytes, is_unfinished: bool) -> Result<Bytes, String> {
    let lines = headers.get_all(header::CONTENT_ENCODING).iter();
    let codings = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
    for coding in Vec::from_iter(codings.take(4)).into_iter().rev() {
        let is_zlib = body.first_chunk().is_some_and(|it| it[0] & 15 == 8 && u16::from_be_bytes(*it) % 31 == 0);
        body = match &*String::from_utf8_lossy(coding).to_ascii_lowercase() {
            _ if body.is_empty() => break,
            "gzip" | "x-gzip" => inflate(&mut MultiGzDecoder::new(&*body), is_unfinished)?,
            "deflate" if is_zlib => inflate(&mut ZlibDecoder::new(&*body), is_unfinished)?,
            "deflate" => inflate(&mut DeflateDecoder::new(&*body), is_unfinished)?,
            // These compress nothing.
            "" | "identity" | "none" | "utf-8" | "binary" | "aws-chunked" => continue,
            other => {
                return Err(format!("its body is compressed with {other:.20}, and only gzip and deflate are read"));
            }
        };
    }
    Ok(body)
}

pub(crate) fn inflate(decoder: &mut dyn Read, is_unfinished: bool) -> Result<Bytes, String> {
    let mut plain = Vec::new();
    match decoder.take(LARGEST_BODY as u64 + 1).read_to_end(&mut plain) {
        _ if plain.len() > LARGEST_BODY => Err(too_large()),
        Err(error) if !is_unfinished => Err(format!("its body cannot be decompressed: {error}")),
        _ => Ok(plain.into()),
    }
}

impl Request {
    /// A body that cannot be decoded stays as it is, and is compared byte by byte.
    pub(crate) fn decoded(mut self) -> Self {
        self.body = decode(&self.headers, self.body.clone(), false).unwrap_or(self.body);
        self
    }

    /// Tells a plain request from a conditional one, and one range from another.
    pub(crate) fn variant(&self) -> Variant {
        let is_conditional = NARROWING[..2].iter().any(|name| self.headers.contains_key(name));
        Variant { is_conditional, range: header_text(&self.headers, header::RANGE) }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Variant {
    pub is_conditional: bool,
    range: String,
}
