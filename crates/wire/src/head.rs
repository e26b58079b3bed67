//! What the head of a request that the gateway serves says about where it goes, unless servers might disagree on that.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, Method, Uri, Version};

/// Completes "a request with".
pub type Flaw = &'static str;

const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const ROUTING_HEADERS: [&str; 4] = ["x-original-url", "x-rewrite-url", "x-forwarded-host", "x-http-host-override"];

pub const TWO_LENGTHS: Flaw = "both Content-Length and Transfer-Encoding";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upgrade {
    None,
    /// An offer of HTTP/2 without TLS, which may be passed over.
    Http2,
    WebSocket,
    Other,
}

/// The host and port that the request names. Only HTTP/1.0 may name none.
pub fn authority(head: &Parts, scheme: &str) -> Result<Option<Authority>, Flaw> {
    let mut hosts = head.headers.get_all(HOST).iter().map(|value| Authority::try_from(value.as_bytes()));
    let host = hosts.next().transpose().map_err(|_| "an invalid Host header")?;
    let named = host.as_ref().or(head.uri.authority());
    let has_bad_port = |it: &Authority| it.port_u16().is_none() && it.as_str().trim_end_matches(':') != it.host();
    let codings = Vec::from_iter(tokens(&head.headers, TRANSFER_ENCODING));
    let is_framing = |name: String| [HOST, CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|it| *it == *name);
    let imitates_framing =
        |name: &HeaderName| name.as_str().contains('_') && is_framing(name.as_str().replace('_', "-"));
    let flaws = [
        (head.method == Method::CONNECT, "the method CONNECT"),
        (!head.uri.path().starts_with('/'), "no path"),
        (hosts.next().is_some(), "several Host headers"),
        (named.is_none() && head.version != Version::HTTP_10, "no Host header"),
        (named.is_some_and(|it| it.as_str().contains('@') || has_bad_port(it)), "an invalid Host header"),
        (head.uri.authority().is_some_and(|it| Some(it) != named), "a URL and a Host header that disagree"),
        (head.uri.scheme_str().is_some_and(|it| it != scheme), "another scheme than its connection's"),
        (!codings.is_empty() && codings != ["chunked"], "an unknown Transfer-Encoding"),
        (head.headers.keys().any(imitates_framing), "a length under a name that servers read in different ways"),
        (tokens(&head.headers, CONNECTION).any(is_framing), "a Connection header that removes its host or length"),
    ];
    flaws.into_iter().find(|(applies, _)| *applies).map_or(Ok(named.cloned()), |(_, flaw)| Err(flaw))
}

pub fn upgrade(headers: &HeaderMap) -> Upgrade {
    match Vec::from_iter(tokens(headers, UPGRADE)).as_slice() {
        [] => Upgrade::None,
        [only] if only == "h2c" => Upgrade::Http2,
        [only] if only == "websocket" => Upgrade::WebSocket,
        _ => Upgrade::Other,
    }
}

/// The methods that a framework may serve the request as, besides its own.
pub fn other_methods<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> impl Iterator<Item = String> {
    let names = headers.keys().filter(|name| read_as(name, &METHOD_HEADERS).is_some());
    let in_headers = names.flat_map(|name| tokens(headers, name.clone()));
    let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    // PHP reads a dot in a name as an underscore.
    let in_query = query.filter(|(name, _)| ["_method", ".method"].contains(&name.trim())).map(|it| it.1.into_owned());
    in_headers.chain(in_query).map(|method| method.to_ascii_uppercase())
}

/// A header with which some servers replace the host or the path.
pub fn routing_header(headers: &HeaderMap) -> Option<&'static str> {
    headers.keys().find_map(|name| read_as(name, &ROUTING_HEADERS))
}

/// CGI, WSGI and Rack cannot tell an underscore from a hyphen.
fn read_as(name: &HeaderName, known: &[&'static str]) -> Option<&'static str> {
    let folded = || name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte });
    known.iter().copied().find(|known| known.bytes().eq(folded()))
}

/// The items of a header that is a list, in lower case.
pub fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let items = headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    items.map(|item| String::from_utf8_lossy(item).trim().to_ascii_lowercase()).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(uri: &str, headers: &[(&str, &str)]) -> Parts {
        let request = headers.iter().fold(http::Request::get(uri), |it, (name, value)| it.header(*name, *value));
        request.body(()).unwrap().into_parts().0
    }

    #[test]
    fn a_head_names_one_host_or_has_a_flaw() {
        let host = ("host", "a.example");
        for fine in [head("/", &[host]), head("https://A.example/", &[host]), head("https://a.example/", &[])] {
            assert_eq!(authority(&fine, "https").unwrap().unwrap(), "a.example");
        }
        for (flawed, expected) in [
            (head("/", &[]), "no Host"),
            (head("*", &[host]), "no path"),
            (head("/", &[host, host]), "several"),
            (head("/", &[("host", "b.example@a.example")]), "invalid"),
            (head("/", &[("host", "a.example:99999")]), "invalid"),
            (head("https://b.example/", &[host]), "disagree"),
            (head("http://a.example/", &[host]), "scheme"),
            (head("/", &[host, ("transfer-encoding", "gzip, chunked")]), "Transfer-Encoding"),
            (head("/", &[host, ("transfer_encoding", "chunked")]), "a length under"),
            (head("/", &[host, ("connection", "close, Host")]), "Connection"),
        ] {
            assert!(authority(&flawed, "https").unwrap_err().contains(expected), "{expected}");
        }
    }

    #[test]
    fn every_way_to_name_another_method_is_seen() {
        let head = head("/?a=1&%5Fmethod=put", &[("X-HTTP_Method_Override", "delete")]);
        assert_eq!(Vec::from_iter(other_methods(&head.uri, &head.headers)), ["DELETE", "PUT"]);
    }
}
