//! Turns an exchange into an entry that is fit to commit: no secret, no clock, and nothing that varies by chance.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{self, HeaderName, HeaderValue};
use http::{HeaderMap, Method};
use memchr::memmem;
use serde_json::{Value, json};

use super::Exchange;
use crate::message::{self, Answer, NARROWING, Request, header_text, is_about_the_transfer};
use crate::multipart;
use crate::scrub::{Genre, Scrubber, replace};

const BOUNDARY: &str = "contain-tests-boundary";
const CLOCKS: [&str; 6] =
    ["age", "date", "server-timing", "x-envoy-upstream-service-time", "x-response-time", "x-runtime"];
const CHECKSUMS: [&str; 6] = ["content-md5", "digest", "content-digest", "repr-digest", "x-amz-crc32", "x-goog-hash"];

/// Returns the request as it is written, and the entry.
pub fn of(Exchange { request, answer }: &Exchange, scrubber: &Scrubber<'_>) -> Result<(Request, Value), String> {
    let request = clean_request(request, scrubber)?;
    let query = request.url.query_pairs().map(|(name, value)| json!({"name": name, "value": value}));
    let mut entry = json!({
        "startedDateTime": "1970-01-01T00:00:00.000Z", "time": 0, "cache": {},
        "timings": {"send": 0, "wait": 0, "receive": 0},
        "request": {
            "method": request.method.as_str(), "url": request.url.as_str(), "httpVersion": "HTTP/1.1", "cookies": [],
            "headers": pairs(&request.headers), "queryString": Value::from_iter(query),
            "headersSize": -1, "bodySize": request.body.len(),
        },
    });
    if !request.body.is_empty() {
        // HAR has no `encoding` for requests.
        entry["request"]["postData"] = content(&request.headers, &request.body, "_encoding");
    }
    entry["response"] = response(answer, &request.method, scrubber)?;
    Ok((request, entry))
}

/// Only the headers that a replay reads are kept, so no way of sending a credential in one can be missed.
fn clean_request(request: &Request, scrubber: &Scrubber<'_>) -> Result<Request, String> {
    scrubber.learn_headers(&request.headers);
    let mut headers =
        clean(&request.headers, scrubber, &|name| name == header::CONTENT_TYPE || NARROWING.contains(name));
    let body = message::decode(&request.headers, request.body.clone(), false)?;
    let mut body = scrubber.body(&body, Genre::Data, false);
    let is_free = multipart::parts(&body).is_some() && memmem::find(&body, BOUNDARY.as_bytes()).is_none();
    if let Some(boundary) = multipart::boundary(&body).filter(|_| is_free) {
        let delimiter = [b"--", boundary].concat();
        let starts = memmem::find_iter(&body, &delimiter).filter(|at| *at == 0 || body[at - 1] == b'\n');
        body = replace(&body, starts.map(|at| (at + 2..at + delimiter.len(), BOUNDARY.into())));
        let kind = header_text(&headers, header::CONTENT_TYPE);
        let kind = format!("{}; boundary={BOUNDARY}", kind.split(';').next().unwrap_or_default());
        headers.extend(HeaderValue::try_from(kind).map(|kind| (header::CONTENT_TYPE, kind)));
    }
    Ok(Request { method: request.method.clone(), url: scrubber.url(&request.url), headers, body: body.into() })
}

fn response(answer: &Answer, method: &Method, scrubber: &Scrubber<'_>) -> Result<Value, String> {
    scrubber.learn_headers(&answer.headers);
    let mut body = message::decode(&answer.headers, answer.body.clone(), answer.is_unfinished)?;
    if answer.is_unfinished {
        // Half a secret would not be recognised.
        let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_+/=.%".contains(byte);
        body.truncate(body.len() - body.iter().rev().take(4096).take_while(in_word).count());
    }
    let kind = header_text(&answer.headers, header::CONTENT_TYPE);
    let genre = match answer.status.as_u16() {
        _ if kind.contains("javascript") || kind.contains("/css") => Genre::Code,
        400.. => Genre::Complaint,
        _ => Genre::Data,
    };
    let body = scrubber.body(&body, genre, true);
    let is_kept = |name: &HeaderName| {
        let is_checksum = CHECKSUMS.contains(&name.as_str()) || name.as_str().starts_with("x-amz-checksum-");
        let is_stale = CLOCKS.contains(&name.as_str()) || (is_checksum && body != answer.body);
        !is_stale && !is_about_the_transfer(name, method) && !name.as_str().starts_with("set-cookie")
    };
    let headers = clean(&answer.headers, scrubber, &is_kept);
    let mut response = json!({
        "status": answer.status.as_u16(), "statusText": answer.status.canonical_reason().unwrap_or_default(),
        "httpVersion": "HTTP/1.1", "cookies": [], "headers": pairs(&headers),
        "redirectURL": text(headers.get(header::LOCATION)), "headersSize": -1, "bodySize": -1,
    });
    response["content"] = content(&headers, &body, "encoding");
    response["content"]["size"] = body.len().into();
    let cookies = answer.headers.get_all(header::SET_COOKIE).iter().flat_map(HeaderValue::to_str);
    let cookies = cookies.filter_map(|cookie| cookie.split(';').next()?.split_once('=')).filter(|it| !it.1.is_empty());
    let names =
        Vec::from_iter(cookies.map(|it| String::from_utf8_lossy(&scrubber.known(it.0.as_bytes())).into_owned()));
    if !names.is_empty() {
        response["_cookieNames"] = names.into();
    }
    if !answer.trailers.is_empty() {
        response["_trailers"] = pairs(&clean(&answer.trailers, scrubber, &is_kept));
    }
    if answer.is_unfinished {
        response["_unfinished"] = true.into();
    }
    Ok(response)
}

fn clean(headers: &HeaderMap, scrubber: &Scrubber<'_>, is_kept: &dyn Fn(&HeaderName) -> bool) -> HeaderMap {
    let is_public = |name: &HeaderName| scrubber.known(name.as_ref()) == name.as_str().as_bytes();
    let kept = headers.iter().filter(|(name, _)| is_kept(name) && is_public(name));
    let clean = |(name, value): (&HeaderName, &HeaderValue)| {
        Some((name.clone(), HeaderValue::from_bytes(&scrubber.field(name.as_str(), value.as_bytes())).ok()?))
    };
    kept.filter_map(clean).collect()
}

fn text(value: Option<&HeaderValue>) -> Value {
    String::from_utf8_lossy(value.map(HeaderValue::as_bytes).unwrap_or_default()).into()
}

fn pairs(headers: &HeaderMap) -> Value {
    let mut sorted = Vec::from_iter(headers);
    sorted.sort_by_key(|(name, _)| name.as_str());
    sorted.into_iter().map(|(name, value)| json!({"name": name.as_str(), "value": text(Some(value))})).collect()
}

fn content(headers: &HeaderMap, body: &[u8], encoding_key: &str) -> Value {
    let mut content = json!({"mimeType": text(headers.get(header::CONTENT_TYPE))});
    // A reader takes text for transcoded, if the type names another charset.
    let is_same = message::charset(headers).is_none_or(|name| body.is_ascii() && !name.starts_with("utf-"));
    match str::from_utf8(body).ok().filter(|text| is_same && !text.contains('\0')) {
        Some(text) => content["text"] = text.into(),
        None => (content["text"], content[encoding_key]) = (STANDARD.encode(body).into(), "base64".into()),
    }
    content
}
